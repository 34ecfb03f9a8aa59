"""The gatekeeper: lets runs go on when what they wait for has happened."""

from functools import partial

from duly.runtime.clock import Alarm
from duly.runtime.jobs.context import Context
from duly.runtime.supervisor import Service
from duly.store.lifecycle.gates.keeper import open_gates


class Gatekeeper(Service):
    name = "gatekeeper"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._alarm = Alarm(context.clock, context.timer, 2 * context.member.lease, lambda _: self.wake())

    def expect(self, next_note: float | None) -> None:
        """The time is by the database's clock."""
        if next_note is not None:
            self._alarm.set(next_note - self._context.lease.status.clock_offset)

    async def step(self) -> None:
        self.expect(await self._context.link.run(partial(open_gates, jobs=self._context.jobs)))
