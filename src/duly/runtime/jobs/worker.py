"""Puts a process's job services together, tells each when to look, and takes them apart at a stop."""

import asyncio
from collections.abc import Collection, Mapping
from functools import partial
from threading import Event, Thread, get_ident

from duly.runtime.calling.executor import Executor
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.logs import log
from duly.runtime.clock import Clock, Timer
from duly.runtime.jobs.claimer import Claimer
from duly.runtime.jobs.context import Context
from duly.runtime.jobs.declarer import Declarer
from duly.runtime.jobs.gatekeeper import Gatekeeper
from duly.runtime.jobs.interrupter import Interrupter
from duly.runtime.jobs.lease import Lease
from duly.runtime.jobs.leaving import Leaving
from duly.runtime.jobs.link import Link
from duly.runtime.jobs.pruner import Pruner
from duly.runtime.jobs.publisher import Publisher
from duly.runtime.jobs.recorder import Recorder
from duly.runtime.jobs.rescuer import Rescuer
from duly.runtime.jobs.slots import Slots
from duly.runtime.jobs.ticker import Ticker
from duly.runtime.jobs.versions import VersionDeclarer
from duly.runtime.jobs.watchdog import Watchdog
from duly.runtime.reporter import Reporter
from duly.runtime.stopping import Waits
from duly.runtime.supervisor import Supervisor
from duly.runtime.threads import post
from duly.store.backends.database import TIMEOUT
from duly.store.backends.transaction import Topic
from duly.store.client import Client
from duly.store.processes import RENEWALS_PER_LEASE, Member, Renewal
from duly.versions import Version

_FLUSH_SECONDS = 1.5


class Worker:
    def __init__(
        self,
        client: Client,
        member: Member,
        keep: float,
        clock: Clock,
        timer: Timer,
        supervisor: Supervisor,
        executor: Executor,
        reporter: Reporter,
        has_versions: bool,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()
        self._supervisor = supervisor
        self._executor = executor
        self._database = database = client.database.separate(TIMEOUT)
        self._slots = slots = Slots(member.concurrency, clock)
        # A renewal that gets no answer must leave time for another on a new connection.
        lease = Lease(
            database.separate(min(max(member.lease / 4, 0.5), TIMEOUT)),
            member,
            clock,
            lambda: slots.last_claim,
        )
        self._context = context = Context(member, Link(database, clock), lease, clock, timer, reporter, {})

        self._recorder = Recorder(context)
        self._publisher = Publisher(context)
        self._claimer = Claimer(context, client, slots, executor, self._recorder, self._publisher.note)
        self._gatekeeper = Gatekeeper(context)
        self._ticker = Ticker(context, client.settings.app, self._claimer.queue_changed)
        self._declarer = VersionDeclarer(context) if has_versions else Declarer(context)
        self._rescuer = Rescuer(context)
        self._interrupter = Interrupter(context, slots, executor)
        self._watchdog = Watchdog(context, slots)
        self._pruner = Pruner(context, keep)
        self._recorder.caught_up = self._claimer.wake
        self._until_stop = (self._ticker, self._gatekeeper, self._rescuer, self._watchdog, self._pruner)
        self._until_leaving = (
            self._declarer,
            self._recorder,
            self._claimer,
            self._interrupter,
            self._publisher,
        )
        for service in (*self._until_leaving, *self._until_stop):
            supervisor.start(service)

        self._renewals = 0
        self._live_at_election: frozenset[str] | None = None
        self._leaving: Leaving | None = None
        self._stop_listening = Event()
        database.shared.listeners.append(self._hear)
        self._renew_now = supervisor.on_database_error = clock.repeat(self._keep_lease, 0)
        timer.stepped = self._after_clock_step
        supervisor.database = str(database)
        if not clock.virtual:  # A simulation has no other processes to listen to.
            Thread(target=self._listen, name="duly-listen", daemon=True).start()

    def declare(self, jobs: Mapping[str, Handler], version: Version | None) -> None:
        self._context.jobs, self._context.version = jobs, version
        self._declarer.update()
        self._claimer.jobs_changed()

    async def started(self) -> None:
        """Wait until the jobs are declared, or the database is found to be away. Any other fault raises."""
        await self._supervisor.until(lambda: self._declarer.is_up_to_date)
        if self._declarer.is_up_to_date:
            self._watchdog.wake()
        for warning in self._database.shared.warnings:
            log.warning("%s", warning)

    # These three run in other threads.

    def _keep_lease(self) -> float | None:
        lease = self._context.lease
        if self._leaving is None and self._loop.is_closed():  # Nothing else can own the loop's state now.
            log.error("the event loop was closed without stopping the app, so it gives up its lease")
            self._executor.close()
            self._begin_leaving()
        try:
            if self._leaving is not None:
                return self._leaving.step()
            post(self._loop, self._after_renewal, lease.renew())
        except Exception as error:
            post(self._loop, self._supervisor.note_failure, "lease", error)
            return lease.retry_wait()
        return lease.interval

    def _listen(self) -> None:
        while not self._stop_listening.is_set():
            try:
                self._database.listen(self._hear, self._stop_listening)
            except Exception as error:
                log.bug(error, "duly's listener has failed; it will be tried again")
                self._stop_listening.wait(self._context.lease.interval)

    def _hear(self, topics: Collection[Topic]) -> None:
        if get_ident() == self._loop_thread and asyncio._get_running_loop() is self._loop:
            self._wake_for(topics)
        else:
            post(self._loop, self._wake_for, topics)

    def _wake_for(self, topics: Collection[Topic]) -> None:
        if Topic.SCHEDULES in topics:
            self._ticker.wake()
        if Topic.QUEUE in topics:
            self._claimer.queue_changed()
        if Topic.GATES in topics:
            self._gatekeeper.wake()
        if Topic.CANCELS in topics:
            self._interrupter.wake()
        if Topic.VERSIONS in topics:
            self._declarer.look()

    def _after_clock_step(self) -> None:
        self._renewals = 0  # So that everything is looked at again.
        self._renew_now()

    def _after_renewal(self, renewal: Renewal) -> None:
        context = self._context
        was_cut_off = self._supervisor.is_cut_off
        self._supervisor.note_success("lease")
        if renewal.has_joined and self._live_at_election is not None:
            log.warning("this process's lease lapsed, and others may have taken over its runs")
        others_changed = renewal.live != self._live_at_election
        # After an outage every lease looks lapsed, so those are only believed after a while.
        if renewal.has_joined or (
            others_changed and (context.lease.status.has_watched_a_lease or not renewal.some_have_lapsed)
        ):
            self._live_at_election = renewal.live
            self._declarer.update()
        if others_changed or renewal.some_have_lapsed or self._rescuer.some_are_left:
            self._rescuer.wake()
        # A notice of a change can be lost, so everything is looked at once in each lease.
        is_round = self._renewals % RENEWALS_PER_LEASE == 0 or was_cut_off
        if is_round or renewal.has_joined or context.clock.virtual:
            self._wake_for((Topic.SCHEDULES, Topic.QUEUE))
        self._interrupter.wake()
        self._gatekeeper.expect(renewal.next_note)
        if is_round and self._declarer.is_up_to_date:
            self._watchdog.wake()
        self._declarer.look()
        self._claimer.lease_renewed()
        self._renewals += 1

    def stop_claiming(self) -> None:
        self._supervisor.stop(*self._until_stop)
        self._pruner.stop()
        self._claimer.stop()
        self._declarer.withdraw()
        self._context.lease.is_leaving = True
        self._renew_now()

    async def leave(self, waits: Waits, patience: float) -> None:
        """Record what has ended, waiting up to `patience` for the database, and leave the cluster."""
        supervisor, link, has_joined = (
            self._supervisor,
            self._context.link,
            self._context.lease.status.period > 0,
        )

        def is_done() -> bool:
            is_quiet = (
                link.is_idle
                and not self._claimer.is_in_step
                and (self._declarer.is_up_to_date or not has_joined)
            )
            return not self._recorder.results() and (is_quiet or bool(supervisor.problems()))

        await waits.until(is_done, max(patience, _FLUSH_SECONDS))
        supervisor.stop(*self._until_leaving)
        leaving = self._begin_leaving()
        self._renew_now()
        await waits.until(lambda: leaving.has_tried, _FLUSH_SECONDS if has_joined else 0)
        await waits.for_all([self._loop.create_future()], 0)  # Lets the last results be reported.

    def _begin_leaving(self) -> Leaving:
        context = self._context
        self._stop_listening.set()
        self._database.shared.listeners.remove(self._hear)
        context.link.close()
        self._database.close()
        report = partial(post, self._loop, context.reporter.recorded)
        leftovers = self._recorder.results(), list(self._slots.calls)
        self._leaving = Leaving(context.lease, context.member, context.clock, self._loop, *leftovers, report)
        return self._leaving
