"""Calling `on_run` and `on_missed` hooks. Each has its own queue, so a slow one delays nothing else."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from duly.host import Host
from duly.runtime.calling import judging
from duly.runtime.calling.logs import log
from duly.runtime.threads import Threads

Hook = Callable[[Any], Any]
MOST_WAITING = 100_000


class _Delivery:
    def __init__(self, hook: Hook, host: Host, threads: Threads, context: Context) -> None:
        self._hook = hook
        self._host = host
        self._threads = threads
        self._context = context
        self._waiting: deque[object] = deque()
        self._overflowed = False
        self._closed = False
        self.task: asyncio.Task[None] | None = None

    def add(self, value: object) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append(value)
        elif not self._overflowed:
            self._overflowed = True
            log.error("hook %r is %d runs behind, so it will miss some", self._hook, MOST_WAITING)
        if self.task is None or self.task.done():
            self.task = asyncio.Task(self._deliver(), loop=self._threads.loop, context=self._context.copy())

    def close(self) -> None:
        self._waiting.clear()
        self._closed = True
        if self.task:
            self.task.cancel()

    async def _deliver(self) -> None:
        on_loop = inspect.iscoroutinefunction(self._hook)
        while self._waiting:
            try:
                in_thread = partial(self._context.copy().run, self._call_in_thread)
                if (rest := self._call() if on_loop else await self._threads.run(in_thread)) is not None:
                    async with self._host.async_attempt():
                        await judging.finish(await rest)
            except BaseException as error:
                if self._closed or self._threads.loop.is_closed():
                    raise
                self._report(error)
        self._overflowed = False

    def _call_in_thread(self) -> Awaitable[object] | None:
        with self._host.attempt():
            return self._call()

    def _call(self) -> Awaitable[object] | None:
        """Call the hook for each waiting value, until one gives something to await."""
        while self._waiting:
            try:
                if (rest := judging.rest_of(self._hook(self._waiting.popleft()))) is not None:
                    return rest
            except BaseException as error:
                self._report(error)
        return None

    def _report(self, error: BaseException) -> None:
        if failure := judging.judge(error):
            log.error("hook %r failed", self._hook, failure=failure)


class Hooks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._threads = Threads(asyncio.get_running_loop())
        self._context = copy_context()
        self._deliveries: dict[int, _Delivery] = {}

    def call(self, hooks: list[Hook], value: object) -> None:
        for hook in hooks:
            if id(hook) not in self._deliveries:
                self._deliveries[id(hook)] = _Delivery(hook, self._host, self._threads, self._context)
            self._deliveries[id(hook)].add(value)

    def unfinished(self) -> list[asyncio.Task[None]]:
        return [d.task for d in self._deliveries.values() if d.task and not d.task.done()]

    def close(self) -> None:
        for delivery in self._deliveries.values():
            delivery.close()
        self._threads.close()
