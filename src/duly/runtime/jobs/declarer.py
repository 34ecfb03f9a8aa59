"""The declarer: tells the cluster which jobs this process has, and puts the right definitions in force."""

import asyncio
from collections.abc import Mapping

from duly.runtime.calling.handler import Handler
from duly.runtime.jobs.context import Context
from duly.runtime.supervisor import Service
from duly.store.backends.transaction import Transaction
from duly.store.schedules.electing import Elected, declare, elect

_AFTER_LOCKED_ROWS = 0.5


class Declarer(Service):
    name = "declarer"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        # In which period of the lease it last declared, and what.
        self._declared: tuple[int, Mapping[str, Handler]] | None = None
        self._is_withdrawing = False
        self.is_up_to_date = False

    def withdraw(self) -> None:
        """Declare nothing from now on, so that the definitions of the other processes come into force."""
        self._is_withdrawing, self._declared = True, None
        self.update()

    def update(self) -> None:
        self.is_up_to_date = False
        self.wake()

    def look(self) -> None:
        """The version in force may have changed. That matters only to a `VersionDeclarer`."""

    async def step(self) -> None:
        context = self._context
        period, jobs, is_withdrawing = context.lease.status.period, context.jobs, self._is_withdrawing
        if not period:  # It has not joined yet.
            return
        has_changed = self._declared != (period, jobs)

        def work(tx: Transaction) -> Elected:
            if has_changed:
                declare(tx, context.member.id, {} if is_withdrawing else jobs)
            return elect(tx, jobs)

        elected = await context.link.run(work)
        if is_withdrawing == self._is_withdrawing:
            self._declared, self.is_up_to_date = (period, jobs), not self.woken.is_set()
        self._report(elected)

    def _report(self, elected: Elected) -> None:
        self._context.reporter.elected(elected)
        if not elected.is_complete:
            asyncio.get_running_loop().call_later(_AFTER_LOCKED_ROWS, self.update)
