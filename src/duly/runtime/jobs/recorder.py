"""The recorder: writes how attempts ended, in batches. Results wait in memory while the database is away."""

import asyncio
from collections.abc import Callable
from functools import partial

from duly.errors import DatabaseError
from duly.runtime.jobs.context import Backoff, Context
from duly.runtime.supervisor import Service
from duly.store.lifecycle import reasons
from duly.store.lifecycle.decide import Result
from duly.store.lifecycle.recording import note_locked, record
from duly.store.lifecycle.rows import RunRow

# While results keep coming, a small batch waits this long to grow. Each commit competes with the claims.
_GATHER_SECONDS = 0.005
_SMALL_BATCH = 100


class Recorder(Service):
    name = "recorder"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._new: list[Result] = []
        self._stuck: dict[Result, float] = {}  # those that could not be written, and since when
        self._backoff = Backoff()
        self._retry: asyncio.TimerHandle | None = None
        self.caught_up: Callable[[], None] = lambda: None

    @property
    def is_behind(self) -> bool:
        """Results that are not recorded would be lost in a crash, so they must not pile up."""
        return len(self._new) > 2 * max(self._context.member.concurrency, _SMALL_BATCH)

    def results(self) -> list[Result]:
        return [*self._new, *self._stuck]

    def runs(self) -> list[RunRow]:
        return [result.run for result in self.results()]

    def add(self, result: Result) -> None:
        self._new.append(result)
        self.wake()

    async def step(self) -> None:
        if not (self._new or self._stuck):
            return
        count, results, bug = len(self._new), self.results(), None
        try:
            left = await self._write(results)
        except DatabaseError:
            raise
        except Exception as error:  # One result that brings out a bug must not hold up the others.
            bug, left = error, await self._write_one_by_one(results)
        was_behind, now = self.is_behind, self._context.clock.monotonic()
        del self._new[:count]
        self._stuck = {result: self._stuck.get(result, now) for result in left}
        if was_behind:
            self.caught_up()
        if bug and left:
            raise bug
        await self._see_to_stuck(now)
        # Until it is recorded, a run keeps its slot under any limit.
        may_wait = not (self._context.link.shares_commits or any(r.options.limits for r in self._new))
        if 0 < len(self._new) < _SMALL_BATCH and may_wait:
            await asyncio.sleep(_GATHER_SECONDS)

    async def _write(self, results: list[Result]) -> list[Result]:
        """Gives those whose claims another transaction has locked."""
        recorded = await self._context.link.run(partial(record, results=results))
        self._context.reporter.recorded(recorded)
        return list(recorded.locked)

    async def _write_one_by_one(self, results: list[Result]) -> list[Result]:
        left = []
        for result in results:
            try:
                left += await self._write([result])
            except Exception:
                left.append(result)
        return left

    async def _see_to_stuck(self, now: float) -> None:
        if self._retry:
            self._retry.cancel()
        if not self._stuck:
            self._backoff.reset()
            return
        self._retry = asyncio.get_running_loop().call_later(self._backoff.next_wait(), self.wake)
        if old := [
            result for result, since in self._stuck.items() if now - since > self._context.lease.interval
        ]:
            noted = await self._context.link.run(partial(note_locked, results=old))
            for run in (result.run for result in old if result.run.id in noted):
                self._context.reporter.blocked(run.name, f"run {run.id} is stuck: {reasons.LOCKED}")
