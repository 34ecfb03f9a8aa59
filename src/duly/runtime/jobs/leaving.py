"""The end of a stop, in the lease's thread: the loop may be gone before the last handlers are."""

import asyncio
import atexit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock

from duly.errors import DatabaseError
from duly.outcomes import Outcome
from duly.runtime.calling.executor import StopReason
from duly.runtime.clock import Clock
from duly.runtime.jobs.call import JobCall
from duly.runtime.jobs.lease import Lease
from duly.store import processes
from duly.store.backends.transaction import Transaction
from duly.store.lifecycle.decide import Result
from duly.store.lifecycle.recording import Recorded, hand_back, record
from duly.store.processes import Member
from duly.values import replace

_POLL_SECONDS = 0.1
_UNTIL_EXIT_IS_OVER = 1.0


class Leaving:
    """Records what is left, keeps the lease until the last handler has stopped, and then gives it up."""

    def __init__(
        self,
        lease: Lease,
        member: Member,
        clock: Clock,
        loop: asyncio.AbstractEventLoop,
        results: list[Result],
        calls: list[JobCall],
        report: Callable[[Recorded], None],
    ) -> None:
        self._lease = lease
        self._member = member
        self._clock = clock
        self._loop = loop
        self._results = results
        self._calls = calls
        self._report = report
        self._lock = Lock()
        self._renewed_at = clock.monotonic()
        self.has_tried = False
        if results or calls:
            atexit.register(self._at_exit)

    def step(self) -> float | None:
        """Gives the wait until the next step, or None after the last."""
        try:
            with self._lock:
                return self._step(exiting=False)
        except DatabaseError:  # With nothing to record, the lease may as well lapse.
            return self._lease.retry_wait() if self._results or self._calls else None
        finally:
            self.has_tried = True

    def _step(self, *, exiting: bool) -> float | None:
        database = self._lease.database
        for call in list(self._calls):
            is_over = call.outcome is not None or (
                self._loop.is_closed() and isinstance(call.control, asyncio.Task)
            )
            if is_over or exiting:
                self._calls.remove(call)
                result = call.result(call.outcome or self._give_up_on(call))
                self._results.append(result if is_over else replace(result, delay=_UNTIL_EXIT_IS_OVER))
        if self._results:
            recorded = database.transact(partial(record, results=self._results))
            self._results = list(recorded.locked)
            self._report(recorded)
        if self._results or self._calls:
            if self._clock.monotonic() - self._renewed_at >= self._lease.interval / 2:
                self._lease.renew()
                self._renewed_at = self._clock.monotonic()
            return _POLL_SECONDS
        if self._lease.status.period:
            database.transact(self._leave)
        database.close()
        atexit.unregister(self._at_exit)
        return None

    def _give_up_on(self, call: JobCall) -> Outcome:
        call.stop_reason, call.was_interrupted = call.stop_reason or StopReason.APP_STOPS, True
        return call.judge(None, self._clock.now())

    def _leave(self, tx: Transaction) -> None:
        hand_back(tx, processes.claims_of(tx, self._member.id))
        processes.leave(tx, self._member.id)

    def _at_exit(self) -> None:
        # If this fails the lease lapses instead, which costs these runs no attempt either.
        if self._lock.acquire(timeout=_UNTIL_EXIT_IS_OVER):
            with suppress(DatabaseError):
                self._step(exiting=True)
            self._lock.release()
