"""The claimer: fills free slots from the queue, and starts the handlers."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from random import Random
from typing import NamedTuple

from duly.outcomes import Ending, Outcome
from duly.runtime.calling.executor import BURST, Executor
from duly.runtime.calling.handler import Handler
from duly.runtime.clock import Alarm
from duly.runtime.jobs.call import ClaimedBy, JobCall
from duly.runtime.jobs.context import Backoff, Context
from duly.runtime.jobs.recorder import Recorder
from duly.runtime.jobs.sharing import Capacity, Survey
from duly.runtime.jobs.slots import Slots
from duly.runtime.supervisor import Service
from duly.store import processes
from duly.store.backends.database import Mode
from duly.store.backends.transaction import LaneHead, Topic, Transaction
from duly.store.client import Client
from duly.store.conditions import Conditions, read_conditions
from duly.store.lifecycle import writer
from duly.store.lifecycle.gates import limits
from duly.store.lifecycle.gates.limits import Claimed
from duly.store.lifecycle.recording import hand_back
from duly.store.lifecycle.rows import RunRow
from duly.store.schedules.versions import is_active

# A survey is used again for this many times as long as it took, and for a second at most.
_SURVEY_LIFE = 20
# With more lanes than this, even news from the queue waits for that time to pass.
_MANY_LANES = 100


class _Step(NamedTuple):
    survey: Survey
    survey_seconds: float | None  # None if it is the earlier one
    conditions: Conditions
    claimed: Claimed


class Claimer(Service):
    name = "claimer"

    def __init__(
        self,
        context: Context,
        client: Client,
        slots: Slots,
        executor: Executor,
        recorder: Recorder,
        publish: Callable[[JobCall], None],
    ) -> None:
        super().__init__()
        self._context = context
        self._client = client
        self._slots = slots
        self._executor = executor
        self._recorder = recorder
        self._publish = publish
        self._conditions = Conditions({}, {})  # as the last survey found them
        self._alarm = Alarm(
            context.clock, context.timer, 2 * context.member.lease, lambda _: self.queue_changed()
        )
        self._backoff = Backoff()
        self._limits: Mapping[str, int] = {}
        self._served_at: dict[str, int] = {}  # by job, the number of the last claim that gave it a slot
        self._claims = 0
        self._tokens = Random()
        self._survey: Survey | None = None
        self._survey_expires = 0.0
        self._has_news = False
        self._goes_on = False  # with the lanes of the same survey
        self._unstarted: deque[JobCall] = deque()
        self._has_lost_a_reply = False
        self._must_find_strays = False
        self.is_stopped = False

    def jobs_changed(self) -> None:
        self._limits = {
            name: job.options.limit for name, job in self._context.jobs.items() if job.options.limit
        }
        self._survey = None
        self.wake()

    def queue_changed(self) -> None:
        self._has_news = True
        self.wake()

    def lease_renewed(self) -> None:
        if self._has_lost_a_reply:  # That claim's commit may have come much later.
            self._must_find_strays = True
            self.wake()

    def stop(self) -> None:
        self.is_stopped = True

    async def step(self) -> None:
        context, status = self._context, self._context.lease.status
        if self._must_find_strays:
            await self._hand_back_strays()
        if (
            self.is_stopped
            or not self._slots.free
            or self._recorder.is_behind
            or context.clock.now() >= status.valid_until
        ):
            return
        jobs, capacity, survey = context.jobs, self._slots.capacity(self._limits), self._survey_to_use_again()
        if survey is None:
            self._has_news = False
        mode = Mode.WRITE if self._may_meet_limits(survey) else Mode.ONE_WRITE
        try:
            step = await context.link.run(partial(self._claim, jobs, capacity, survey, mode), mode)
        except BaseException:
            self._survey, self._has_lost_a_reply, self._must_find_strays = None, True, True
            raise
        self._accept(step.claimed.runs, jobs, status.period)
        self._plan_next(step, jobs is context.jobs)

    def _may_meet_limits(self, survey: Survey | None) -> bool:
        limited = (job for job, its in self._conditions.jobs.items() if its.limits)
        return any(survey is None or survey.has_lanes_of(job) for job in limited)

    def _survey_to_use_again(self) -> Survey | None:
        survey, goes_on, self._goes_on = self._survey, self._goes_on, False
        if survey is None or goes_on:
            return survey
        if time.perf_counter() > self._survey_expires:
            return None
        if survey.size > _MANY_LANES:
            return survey if survey or not self._has_news else None
        return survey if survey and not (self._has_news or survey.compares_queues) else None

    def _claim(
        self,
        jobs: Mapping[str, Handler],
        capacity: Capacity,
        survey: Survey | None,
        mode: Mode,
        tx: Transaction,
    ) -> _Step:
        """It may run in a thread, while the rest of the claimer waits."""
        member, conditions, seconds = self._context.member, self._conditions, None

        def is_wanted(head: LaneHead) -> bool:
            return head.job in jobs and (member.queues is None or head.queue in member.queues)

        if survey is None:
            began = time.perf_counter()
            survey = Survey(tx.lane_heads(), tx.now, self._served_at, is_wanted)
            conditions = read_conditions(tx) if survey else conditions
            seconds = time.perf_counter() - began
            tx.topics.discard(Topic.QUEUE)  # The survey has seen what a shared transaction has queued so far.
        version = self._context.version
        stands_by = version is not None and not is_active(tx, member.id, version)
        takes, token = [] if stands_by else survey.share(capacity), self._tokens.getrandbits(62)
        if not (conditions.jobs and any(conditions.of(take.job).limits for take in takes)):
            runs = writer.claim(tx, takes, member.id, token) if takes else []
            claimed = Claimed(takes, runs, runs)
        elif mode is Mode.WRITE:
            claimed = limits.claim(tx, conditions, takes, member.id, token)
        else:  # Those limits are new to this process. The next step uses a whole transaction.
            claimed = Claimed([], [], [], is_deferred=True)
        return _Step(survey, seconds, conditions, claimed)

    def _accept(self, runs: list[RunRow], jobs: Mapping[str, Handler], period: int) -> None:
        if not runs:
            return
        runs.sort(key=attrgetter("due", "id"))
        if len({run.priority for run in runs}) > 1:
            runs.sort(key=attrgetter("priority"), reverse=True)
        by = ClaimedBy(
            self._client, partial(self._context.lease.is_valid, period), self._ended, self._publish
        )
        calls = [JobCall(jobs[run.job], run, by) for run in runs]
        self._slots.take(calls)
        self._unstarted += calls
        if len(self._unstarted) == len(calls):  # Otherwise that is already going on.
            self._start_some()

    def _plan_next(self, step: _Step, jobs_are_the_same: bool) -> None:
        survey, claimed, context = step.survey, step.claimed, self._context
        survey.note(claimed.takes, claimed.taken)
        survey.drop(claimed.full_jobs)
        self._conditions = step.conditions
        if claimed.opens_at is not None:
            self._alarm.set(claimed.opens_at - context.lease.status.clock_offset)
        self._survey, self._claims = survey if jobs_are_the_same else None, self._claims + 1
        self._served_at |= dict.fromkeys([take.job for take in claimed.takes], self._claims)
        if step.survey_seconds is not None:
            self._survey_expires = time.perf_counter() + min(step.survey_seconds * _SURVEY_LIFE, 1)
            if survey.next_due is not None:
                self._alarm.set(survey.next_due - context.lease.status.clock_offset)
        if claimed.runs:
            self._backoff.reset()
        if not self._slots.free:
            return
        if survey and (claimed.takes or claimed.full_jobs or claimed.is_deferred):
            self._goes_on = True
            self.wake()
        elif self._has_news or (survey.has_come_up_short and survey.has_claimed):
            self._survey = None  # Those lanes may have runs for later.
            self.wake()
        elif survey.has_come_up_short:
            self._alarm.set(context.clock.now() + self._backoff.next_wait())

    def _start_some(self) -> None:
        """The rest are started after these have had a turn, so the next claim can be under way meanwhile."""
        unstarted = self._unstarted
        for _ in range(min(BURST, len(unstarted))):
            call = unstarted.popleft()
            if call.run.start_by is not None and (call.run.started or 0) > call.run.start_by:
                self._ended(call, Outcome(Ending.TOO_LATE))
            else:
                self._executor.start(call)
        if unstarted:
            asyncio.get_running_loop().call_soon(self._start_some)

    def _ended(self, call: JobCall, outcome: Outcome) -> None:
        self._slots.release(call)
        self._recorder.add(call.result(outcome))
        self.wake()

    async def _hand_back_strays(self) -> None:
        """No claim is under way, so any run of ours that we do not know is from one whose reply was lost."""
        known = {
            (run.id, run.token) for run in [*(call.run for call in self._slots.calls), *self._recorder.runs()]
        }

        def work(tx: Transaction) -> None:
            ours = processes.claims_of(tx, self._context.member.id)
            hand_back(tx, [run for run in ours if (run.id, run.token) not in known])

        await self._context.link.run(work)
        self._must_find_strays = False
