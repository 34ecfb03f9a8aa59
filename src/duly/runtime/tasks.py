"""Tasks: schedules whose whole state is in this process."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
from datetime import UTC
from functools import partial
from itertools import count

from duly.errors import GiveUp
from duly.policy import (
    RECHECK_BROKEN,
    Period,
    Plan,
    backoff,
    instant,
    plan,
    start_deadline,
    start_time,
    tick_after,
)
from duly.records import RECENT, Attempt, Origin, Run, State
from duly.runtime.clock import Clock, Timer, warn_if_late
from duly.runtime.executor import BURST, Executor, Work
from duly.runtime.handler import Handler
from duly.runtime.reporter import Reporter
from duly.runtime.tick import Tick
from duly.store.stalls import DROPPING, HELD

log = logging.getLogger("duly")

HISTORY = 1000
_RESULTS: tuple[State, ...] = ("succeeded", "failed", "missed")
_ids = count(-1, -1)
Plans = dict[tuple[object, ...], Plan]


class Task:
    __slots__ = (
        "backlog",
        "broken",
        "cursor",
        "handler",
        "last",
        "paused",
        "results",
        "since",
        "unfinished",
        "wake",
    )

    def __init__(self, handler: Handler, now: float) -> None:
        self.handler = handler
        self.cursor = now
        self.since: float | None = None
        self.wake: float | None = None  # None while it waits for its own run, or has no more ticks
        self.unfinished = 0
        self.backlog: deque[TaskRun] | None = None
        self.paused = False
        self.broken: str | None = None
        self.last: TaskRun | None = None
        self.results = 0  # two bits a run, the newest lowest: a deque for each task would double its size

    def recent(self) -> tuple[State, ...]:
        codes = (self.results >> shift & 3 for shift in range(0, 2 * RECENT, 2))
        return tuple(_RESULTS[code - 1] for code in codes if code)


class TaskRun(Work):
    """A run of a task. It is its own attempt, each in turn."""

    __slots__ = ("due", "id", "log", "origin", "period", "runner", "state", "task")

    def __init__(self, runner: "TaskRunner", task: Task, period: Period, origin: Origin) -> None:
        Work.__init__(self, task.handler)
        self.runner = runner
        self.task = task
        self.period = period
        self.origin = origin
        self.id = next(_ids)
        self.due = period.at
        self.state: State = "queued"
        self.log: tuple[Attempt, ...] = ()

    def make_tick(self) -> Tick:
        schedule = self.handler.schedule
        zone = schedule.tz if schedule else UTC
        suffix = "" if self.origin == "tick" else f"#{self.origin}"
        return Tick(self.runner.app, self.handler.name, self.period, zone, len(self.log) + 1, suffix)

    def finish(self) -> None:
        self.runner.attempt_ended(self)

    def attempt(self, error: str | None = None, traceback: str | None = None) -> Attempt:
        began, ended = instant(self.started or 0), instant(self.ended or 0)
        output = self.tick._output if self.tick else None
        return Attempt(len(self.log) + 1, began, ended, None, error, traceback, output)

    def record(self) -> Run:
        name, at = self.handler.name, instant(self.period.at)
        attempts = (*self.log, self.attempt()) if self.state == "succeeded" else self.log
        running = self.state == "queued" and self.started is not None and self.ended is None
        return Run(
            id=self.id,
            name=name,
            job=name,
            origin=self.origin,
            state="running" if running else self.state,
            at=at,
            since=instant(self.period.since),
            count=self.period.ticks,
            attempt=len(attempts) + running,
            created_at=at,
            due_at=instant(self.due),
            started_at=None if self.started is None else instant(self.started),
            finished_at=attempts[-1].finished_at if attempts and self.state != "queued" else None,
            attempts=attempts,
        )


class TaskRunner:
    def __init__(self, app: str, clock: Clock, timer: Timer, executor: Executor, reporter: Reporter) -> None:
        self.app = app
        self._now = clock.now
        self._timer = timer
        self._executor = executor
        self._reporter = reporter
        self._loop = asyncio.get_running_loop()
        self._sleeping: dict[float, list[Task]] = {}  # Tasks that wake together share one timer entry.
        self._retired: dict[str, Task] = {}
        self.tasks: dict[str, Task] = {}
        self._history: deque[TaskRun] = deque(maxlen=HISTORY)

    def declare(self, handlers: Mapping[str, Handler], *, starting: bool) -> None:
        """Make these the tasks. One that is replaced still does not overlap its own unfinished run."""
        now = self._now()
        self._retired = {name: task for name, task in self._retired.items() if task.unfinished}
        for name in self.tasks.keys() - handlers.keys():
            self._retired[name] = task = self.tasks.pop(name)
            task.wake = task.backlog = None
        plans: Plans = {}
        for name, handler in handlers.items():
            task = self.tasks.get(name) or self._retired.pop(name, None) or Task(handler, now)
            if name in self.tasks and task.handler is handler:
                continue
            if name not in self.tasks or task.handler.schedule != handler.schedule:
                task.cursor = max(task.cursor, now)
            task.handler = handler
            self.tasks[name] = task
            if starting and handler.options.at_start:
                self.run_now(task, "start")
            self._look(task, now, plans)

    def run_now(self, task: Task, origin: Origin) -> int:
        now = self._now()
        run = TaskRun(self, task, Period(now, now, 0), origin)
        self._admit(run)
        return run.id

    def set_paused(self, task: Task, paused: bool, reset: bool = False) -> None:
        now = self._now()
        if reset and task.cursor > now:
            task.cursor, task.since = now, None
        if task.paused and not paused:
            task.cursor = max(task.cursor, now)
        task.paused = paused
        self._look(task, now, {})

    def remembered(self) -> list[TaskRun]:
        """From any thread: the latest runs and those under way, newest first."""
        running = [work for work in list(self._executor.active) if isinstance(work, TaskRun)]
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
        """Start what is due, and sleep until the next tick. Tasks that are alike share one of `plans`."""
        handler = task.handler
        schedule, options, busy = handler.schedule, handler.options, task.unfinished > 0
        if schedule is None or task.paused or self._executor.closed:
            task.wake = None
            return
        key = (id(schedule), id(options), task.cursor, task.since, busy)
        if (found := plans.get(key)) is None:
            try:
                found = plans[key] = plan(schedule, options, task.cursor, task.since, now, busy)
            except Exception as error:  # The user's calendar.
                if task.broken != (reason := f"it is broken: {error!r}"):
                    task.broken = reason
                    log.exception(
                        "%s is blocked: its schedule failed", handler.name, extra={"job": handler.name}
                    )
                self._sleep(task, now + RECHECK_BROKEN)
                return
        runs, dropped, task.cursor, task.since, upcoming = found
        task.broken = None
        if dropped:
            self._drop(TaskRun(self, task, dropped, "tick"), overlap=busy and options.overlap == "skip")
        for period in runs:
            self._admit(TaskRun(self, task, period, "tick"))
        if upcoming is not None and upcoming <= now:
            if options.overlap == "allow":
                upcoming = now + 0.001
            elif task.unfinished:
                upcoming = None  # The end of its run wakes it.
        self._sleep(task, upcoming)

    def _admit(self, run: TaskRun) -> None:
        task = run.task
        if task.unfinished and run.handler.options.overlap != "allow":
            if task.backlog is None:
                task.backlog = deque()
            task.backlog.append(run)
            return
        task.unfinished += 1
        options = run.handler.options
        if run.origin != "tick" or not (options.jitter or options.max_delay):
            self._executor.start(run)
        else:
            run.due = start_time(options, run.handler.name, run.period)
            self._timer.at(run.due, partial(self._start_in_time, run))

    def _start_in_time(self, run: TaskRun) -> None:
        deadline = start_deadline(run.handler.options, run.due)
        if deadline is None or self._now() <= deadline:
            self._executor.start(run)
            return
        task, period = run.task, run.period
        if run.handler.options.overlap != "allow":  # The next run's period begins where this one's did.
            if task.since == period.at:
                task.since = period.since
            if heir := next((later for later in task.backlog or () if later.origin == "tick"), None):
                heir.period = heir.period._replace(since=period.since, ticks=heir.period.ticks + period.ticks)
        self._drop(run, overlap=False)
        self._next_turn(task)

    def _drop(self, run: TaskRun, *, overlap: bool) -> None:
        self._settle(run, "missed", 3)
        self._reporter.missed(run.record(), overlap=overlap)

    def _settle(self, run: TaskRun, state: State, code: int) -> None:
        run.state = state
        task = run.task
        task.last = run
        task.results = (task.results << 2 | code) & (1 << 2 * RECENT) - 1
        self._history.append(run)

    def attempt_ended(self, run: TaskRun) -> None:
        outcome = run.outcome()
        if outcome == "succeeded":
            self._settle(run, "succeeded", 1)
            if self._reporter.wants_successes():
                self._reporter.attempt(run.record())
        elif outcome == "failed":
            run.log += (run.attempt(*run.failure()),)
            error, run.error = run.error, None  # A traceback keeps its frames, and all they refer to, alive.
            wait = backoff(run.handler.options.retry, len(run.log), run.period.gap)
            if wait is not None and not self._executor.closed and not isinstance(error, GiveUp):
                run.due = self._now() + wait
                self._reporter.attempt(run.record(), error)
                self._timer.at(run.due, partial(self._retry, run))
                return
            self._settle(run, "failed", 2)
            self._reporter.attempt(run.record(), error)
        elif outcome == "returned":
            run.state = "cancelled"
            self._reporter.interrupted(run.record())
        self._next_turn(run.task)

    def _retry(self, run: TaskRun) -> None:
        Work.__init__(run, run.handler)
        self._executor.start(run)

    def _next_turn(self, task: Task) -> None:
        task.unfinished -= 1
        if task.backlog and not self._executor.closed:
            self._admit(task.backlog.popleft())
        if task.wake is None and self.tasks.get(task.handler.name) is task:
            self._look(task, self._now(), {})

    def blocked(self, task: Task) -> str | None:
        schedule = task.handler.schedule
        if task.broken or task.paused or not task.unfinished or schedule is None:
            return task.broken
        if task.wake is None and tick_after(schedule, task.cursor) is not None:
            return HELD
        if task.recent()[:1] == ("missed",):
            return DROPPING
        return None
