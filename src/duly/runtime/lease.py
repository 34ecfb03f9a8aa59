"""Keeping a process's place in the cluster, from a thread that handlers cannot hold up."""

import atexit
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Lock

from duly.errors import DatabaseError
from duly.runtime.jobrun import JobRun, Term
from duly.store import processes, stalls
from duly.store.database import Database, Tx
from duly.store.processes import Member, Renewal
from duly.store.results import Recorded, Result, record
from duly.store.rows import RunRow
from duly.store.runs import Jobs
from duly.store.schedules import elect
from duly.store.ticks import Ticked

log = logging.getLogger("duly")

_LINGER_POLL = 0.1


@dataclass
class Beat:
    """What one round found, for the worker to act on."""

    known_token: int  # Every claim up to this one had returned before `held` was read.
    held: list[RunRow] | None = None
    ticked: list[Ticked] = field(default_factory=list)
    recorded: list[Recorded] = field(default_factory=list)
    last: bool = False


class Lease:
    def __init__(
        self, database: Database, member: Member, now: Callable[[], float], tell: Callable[[Beat], None]
    ) -> None:
        self._now = now
        self._database = database
        self._member = member
        self._tell = tell
        self._third = database.lease / 3
        self._joined_with: Jobs | None = None
        self._withdrawn = False
        self._connected_at: float | None = None  # By the database's clock, as are the next two.
        self._renewed_at: float | None = None
        self._checked_at = 0.0
        self._elected_with: frozenset[str] | None = None
        self._stalled: dict[str, str] = {}
        self._leaving: tuple[list[Result], list[JobRun]] | None = None
        self._leave_lock = Lock()
        self._polls = 0
        self.jobs: Jobs = {}
        self.term = Term()
        self.known_token = 0
        self.stopping = False
        self.outage: str | None = None

    @property
    def joined(self) -> bool:
        return self._joined_with is not None

    def note_outage(self, error: Exception) -> None:
        self._connected_at = None
        if self.outage is None:
            unexpected = None if isinstance(error, DatabaseError) else error
            log.error("%s; waiting for the database", error, exc_info=unexpected)
        self.outage = str(error)

    def first_beat(self) -> Beat:
        """Raises, so that a database that can never work is an error at start."""
        beat = Beat(self.known_token)
        self._round(beat)
        return beat

    def beat(self) -> float | None:
        """One round. Gives the wait until the next, or None after the last."""
        beat = Beat(self.known_token)
        wait: float | None = self._third
        try:
            if self._leaving is None:
                self._round(beat)
            else:
                beat.last = True
                wait = self._leave(beat)
        except Exception as error:
            self.note_outage(error)
            wait = None if self._leaving == ([], []) else min(self._third, 1.0)
        self._tell(beat)
        return wait

    def _round(self, beat: Beat) -> None:
        transact, member, jobs = self._database.transact, self._member, self.jobs
        renewal = self._renew() if self.joined else None
        if renewal is None or (jobs is not self._joined_with and not self.stopping):
            if renewal is None and self.joined:
                log.warning("this process's lease lapsed, and others may have taken over its runs")
            beat.ticked.append(
                transact(partial(processes.join, member=member, jobs=jobs), timeout=self._patience())
            )
            self._joined_with, self._withdrawn = jobs, False
            renewal = self._renew()
        if self.outage:
            log.warning("%s is back", self._database)
            self.outage = None
        if renewal is None:
            return
        beat.held = renewal.held
        if self.stopping:
            self._withdraw(beat)
            return
        now, since = self._renewed_at, self._connected_at
        # After an outage every lease looks lapsed, so the others get as long as they need to show up.
        if now is not None and since is not None and now - since >= self._database.lease:
            if renewal.remains:
                beat.recorded.append(transact(partial(processes.take_over, member=member, jobs=jobs)))
            if renewal.live != self._elected_with:
                beat.ticked.append(transact(partial(elect, jobs=jobs)))
                self._elected_with = renewal.live

    def _patience(self) -> float:
        return max(self._third, 1.0) + len(self.jobs) / 1000

    def _renew(self) -> Renewal | None:
        def work(tx: Tx) -> tuple[Renewal | None, float, dict[str, str] | None]:
            renewal = processes.renew(tx, self._member)
            stepped_back = self._renewed_at is None or tx.now < self._renewed_at
            if self.stopping or not (stepped_back or tx.now - self._checked_at >= self._database.lease):
                return renewal, tx.now, None
            ahead = stepped_back or any("future" in reason for reason in self._stalled.values())
            return (
                renewal,
                tx.now,
                stalls.stalled_jobs(tx, self.jobs) | (stalls.future_cursors(tx) if ahead else {}),
            )

        asked = self._now()
        renewal, now, stalled = self._database.transact(work, timeout=max(self._third, 1.0))
        if renewal is None:
            self.term.until, self.term = 0.0, Term()
        else:
            self.term.until = asked + self._database.lease
        if self._connected_at is None or not 0 <= now - (self._renewed_at or 0) <= 2 * self._third:
            self._connected_at = now
        self._renewed_at = now
        if stalled is not None and renewal is not None:
            for job, reason in sorted(stalled.items() - self._stalled.items()):
                log.warning("%s is blocked: %s", job, reason, extra={"job": job})
            self._stalled, self._checked_at = stalled, now
        return renewal

    def _withdraw(self, beat: Beat) -> None:
        if not self._withdrawn:
            work = partial(processes.withdraw, member=self._member, jobs=self.jobs)
            beat.ticked.append(self._database.transact(work, timeout=self._patience()))
            self._withdrawn = True

    def leave(self, results: list[Result], stuck: list[JobRun]) -> None:
        """From the next round on: record these, and keep the lease only until the stuck handlers stop."""
        self._leaving = results, stuck
        if stuck or results:
            atexit.register(self._at_exit)

    def _leave(self, beat: Beat, exiting: bool = False) -> float | None:
        with self._leave_lock:
            if self._leaving is None or not self.joined:
                return None
            results, stuck = self._leaving
            self._withdraw(beat)
            for work in [work for work in stuck if work.ended is not None or exiting]:
                stuck.remove(work)
                work.heeded |= work.ended is None
                results.append(result := work.result())
                result.delay = (
                    0.0 if work.ended is not None else 1.0
                )  # Until its thread dies with the process.
            if results:
                beat.recorded.append(self._database.transact(partial(record, results=results), timeout=2))
                results[:] = beat.recorded[-1].deferred
            if results or stuck:
                self._polls += 1
                if self._polls * _LINGER_POLL >= self._third / 2:
                    self._polls = 0
                    self._renew()
                return _LINGER_POLL
            self._database.transact(partial(processes.leave, member=self._member), timeout=2)
            self._joined_with = None
            self._database.close()
            atexit.unregister(self._at_exit)
            return None

    def _at_exit(self) -> None:
        if self.outage is None:
            with suppress(
                DatabaseError
            ):  # The lease lapses instead, which costs these runs no attempt either.
                self._leave(Beat(0), exiting=True)
