"""Waiting during a stop, which has to finish even if the task that asked for it is cancelled."""

import asyncio
import math
from collections.abc import Callable, Collection
from typing import Any

_POLL_SECONDS = 0.002


class Waits:
    """Keeps a cancellation for the caller to raise at the end. anyio cancels again at every `await`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.cancellation: asyncio.CancelledError | None = None

    async def for_all(
        self, futures: Collection[asyncio.Future[Any]], seconds: float, *, until_cancelled: bool = False
    ) -> None:
        deadline = self._loop.time() + seconds
        while not all(future.done() for future in futures) and not (until_cancelled and self.cancellation):
            try:
                await asyncio.wait(
                    futures, timeout=None if seconds == math.inf else deadline - self._loop.time()
                )
                return
            except asyncio.CancelledError as cancellation:
                self.cancellation = cancellation
                if self._loop.time() >= deadline:
                    return

    async def until(self, condition: Callable[[], object], seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while not condition() and self._loop.time() < deadline:
            await self.for_all([self._loop.create_future()], _POLL_SECONDS)
