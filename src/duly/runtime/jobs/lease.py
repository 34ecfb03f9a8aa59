"""Keeping a process's lease, from a thread that calls no users' code and never waits for the loop."""

from collections.abc import Callable
from typing import NamedTuple

from duly.runtime.clock import Clock
from duly.store import processes
from duly.store.backends.database import Database
from duly.store.backends.transaction import Transaction
from duly.store.processes import RENEWALS_PER_LEASE, Member, Renewal

_SOONEST_RETRY = 0.1
_LATEST_RETRY = 1.0


class Status(NamedTuple):
    """The lease's thread replaces this as a whole, and any thread may read it."""

    period: int = 0  # goes up whenever the others may have taken over this process's runs
    valid_until: float = 0.0  # by this machine's clock; nobody takes its runs over before then
    clock_offset: float = 0.0  # the database's clock, less this machine's
    has_watched_a_lease: bool = False  # the database has answered for a whole lease, so silence means death


class Lease:
    def __init__(
        self, database: Database, member: Member, clock: Clock, last_claim: Callable[[], float]
    ) -> None:
        self.database = database
        self.interval = member.lease / RENEWALS_PER_LEASE
        self.status = Status()
        self.is_leaving = False  # set by the loop
        self._member = member
        self._clock = clock
        self._last_claim = last_claim
        # The first and last renewal with no failure between.
        self._unbroken: tuple[float, float] | None = None
        self._failures = 0

    def is_valid(self, period: int, now: float) -> bool:
        status = self.status
        return status.period == period and now < status.valid_until

    def retry_wait(self) -> float:
        """The first retry is prompt: the connection may have gone silent, and a new one may work."""
        return min(_SOONEST_RETRY if self._failures == 1 else _LATEST_RETRY, self.interval / 2)

    def renew(self) -> Renewal:
        asked, unbroken = self._clock.now(), self._unbroken
        self._unbroken, self._failures = None, self._failures + 1
        renewal = self.database.transact(self._renew)
        is_unbroken = unbroken is not None and 0 <= renewal.now - unbroken[1] <= 2 * self.interval
        self._unbroken, self._failures = (
            (unbroken[0] if unbroken and is_unbroken else renewal.now, renewal.now),
            0,
        )
        self.status = Status(
            self.status.period + renewal.has_joined,
            asked + self._member.lease,
            renewal.now - self._clock.now(),
            renewal.now - self._unbroken[0] >= self._member.lease,
        )
        return renewal

    def _renew(self, tx: Transaction) -> Renewal:
        self.database.check_tables(tx)
        idle_for = self._clock.monotonic() - self._last_claim()
        return processes.renew(tx, self._member, idle_for=idle_for, leaving=self.is_leaving)
