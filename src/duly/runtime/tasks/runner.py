"""Waking tasks at their ticks, and taking each run from its plan to its end."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from duly import policy
from duly.errors import ScheduleError
from duly.outcomes import Ending, Outcome
from duly.periods import Period, Position
from duly.policy import Plan, Turn
from duly.records import RECENT, Origin, State
from duly.runtime.calling.executor import BURST, Call, Executor
from duly.runtime.calling.handler import Handler
from duly.runtime.clock import Clock, Timer, warn_if_late
from duly.runtime.reporter import Reporter
from duly.runtime.tasks.task import Task, TaskRun
from duly.schedule import Schedule

HISTORY = 1000
_CATCH_UP_PAUSE = 0.001
# Tasks that are alike and wake together share a plan.
Plans = dict[tuple[object, ...], Plan]


class TaskRunner:
    def __init__(self, app: str, clock: Clock, timer: Timer, executor: Executor, reporter: Reporter) -> None:
        self._app = app
        self._now = clock.now
        self._timer = timer
        self._executor = executor
        self._reporter = reporter
        self._loop = asyncio.get_running_loop()
        self._then = self._attempt_ended  # One bound method for all runs.
        self._sleeping: dict[float, list[Task]] = {}  # Tasks that wake together share one timer entry.
        self._removed: dict[str, Task] = {}  # but with a run that is still going
        self._history: deque[TaskRun] = deque(maxlen=HISTORY)
        self.tasks: dict[str, Task] = {}

    def declare(self, handlers: Mapping[str, Handler], *, starting: bool) -> None:
        """Make these the tasks. One that is replaced still does not overlap its own unfinished run."""
        now = self._now()
        self._removed = {name: task for name, task in self._removed.items() if task.unfinished}
        for name in self.tasks.keys() - handlers.keys():
            self._removed[name] = task = self.tasks.pop(name)
            task.wake = task.waiting = None
        plans: Plans = {}
        fresh = Position(now)
        for name, handler in handlers.items():
            task = self.tasks.get(name) or self._removed.pop(name, None) or Task(handler, fresh)
            if name in self.tasks and task.handler is handler:
                continue
            if task.position.cursor < now and (
                name not in self.tasks or task.handler.schedule != handler.schedule
            ):
                task.position = task.position._replace(cursor=now)
            task.handler = handler
            self.tasks[name] = task
            if starting and handler.options.at_start:
                self.run_now(task, "start")
            self._look(task, now, plans)

    def run_now(self, task: Task, origin: Origin) -> int:
        now = self._now()
        run = TaskRun(self._app, task, Period(now, now, 0), origin, self._then)
        self._take_turn(run)
        return run.id

    def pause(self, task: Task) -> None:
        handler, now = task.handler, self._now()
        if handler.schedule and not task.paused:
            with suppress(ScheduleError):
                question = partial(policy.at_pause, handler.schedule, handler.options, task.position, now)
                task.position = handler.ask_calendar(("pause", now), question)
        task.paused, task.wake = True, None

    def resume(self, task: Task, *, reset: bool, skip: bool) -> None:
        now = self._now()
        if reset:
            task.position = policy.rewound(task.position, now)
        if task.paused and policy.pause_is_skipped(task.handler.options, skip):
            task.position = task.position._replace(cursor=max(task.position.cursor, now))
        task.paused = False
        self._look(task, now, {})

    def remembered(self) -> list[TaskRun]:
        """From any thread: the latest runs and those under way, newest first."""
        running = [call for call in list(self._executor.active) if isinstance(call, TaskRun)]
        return sorted({*running, *self._history.copy()}, key=lambda run: run.id)

    def _sleep(self, task: Task, until: float | None) -> None:
        if until is not None and until != task.wake:
            if (together := self._sleeping.get(until)) is None:
                together = self._sleeping[until] = []
                self._timer.at(until, partial(self._wake, until))
            together.append(task)
        task.wake = until

    def _wake(self, due: float) -> None:
        tasks = self._sleeping.pop(due)
        if late := [task for task in tasks[:3] if task.wake == due]:
            names = ", ".join(task.handler.name for task in late)
            warn_if_late(names + (" and others" if len(tasks) > 3 else ""), due, self._now())
        self._wake_some(due, tasks, 0, {})

    def _wake_some(self, due: float, tasks: list[Task], first: int, plans: Plans) -> None:
        now = self._now()
        for task in tasks[first : first + BURST]:
            if task.wake == due:
                task.wake = None
                self._look(task, now, plans)
        if first + BURST < len(tasks):
            self._loop.call_soon(self._wake_some, due, tasks, first + BURST, plans if now - due < 0.5 else {})

    def _look(self, task: Task, now: float, plans: Plans) -> None:
        """Start what is due, and sleep until the next tick."""
        handler = task.handler
        if handler.schedule is None or task.paused or self._executor.closed:
            task.wake = None
            return
        key = (id(handler.schedule), id(handler.options), task.position, task.unfinished > 0)
        if (plan := plans.get(key)) is None:
            if (plan := self._plan(task, handler.schedule, now)) is None:
                return
            plans[key] = plan
        task.position, wake, periods, dropped, _ = plan
        task.broken = None
        if dropped:
            run = TaskRun(self._app, task, dropped, "tick", self._then)
            self._drop(run, overlap=task.position.blocked == "dropping")
        for period in periods:
            self._take_turn(TaskRun(self._app, task, period, "tick", self._then))
        self._sleep(task, wake if wake is None or wake > now else now + _CATCH_UP_PAUSE)

    def _plan(self, task: Task, schedule: Schedule, now: float) -> Plan | None:
        turn = Turn.TAKEN if task.unfinished else Turn.FREE
        question = partial(policy.plan, schedule, task.handler.options, task.position, now, turn)
        try:
            return task.handler.ask_calendar((task.position, turn), question)
        except Exception as error:  # It must not stop the other tasks.
            reason, wait = policy.why_broken(error)
        if task.broken != reason:
            task.broken = reason
            self._reporter.broken(task.handler.name, reason)
        self._sleep(task, now + wait)
        return None

    def _take_turn(self, run: TaskRun) -> None:
        task, options = run.task, run.handler.options
        if task.unfinished and options.overlap != "allow":
            if task.waiting is None:
                task.waiting = deque()
            task.waiting.append(run)
            return
        task.unfinished += 1
        if run.origin != "tick" or not (options.jitter or options.max_delay):
            self._executor.start(run)
        else:
            run.due = policy.start_time(options, run.handler.name, run.period)
            self._timer.at(run.due, partial(self._start_in_time, run))

    def _start_in_time(self, run: TaskRun) -> None:
        task, options = run.task, run.handler.options
        deadline = policy.start_deadline(options, run.due)
        if deadline is None or self._now() <= deadline:
            self._executor.start(run)
            return
        if options.overlap != "allow":
            heir = next((later for later in task.waiting or () if later.origin == "tick"), None)
            task.position, period = policy.pass_on(run.period, task.position, heir.period if heir else None)
            if heir and period:
                heir.period = period
        self._drop(run, overlap=False)
        self._give_up_turn(task)

    def _drop(self, run: TaskRun, *, overlap: bool) -> None:
        self._settle(run, "missed")
        self._reporter.missed(run.record(), overlap=overlap)

    def _settle(self, run: TaskRun, state: State) -> None:
        run.state = state
        task = run.task
        task.last, task.recent = run, (state, *task.recent)[:RECENT]
        self._history.append(run)

    def _attempt_ended(self, run: TaskRun, outcome: Outcome) -> None:
        if outcome.ending is Ending.SUCCEEDED:
            self._settle(run, "succeeded")
            if self._reporter.wants_successes():
                self._reporter.attempt(run.record())
        elif outcome.failure and outcome.failure.retry_after is not None:
            if not self._executor.closed:
                run.due = self._now() + outcome.failure.retry_after
                self._timer.at(run.due, partial(self._retry, run))
                self._reporter.postponed(run.record())
                return
        elif failure := outcome.failure:
            run.failures += (run.attempt(outcome),)
            wait = policy.backoff(run.handler.options.retry, len(run.failures), run.period.to_next)
            if wait is not None and failure.retriable and not self._executor.closed:
                run.due = self._now() + wait
                self._timer.at(run.due, partial(self._retry, run))
                self._reporter.attempt(run.record(), failure)
                return
            self._settle(run, "failed")
            self._reporter.attempt(run.record(), failure)
        elif outcome.ending is Ending.HANDED_BACK:
            run.state = "cancelled"
            self._reporter.interrupted(run.record())
        self._give_up_turn(run.task)

    def _retry(self, run: TaskRun) -> None:
        Call.__init__(run, run.handler)
        self._executor.start(run)

    def _give_up_turn(self, task: Task) -> None:
        task.unfinished -= 1
        if task.waiting and not self._executor.closed:
            self._take_turn(task.waiting.popleft())
        if task.position.blocked and self.tasks.get(task.handler.name) is task:
            self._look(task, self._now(), {})
