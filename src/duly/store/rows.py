"""A row of `duly_runs`, and the `Run` that users see of it."""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

from duly.policy import instant
from duly.records import Attempt, Origin, Run, State

PUBLIC_STATES: dict[str, State] = {
    "delayed": "queued",
    "held": "queued",
    "queued": "queued",
    "running": "running",
    "completed": "succeeded",
    "succeeded": "succeeded",
    "cancelling": "cancelled",
    "cancelled": "cancelled",
    "failed": "failed",
    "missed": "missed",
}
CLAIMED_STATES = ("running", "completed", "cancelling")
ATTEMPTS_KEPT = 100
DAMAGE = (ValueError, TypeError, KeyError, OverflowError, OSError)


class RunRow(NamedTuple):
    priority: int
    due: float
    id: int
    job: str
    name: str
    origin: Origin
    schedule_id: int | None
    turn: int
    lane: str
    tick_at: float
    since: float
    ticks: int
    gap: float | None
    start_by: float | None
    kwargs: str | None
    attempt: int
    forgiven: int
    created: float
    log: str | None
    spec: str | None  # of its stored schedule; only a claim reads it
    # A claim knows the rest without reading them.
    state: str
    process: str | None
    token: int | None
    started: float | None
    finished: float | None


RUN_COLUMNS = ", ".join("NULL" if field == "spec" else field for field in RunRow._fields)


def in_state(state: str) -> str:
    """A condition for the index on state. It repeats the index's own, or SQLite would not use the index."""
    return f"app = :app AND state = '{state}' AND state <> 'succeeded' AND state <> 'queued'"


# Given `state IN (...)`, PostgreSQL may read the other states too.
_EACH_CLAIMED = (f"SELECT id FROM duly_runs WHERE {in_state(state)}" for state in CLAIMED_STATES)
CLAIMED = f"id {{in}} ({{array}}({' UNION ALL '.join(_EACH_CLAIMED)}))"


def read_kwargs(text: str | None) -> dict[str, Any]:
    kwargs = {} if text is None else json.loads(text)
    if not isinstance(kwargs, dict):
        raise ValueError("they are not a JSON object")
    return kwargs


def _read_log(text: str | None) -> list[Attempt]:
    try:
        entries = json.loads(text or "[]")
        return [
            Attempt(number, instant(began), instant(ended), *rest) for number, began, ended, *rest in entries
        ]
    except DAMAGE:
        return []


def logged(text: str | None, attempt: Attempt) -> str:
    """A run's log with one more attempt. JSON's escapes make any text safe to store."""
    return json.dumps(
        [
            (
                a.number,
                a.started_at.timestamp(),
                a.finished_at.timestamp(),
                a.process,
                a.error,
                a.traceback,
                a.output,
            )
            for a in [*_read_log(text), attempt][-ATTEMPTS_KEPT:]
        ]
    )


def _time(value: float) -> datetime:
    try:
        return instant(value)
    except DAMAGE:  # One damaged row must not hide the rest of the history.
        return datetime(1970, 1, 1, tzinfo=UTC)


def to_run(row: RunRow) -> Run:
    state = PUBLIC_STATES.get(row.state, "failed")
    started = None if row.started is None else _time(row.started)
    finished = None if row.finished is None else _time(row.finished)
    attempts = _read_log(row.log)
    if (
        state == "succeeded"
        and started
        and finished
        and not (attempts and attempts[-1].number == row.attempt)
    ):
        attempts.append(Attempt(row.attempt, started, finished, row.process))
    try:
        kwargs = read_kwargs(row.kwargs)
    except DAMAGE:
        kwargs = {}
    return Run(
        id=row.id,
        name=row.name,
        job=row.job,
        origin=row.origin,
        state=state,
        at=_time(row.tick_at),
        since=_time(row.since),
        count=row.ticks,
        attempt=row.attempt,
        created_at=_time(row.created),
        due_at=_time(row.due),
        started_at=started,
        finished_at=finished,
        attempts=tuple(attempts),
        kwargs=kwargs,
        queue=row.lane.partition("/")[0],
        priority=row.priority,
        process=row.process,
    )
