"""A task, and a run of one."""

from collections import deque
from collections.abc import Callable
from datetime import UTC
from itertools import count

from duly.outcomes import Outcome
from duly.periods import Period, Position, instant
from duly.records import Attempt, Origin, Run, State
from duly.runtime.calling.executor import Call
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.notes import Notes
from duly.runtime.calling.tick import Tick
from duly.store.lifecycle import reasons

# Stored runs count up from 1, so these count down.
_ids = count(-1, -1)


class Task:
    __slots__ = ("broken", "handler", "last", "paused", "position", "recent", "unfinished", "waiting", "wake")

    def __init__(self, handler: Handler, position: Position) -> None:
        self.handler = handler
        self.position = position
        self.wake: float | None = None  # None while it waits for its own run, or has no more ticks
        self.unfinished = 0
        self.waiting: deque[TaskRun] | None = None  # the runs that wait for their turn
        self.paused = False
        self.broken: str | None = None
        self.last: TaskRun | None = None
        self.recent: tuple[State, ...] = ()  # newest first

    def why_blocked(self) -> str | None:
        if self.paused:
            return None
        return f"it is broken: {self.broken}" if self.broken else reasons.BLOCKED.get(self.position.blocked)


class TaskRun(Call):
    """A run of a task. It serves as the `Call` for each of its attempts in turn."""

    __slots__ = ("app", "due", "failures", "id", "origin", "period", "state", "task", "then")

    def __init__(
        self, app: str, task: Task, period: Period, origin: Origin, then: Callable[["TaskRun", Outcome], None]
    ) -> None:
        Call.__init__(self, task.handler)
        self.app = app
        self.task = task
        self.period = period
        self.origin = origin
        self.then = then
        self.id = next(_ids)
        self.due = period.at
        self.state: State = "queued"
        self.failures: tuple[Attempt, ...] = ()

    def make_tick(self, notes: Notes) -> Tick:
        schedule = self.handler.schedule
        zone = schedule.tz if schedule else UTC
        suffix = "" if self.origin == "tick" else f"#{self.origin}"
        return Tick(self.app, self.handler.name, self.period, zone, notes, len(self.failures) + 1, suffix)

    def ended(self, outcome: Outcome) -> None:
        self.then(self, outcome)

    def attempt(self, outcome: Outcome) -> Attempt:
        began = self.started or 0
        error, traceback = (
            (outcome.failure.summary, outcome.failure.traceback) if outcome.failure else (None, None)
        )
        times = instant(began), instant(began + outcome.seconds)
        return Attempt(len(self.failures) + 1, *times, None, error, traceback, outcome.output)

    def record(self) -> Run:
        name, at, outcome = self.handler.name, instant(self.period.at), self.outcome
        attempts = (
            (*self.failures, self.attempt(outcome))
            if outcome and self.state == "succeeded"
            else self.failures
        )
        running = self.state == "queued" and self.started is not None and outcome is None
        waits = self.state == "queued" and not running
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
            waiting_for=reasons.not_due(self.due, len(attempts)) if waits else None,
            kind="task",
        )
