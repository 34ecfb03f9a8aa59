"""Reading a run's row, and the `Run` that users see of it."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from duly.errors import DamagedRow
from duly.periods import Period, instant
from duly.records import Attempt, Origin, Progress, Run
from duly.store.backends.transaction import Transaction, batches
from duly.store.lifecycle.live import Live
from duly.store.lifecycle.states import CLAIMED, State, public
from duly.values import Value, fields_of, replace

ATTEMPTS_KEPT = 100
NO_GROUP = 0  # The `suspect_group` of most runs. It is a part of the queue's key, so it cannot be NULL.
_NOT_A_TIME = (ValueError, TypeError, OverflowError, OSError)


class RunId(Value, frozen=True):
    id: int


class RunRow(Value, frozen=True):
    id: int
    job: str
    name: str
    origin: Origin
    schedule_id: int | None
    takes_turn: bool
    queue: str
    priority: int
    suspect_group: int
    tick_at: float
    since: float
    ticks: int
    to_next: float | None
    zone: str | None
    created: float
    due: float
    start_by: float | None
    kwargs: str | None
    meta: str | None
    log: str | None
    attempts_before_retry: int
    losses: int
    parent_id: int | None
    key_suffix: str | None
    buckets: str | None
    debounce_key: str | None
    # While the run is claimed, the rest are the claim's.
    attempt: int
    started: float | None
    state: State
    process: str | None
    token: int | None
    finished: float | None
    # A claim does not read these.
    result: str | None = None
    progress: str | None = None
    reason: str | None = None
    bucket: str | None = None

    @property
    def covers_ticks(self) -> bool:
        return self.origin in ("tick", "backfill")

    @property
    def period(self) -> Period:
        return Period(self.tick_at, self.since, self.ticks, self.to_next)


UNCLAIMED_COLUMNS = ", ".join(fields_of(RunRow)[: fields_of(RunRow).index("attempt")])


def read_runs(tx: Transaction, ids: Iterable[int]) -> dict[int, RunRow]:
    """This app's runs that have those ids."""
    runs: dict[int, RunRow] = {}
    for batch in batches(ids):
        rows = tx.run(
            f"SELECT app, {', '.join(fields_of(RunRow))} FROM duly_runs WHERE id IN :ids", ids=batch
        )
        runs |= {row[1]: RunRow(*row[1:]) for row in rows if row[0] == tx.app}
    for batch in batches([run.id for run in runs.values() if run.state == State.QUEUED]):
        for run_id, state, process, token, started, completed in tx.run(
            "SELECT run_id, state, process, token, started, completed FROM duly_claims WHERE run_id IN :ids",
            ids=batch,
        ):
            run = runs[run_id]
            runs[run_id] = replace(
                run,
                state=state,
                attempt=run.attempt + 1,
                process=process,
                token=token,
                started=started,
                finished=completed,
            )
    return runs


def follow_merges(tx: Transaction, ids: Iterable[int]) -> dict[int, int]:
    """For each id, its run's. That differs for a debounced call that was merged into another."""
    found = {run_id: run_id for run_id in ids}
    for batch in batches([*found]):
        found.update(tx.run("SELECT id, run_id FROM duly_merged WHERE id IN :ids", ids=batch))
    return found


def join_buckets(buckets: Sequence[str]) -> str | None:
    return "\n".join(buckets) or None


def split_buckets(text: str | None) -> list[str]:
    return text.split("\n") if text else []


def read_kwargs(text: str | None) -> dict[str, Any]:
    try:
        kwargs = {} if text is None else json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedRow(f"the stored arguments cannot be read: {error}") from None
    if not isinstance(kwargs, dict):
        raise DamagedRow("the stored arguments cannot be read: they are not a JSON object")
    return kwargs


def read_or_empty(text: str | None) -> dict[str, Any]:
    """For showing a run. Its attempt reports any damage."""
    try:
        return read_kwargs(text)
    except DamagedRow:
        return {}


def _read_log(text: str | None) -> list[Attempt]:
    try:
        entries = json.loads(text) if text else []
        return [
            Attempt(number, instant(began), instant(ended), *rest) for number, began, ended, *rest in entries
        ]
    except _NOT_A_TIME:
        return []


def with_attempt(log: str | None, attempt: Attempt) -> str:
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
            for a in [*_read_log(log), attempt][-ATTEMPTS_KEPT:]
        ]
    )


def time_of(value: float) -> datetime:
    try:
        return instant(value)
    except _NOT_A_TIME:  # One damaged row must not hide the rest of the history.
        return datetime(1970, 1, 1, tzinfo=UTC)


def _read_json(text: str | None) -> Any:
    try:
        return text and json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return None


def to_run(row: RunRow, waiting_for: str | None = None, live: Live | None = None) -> Run:
    state = public(row.state)
    started = None if row.started is None else time_of(row.started)
    finished = None if row.finished is None else time_of(row.finished)
    attempts = _read_log(row.log)
    is_in_log = attempts and attempts[-1].number == row.attempt
    if state == "succeeded" and started and finished and not is_in_log:
        attempts.append(Attempt(row.attempt, started, finished, row.process))
    if row.state in CLAIMED:
        progress, output = map(_read_json, (live.progress, live.output) if live else (None, None))
    else:
        progress, output = _read_json(row.progress), attempts[-1].output if attempts else None
    return Run(
        id=row.id,
        name=row.name,
        job=row.job,
        origin=row.origin,
        state=state,
        at=time_of(row.tick_at),
        since=time_of(row.since),
        count=row.ticks,
        attempt=row.attempt,
        created_at=time_of(row.created),
        due_at=time_of(row.due),
        started_at=started,
        finished_at=finished,
        attempts=tuple(attempts),
        kwargs=read_or_empty(row.kwargs),
        meta=read_or_empty(row.meta),
        queue=row.queue,
        priority=row.priority,
        process=row.process,
        stopping=row.state == State.STOPPING,
        waiting_for=waiting_for,
        parent=row.parent_id,
        result=_read_json(row.result),
        progress=Progress(*progress) if progress else None,
        output=output,
        cancelled_because=row.reason if row.state == State.CANCELLED else None,
    )
