"""Jobs: moves work between the store and the executor. Database calls are made in threads."""

import asyncio
import math
import secrets
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from threading import Event, Thread
from typing import TypeVar

from duly.client import Client
from duly.errors import DatabaseError, DatabaseUnavailable
from duly.runtime.clock import Clock, Timer, warn_if_late
from duly.runtime.executor import BURST, Executor
from duly.runtime.handler import Handler
from duly.runtime.jobrun import JobRun, Term
from duly.runtime.lease import Beat, Lease
from duly.runtime.reporter import Reporter
from duly.runtime.step import Appetite, Step, take_step
from duly.runtime.threads import Threads
from duly.store.database import Tx
from duly.store.processes import Member
from duly.store.prune import prune_runs, prune_schedules
from duly.store.results import Recorded, Result
from duly.store.rows import RunRow
from duly.store.ticks import BATCH

T = TypeVar("T")

_SOON = 0.02
_FLUSH_SECONDS = 1.5


class Worker:
    def __init__(
        self,
        client: Client,
        member: Member,
        keep: float,
        clock: Clock,
        timer: Timer,
        executor: Executor,
        reporter: Reporter,
    ) -> None:
        self._client = client
        self._database = client.database.for_worker()
        self._member = member
        self._keep = keep
        self._clock = clock
        self._timer = timer
        self._executor = executor
        self._reporter = reporter
        self._loop = asyncio.get_running_loop()
        self._threads = Threads(self._loop)
        self._lease = Lease(self._database, member, clock.now, partial(self._post, self._after_beat))
        self._renew_now: Callable[[], None] = lambda: None
        self._handlers: dict[str, Handler] = {}  # Also those since removed, whose runs may still be held.
        self._limits: dict[str, int] = {}
        self._token = secrets.randbits(62)  # Counts up, so that claims can be told apart and put in order.
        self._running: set[JobRun] = set()
        self._unstarted: deque[JobRun] = deque()  # Those of them that the executor has yet to get.
        self._running_by_job: Counter[str] = Counter()
        self._doubtful: deque[int] = deque(maxlen=10_000)  # Tokens of claims that may have committed.
        self._results: list[Result] = []
        self._recording: list[Result] = []
        self._look = asyncio.Event()
        self._record = self._look if self._database.one_writer else asyncio.Event()
        self._tick = self._look if self._database.one_writer else asyncio.Event()
        self._ticks_due = False
        self._left = asyncio.Event()
        self._unwatch = Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._poked = False
        self._behind = False
        self._closing = False
        self._alarm = math.inf
        self._idle_ticks = 0
        self._rechecks = 0

    @property
    def outage(self) -> str | None:
        return self._lease.outage

    def declare(self, jobs: Mapping[str, Handler]) -> None:
        self._lease.jobs = dict(jobs)
        self._handlers |= jobs
        self._limits = {name: job.options.limit for name, job in jobs.items() if job.options.limit}
        self._renew_now()

    async def start(self) -> None:
        delay = self._database.lease / 3
        try:
            self._after_beat(await self._threads.run(self._lease.first_beat))
        except DatabaseUnavailable as error:
            self._lease.note_outage(error)
            delay = min(delay, 0.5)
        except BaseException:
            self._threads.close()
            raise
        self._renew_now = self._timer.stepped = self._clock.repeat(self._lease.beat, delay)
        self._client.changed = self.poke
        pumps = map(self._pump, dict.fromkeys((self._tick, self._look, self._record)))
        self._tasks = [self._loop.create_task(work) for work in (self._prune(), *pumps)]
        if not self._clock.virtual:  # Nobody else can see a virtual clock.
            Thread(
                target=self._database.watch, args=(self.poke, self._unwatch), name="duly-watch", daemon=True
            ).start()

    def _post(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)

    def poke(self) -> None:
        """From any thread: the database may have changed."""
        if not self._poked:
            self._poked = True
            self._post(self._look.set)

    def _appetite(self) -> Appetite | None:
        self._poked = False
        if self._lease.stopping or not self._lease.joined:
            return None
        concurrency = self._member.concurrency
        # Results that are not yet recorded would be lost in a crash, so they must not pile up.
        unrecorded = len(self._results) + (0 if self._record is self._look else len(self._recording))
        self._behind = unrecorded > 2 * concurrency
        self._token += 1
        room = {name: limit - self._running_by_job[name] for name, limit in self._limits.items()}
        in_doubt = self._clock.now() >= self._lease.term.until  # The next renewal prompts another look.
        free = 0 if self._behind or in_doubt else concurrency - len(self._running)
        return Appetite(self._member, self._lease.jobs, self._token, free, room)

    async def _transact(self, work: Callable[[Tx], T]) -> T:
        call = partial(self._database.transact, work)
        if self._database.one_writer and self._clock.stands_still():
            return call()
        return await self._threads.run(call)

    async def _pump(self, signal: asyncio.Event) -> None:
        """Ticking, claiming and recording have a pump each or, with one writer, share one commit."""
        while await signal.wait() and not self._closing:
            signal.clear()
            results: list[Result] = []
            if signal is self._record:
                results = self._recording = self._results
                self._results = []
            term = self._lease.term
            appetite = self._appetite() if signal is self._look else None
            ticking = signal is self._tick and self._ticks_due and not self._lease.stopping
            if not (results or appetite or ticking):
                continue
            work = partial(
                take_step,
                process=self._member.id,
                results=results,
                to_tick=self._lease.jobs if ticking else None,
                appetite=appetite,
                local_now=self._clock.now,
            )
            try:
                step = await self._transact(work)
            except Exception as error:
                self._results[:0] = results
                if appetite:
                    self._doubtful.append(appetite.token)
                self._lease.note_outage(error)
                step = None
            if results:
                self._recording = []
            if appetite:
                self._lease.known_token = appetite.token
            if step and step.recorded:
                self._after_record(step.recorded)
            if step and step.ticked:
                self._reporter.ticked(step.ticked)
                self._after_tick(step.dealt_with)
            if step and appetite:
                self._after_look(step, term)
                await self._start_in_bursts()
            if step is None:
                await asyncio.sleep(min(self._database.lease / 3, 0.25))
                self._renew_now()  # It finds the runs of a claim whose reply was lost.
                signal.set()

    def _after_tick(self, dealt_with: int) -> None:
        self._idle_ticks = 0 if dealt_with else min(self._idle_ticks + 1, 5)
        self._ticks_due = dealt_with >= BATCH
        if self._ticks_due:
            self._tick.set()
        if self._tick is not self._look:
            self._look.set()

    def _after_look(self, step: Step, term: Term) -> None:
        now = self._clock.now() + step.offset
        for row in step.claimed:
            self._accept(row, term, now)
        if step.cancelling:
            for work in [work for work in self._running if work.row.id in step.cancelling]:
                self._executor.cancel(work, "cancel")
        wake = step.next_due
        if wake is not None and wake <= now:  # If ticking finds nothing, another process has it locked.
            wake = now + _SOON * self._idle_ticks**2
        else:
            self._idle_ticks = 0
        self._rechecks = self._rechecks + 1 if step.contended else 0
        if 0 < self._rechecks <= 3:  # Runs that another process has locked may be left after all.
            wake = min(wake or math.inf, now + 0.25)
        if wake is not None:
            self._set_alarm(wake - step.offset)

    def _set_alarm(self, when: float) -> None:
        # Each renewal of the lease prompts a look, so distant times need no alarm yet.
        if when < self._alarm - 0.001 and when < self._clock.now() + self._database.lease:
            self._alarm = when
            self._timer.at(when, partial(self._ring, when, max(when, self._clock.now())))

    def _ring(self, when: float, expected: float) -> None:
        if when == self._alarm:
            self._alarm = math.inf
            warn_if_late(f"app {self._client.app}", expected, self._clock.now())
            self._ticks_due = True
            self._tick.set()

    def _accept(self, row: RunRow, term: Term, now: float) -> None:
        handler = self._handlers[row.job]
        limit = handler.options.limit
        if isinstance(row.start_by, int | float) and now > row.start_by:
            self._add_result(Result(row, handler, "missed"))
        elif self._lease.stopping or (limit and self._running_by_job[row.job] >= limit):
            # A limit is passed only by runs that were enqueued before the job had it.
            self._add_result(Result(row, handler, "unstarted"))
        else:
            work = JobRun(handler, row, term, self._client, self._ended)
            self._running.add(work)
            if limit:
                self._running_by_job[row.job] += 1
            self._unstarted.append(work)

    async def _start_in_bursts(self) -> None:
        while self._unstarted:
            for _ in range(min(BURST, len(self._unstarted))):
                self._executor.start(self._unstarted.popleft())
            if self._unstarted:
                await asyncio.sleep(0)

    def _ended(self, work: JobRun) -> None:
        if work not in self._running:  # The lease's thread has taken charge of it.
            return
        self._running.remove(work)
        if work.handler.options.limit:
            self._running_by_job[work.row.job] -= 1
        self._add_result(work.result())

    def _add_result(self, result: Result) -> None:
        self._results.append(result)
        self._record.set()
        self._look.set()

    def _after_record(self, recorded: Recorded) -> None:
        self._reporter.recorded(recorded)
        if recorded.deferred:
            self._results += recorded.deferred
            self._loop.call_later(_SOON, self._record.set)
        if self._record is not self._look and (recorded.more_work or self._behind):
            self._look.set()

    def _after_beat(self, beat: Beat) -> None:
        for ticked in beat.ticked:
            self._reporter.ticked(ticked)
        for recorded in beat.recorded:
            self._reporter.recorded(recorded)
        if beat.last:
            self._left.set()
        if beat.held is None or self._closing:
            return
        held = {(row.id, row.token): row for row in beat.held}
        for work in list(self._running):
            row = held.pop((work.row.id, work.row.token), None)
            if row is None and (work.row.token or 0) <= beat.known_token:
                self._executor.cancel(work, "lost")
            elif row is not None and row.state == "cancelling":
                self._executor.cancel(work, "cancel")
        for result in (*self._results, *self._recording):
            held.pop((result.run.id, result.run.token), None)
        for row in held.values():
            if row.token in self._doubtful:  # Claimed in a commit whose reply was lost.
                self._add_result(Result(row, self._handlers[row.job], "unstarted"))
        self._look.set()

    async def _prune(self) -> None:
        process = self._member.id
        while True:
            await asyncio.sleep(min(self._keep, self._database.lease, 60.0) or 1.0)
            with suppress(DatabaseError):  # The lease reports outages.
                after: int | None = 0
                while after is not None:
                    began = self._clock.monotonic()
                    page = partial(prune_runs, keep=self._keep, after=after, process=process)
                    after = await self._transact(page)
                    await asyncio.sleep(self._clock.monotonic() - began)  # Half the time is for real work.
                await self._transact(partial(prune_schedules, process=process))
                await asyncio.sleep(self._keep / 24)

    def stop_claiming(self) -> None:
        self._lease.stopping = True
        while self._unstarted:
            self._ended(self._unstarted.popleft())
        self._unwatch.set()
        self._client.changed = lambda: None
        self._tasks[0].cancel()
        self._renew_now()

    async def close(self, patience: float) -> None:
        """Record what has ended, waiting up to `patience` for the database, and leave the cluster."""
        with suppress(TimeoutError):
            async with asyncio.timeout(max(patience, _FLUSH_SECONDS)):
                while self._results or self._recording or (self._threads.unfinished and not self.outage):
                    await asyncio.sleep(0.002)
        self._closing = True
        for task in self._tasks:
            task.cancel()
        stuck, self._running = list(self._running), set()
        self._lease.leave(self._results + self._recording, stuck)
        self._renew_now()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS if self._lease.joined else 0):
                await self._left.wait()
        self._threads.close()
