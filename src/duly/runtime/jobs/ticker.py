"""The ticker: wakes when a schedule is due, and turns its ticks into runs."""

from collections.abc import Callable
from functools import partial

from duly.runtime.clock import Alarm, warn_if_late
from duly.runtime.jobs.context import Backoff, Context
from duly.runtime.supervisor import Service
from duly.store.schedules.ticking import tick_due


class Ticker(Service):
    name = "ticker"

    def __init__(self, context: Context, app: str, wake_claimer: Callable[[], None]) -> None:
        super().__init__()
        self._context = context
        self._app = app
        self._wake_claimer = wake_claimer
        self._alarm = Alarm(context.clock, context.timer, 2 * context.member.lease, self._ring)
        self._backoff = Backoff()

    def _ring(self, expected: float) -> None:
        warn_if_late(f"app {self._app}", expected, self._context.clock.now())
        self.wake()
        if self._context.link.shares_commits:  # The new runs can then be claimed in the same commit.
            self._wake_claimer()

    async def step(self) -> None:
        context = self._context
        ticked = await context.link.run(partial(tick_due, jobs=context.jobs, process=context.member.id))
        context.reporter.ticked(ticked)
        if ticked.more_is_due:
            self.wake()
        if ticked.next_wake is not None:
            self._alarm.set(ticked.next_wake - context.lease.status.clock_offset)
        if ticked.some_are_locked:
            self._alarm.set(context.clock.now() + self._backoff.next_wait())
        else:
            self._backoff.reset()
