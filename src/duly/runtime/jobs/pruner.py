"""The pruner: deletes old history, using the database half the time at most."""

import asyncio
from collections.abc import Callable
from functools import partial

from duly.runtime.jobs.context import Context
from duly.runtime.supervisor import Service
from duly.store.pruning import prune_runs, prune_schedules, prune_the_rest

_PASSES_PER_KEEP = 24


class Pruner(Service):
    name = "pruner"

    def __init__(self, context: Context, keep: float) -> None:
        super().__init__()
        self._context = context
        self._keep = keep
        self._delay = min(keep, context.member.lease, 60.0) or 1.0
        self._timer = asyncio.get_running_loop().call_later(self._delay, self.wake)

    def stop(self) -> None:
        self._timer.cancel()

    async def step(self) -> None:
        jobs = self._context.jobs
        await self._each_page(partial(prune_runs, jobs=jobs, keep=self._keep))
        await self._each_page(partial(prune_schedules, jobs=jobs))
        await self._context.link.run(prune_the_rest)
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(
            self._keep / _PASSES_PER_KEEP + self._delay, self.wake
        )

    async def _each_page(self, prune: Callable[..., int | None]) -> None:
        clock = self._context.clock
        after: int | None = 0
        while after is not None:
            began = clock.monotonic()
            after = await self._context.link.run(partial(prune, after=after))
            await asyncio.sleep(clock.monotonic() - began)
