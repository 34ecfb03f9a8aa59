"""What duly reports: runs, schedules, processes and health. All times are UTC."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "missed"]
STATES: tuple[State, ...] = get_args(State)
Origin = Literal["tick", "start", "enqueue", "trigger", "backfill"]
Kind = Literal["task", "job", "stored"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# How many results `ScheduleInfo.recent` holds.
RECENT = 12
# A timeline is cut into this many slots, and a lane has at most one run and one coming tick in each.
SLOTS = 120


@dataclass(frozen=True, slots=True)
class Attempt:
    """One call of the handler. `error` is a one-line summary, and None if it succeeded."""

    number: int
    started_at: datetime
    finished_at: datetime
    process: str | None = None
    error: str | None = None
    traceback: str | None = None
    output: str | None = None

    @property
    def duration(self) -> float:
        return (self.finished_at - self.started_at).total_seconds()


@dataclass(frozen=True, slots=True)
class Progress:
    """What a handler last passed to `tick.progress`."""

    done: float
    total: float | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """The work for one tick, or for one `enqueue`. A task's runs are not stored, and have negative ids."""

    id: int
    name: str
    job: str  # the declared name: `report` for a run of `report/tenant-42`
    origin: Origin
    state: State
    at: datetime
    since: datetime
    count: int
    attempt: int
    created_at: datetime
    due_at: datetime  # when the latest or next attempt may start
    started_at: datetime | None = None  # of the latest attempt
    finished_at: datetime | None = None
    attempts: tuple[Attempt, ...] = ()  # those that have ended, oldest first
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    queue: str | None = None
    priority: int = 0
    process: str | None = None
    stopping: bool = False  # it has been cancelled, and its handler has not ended yet
    waiting_for: str | None = None  # why it does not start or end, in words
    kind: Literal["task", "job"] = "job"
    meta: Mapping[str, Any] = field(default_factory=dict)
    parent: int | None = None  # the id of the run whose child it is
    result: Any = None  # with `keep_result`, what the handler returned
    progress: Progress | None = None
    output: str | None = None  # of the attempt that is under way, or else of the latest one
    cancelled_because: str | None = None  # if duly cancelled it, and not an operator

    @property
    def error(self) -> str | None:
        """The error of the latest attempt that has ended, or why duly cancelled the run."""
        return self.attempts[-1].error if self.attempts else self.cancelled_because

    @property
    def errors(self) -> list[str]:
        return [attempt.error for attempt in self.attempts if attempt.error]

    @property
    def duration(self) -> float | None:
        """Seconds that the latest ended attempt took."""
        return self.attempts[-1].duration if self.attempts else None


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A task of this process, a job, or a schedule stored for a job."""

    name: str
    job: str
    kind: Kind
    schedule: str | None  # None for a job that only runs on demand
    timezone: str | None = None
    calendar: bool = False  # whether a function, which `schedule` cannot show, drops or moves ticks
    has_stored: bool = False  # whether schedules are stored for this job
    description: str | None = None
    upcoming: tuple[datetime, ...] = ()
    paused: bool = False
    ended: bool = False  # it has no ticks left
    blocked: str | None = None
    last_run: Run | None = None
    recent: tuple[State, ...] = ()  # newest first
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def next_at(self) -> datetime | None:
        return self.upcoming[0] if self.upcoming else None


@dataclass(frozen=True, slots=True)
class Mark:
    """A run on a timeline: at its tick, or if it has none, where it was enqueued."""

    at: datetime
    state: State
    run_id: int


@dataclass(frozen=True, slots=True)
class Lane:
    """A schedule's row of a timeline, oldest first."""

    schedule: ScheduleInfo
    runs: tuple[Mark, ...]
    coming: tuple[datetime, ...]


@dataclass(frozen=True, slots=True)
class ProcessInfo:
    id: str
    host: str
    pid: int
    started_at: datetime
    seen_at: datetime
    alive: bool
    concurrency: int
    queues: tuple[str, ...] | None  # None: all of them
    running: int


@dataclass(frozen=True, slots=True)
class JobStats:
    """A job's totals over the cluster, its stored schedules included."""

    job: str
    queued: int = 0  # due, and waiting only for a slot
    oldest_due_at: datetime | None = None
    running: int = 0
    failed: int = 0
    blocked: int = 0
    last_success_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class JobStatus:
    """Whether a job needs someone, its stored schedules included."""

    job: str
    paused: bool = False
    unserved: str | None = None  # why no live process would run it
    blocked: str | None = None
    failed_run: int | None = None  # a run that failed or was missed, and that no success has followed


@dataclass(frozen=True, slots=True)
class Health:
    """`running`: whether this process runs the scheduler. `problems` is empty when all is well."""

    running: bool
    problems: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems
