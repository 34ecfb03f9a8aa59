"""The only code that changes a run's state. It keeps the queue and the claims in step with `duly_runs`."""

from collections.abc import Sequence

from duly.errors import LeaseLost
from duly.periods import Period
from duly.records import Origin
from duly.store.backends.transaction import Lock, Take, Topic, Transaction, batches
from duly.store.lifecycle.decide import End, Requeue
from duly.store.lifecycle.rows import UNCLAIMED_COLUMNS, RunRow
from duly.store.lifecycle.states import State, require_allowed
from duly.values import Value, as_dict, fields_of

_QUEUE_ROW = """app = :app AND job = :job AND queue = :queue AND priority = :priority
AND suspect_group = :suspect_group AND due = :due AND run_id = :id"""


class Request(Value, frozen=True):
    """How to enqueue on demand."""

    job: str
    queue: str
    priority: int
    at: float | None = None
    delay: float = 0.0
    unique: str | None = None


class Payload(Value, frozen=True):
    """What one enqueued run is given, as JSON."""

    kwargs: str | None
    meta: str | None = None


class ScheduledRun(Value, frozen=True):
    schedule_id: int
    job: str
    name: str
    origin: Origin
    state: State
    takes_turn: bool
    queue: str
    priority: int
    zone: str | None
    kwargs: str | None  # None: the schedule's own
    due: float
    start_by: float | None
    at: float
    since: float
    ticks: int
    to_next: float | None


class _PeriodRow(Value, frozen=True):
    at: float
    since: float
    ticks: int
    to_next: float | None


_ADD_SCHEDULED = """
INSERT INTO duly_runs (app, created, schedule_id, job, name, origin, state, takes_turn, queue, priority, zone,
                       due, start_by, tick_at, since, ticks, to_next, finished, kwargs)
VALUES (:app, :now, :schedule_id, :job, :name, :origin, :state, :takes_turn, :queue, :priority, :zone,
        :due, :start_by, :at, :since, :ticks, :to_next, CASE WHEN :state = 'missed' THEN :now END,
        COALESCE(:kwargs, (SELECT kwargs FROM duly_schedules WHERE id = :schedule_id)))"""

_ADD_REQUESTED = """
INSERT INTO duly_runs (app, created, job, name, origin, state, queue, priority, unique_key, kwargs, meta,
                       ticks, due, tick_at, since)
VALUES (:app, :now, :job, :job, 'enqueue', 'queued', :queue, :priority, :unique, :kwargs, :meta, 0,
        COALESCE(:at, :now + :delay), COALESCE(:at, :now + :delay), COALESCE(:at, :now + :delay))"""


def add_requested(tx: Transaction, request: Request, payloads: Sequence[Payload]) -> list[int]:
    return tx.insert_runs(_ADD_REQUESTED, payloads, **as_dict(request))


def add_scheduled(tx: Transaction, runs: Sequence[ScheduledRun]) -> list[int]:
    return tx.insert_runs(_ADD_SCHEDULED, runs)


def add_for_periods(tx: Transaction, like: ScheduledRun, periods: Sequence[Period]) -> list[int]:
    """Runs that differ only in their period."""
    shared = {name: value for name, value in as_dict(like).items() if name not in fields_of(_PeriodRow)}
    return tx.insert_runs(_ADD_SCHEDULED, [_PeriodRow(*period[:4]) for period in periods], **shared)


def claim(tx: Transaction, takes: Sequence[Take], process: str, token: int) -> list[RunRow]:
    found = tx.claim(takes, f"{UNCLAIMED_COLUMNS}, attempt + 1, :now", process, token)
    the_claims = (State.RUNNING, process, token, None)
    return [RunRow(*(row + the_claims)) for row in found]


def complete(tx: Transaction, run_id: int, token: int) -> None:
    """Mark a run done, inside its handler's transaction."""
    if not tx.run(
        """UPDATE duly_claims SET state = 'completed', completed = :now
           WHERE run_id = :id AND token = :token AND state IN ('running', 'completed') RETURNING run_id""",
        id=run_id,
        token=token,
    ):
        raise LeaseLost(f"run {run_id} was taken over or cancelled; roll this transaction back")


def end_attempts(tx: Transaction, changes: Sequence[tuple[State, End | Requeue]]) -> None:
    """Each change comes with the state of its claim, which the caller has locked."""
    if not changes:
        return
    for old, new in {(old, change.state) for old, change in changes}:
        require_allowed(old, new)
    tx.run("DELETE FROM duly_claims WHERE run_id IN :ids", ids=[change.id for _, change in changes])
    update = """UPDATE duly_runs SET state = :state, attempt = :attempt, started = :started,
                    process = :process, token = :token, log = :log, claim_is_locked = FALSE"""
    ends = [change for _, change in changes if isinstance(change, End)]
    tx.update_each(f"{update}, finished = :finished WHERE id = :id", ends)
    if len(ends) < len(changes):
        requeues = [change for _, change in changes if isinstance(change, Requeue)]
        tx.update_each(
            f"""{update}, due = :due, start_by = :start_by, losses = :losses, suspect_group = :suspect_group
                WHERE id = :id""",
            requeues,
        )
        _add_to_queue(tx, [change.id for change in requeues])


def give_turn(tx: Transaction, ids: list[int]) -> None:
    """To runs that wait for it, and that the caller has locked."""
    if ids:
        tx.run("UPDATE duly_runs SET state = 'queued' WHERE id IN :ids", ids=ids)
        _add_to_queue(tx, ids)


def _add_to_queue(tx: Transaction, ids: list[int]) -> None:
    tx.run(
        """INSERT INTO duly_queue SELECT app, job, queue, priority, suspect_group, due, id
           FROM duly_runs WHERE id IN :ids""",
        ids=ids,
    )
    tx.notify(Topic.QUEUE)


def lock_in_state(tx: Transaction, run: RunRow, how: Lock = Lock.WAIT) -> bool:
    """Keep the run in the state in which it was read. False if it has already left that state."""
    if run.state == State.QUEUED:
        select = f"SELECT 1 FROM duly_queue WHERE {_QUEUE_ROW}"
    elif run.state in (State.RUNNING, State.STOPPING, State.COMPLETED):
        select = "SELECT 1 FROM duly_claims WHERE run_id = :id AND token = :token AND state = :state"
    else:
        select = "SELECT 1 FROM duly_runs WHERE id = :id AND state = :state"
    return bool(tx.lock(select, how, **as_dict(run)))


# The rest are for an operator's actions, on a run that is locked in its state.


def _leave_state(tx: Transaction, run: RunRow, new: State) -> None:
    require_allowed(run.state, new)
    if run.state == State.QUEUED:
        tx.run(f"DELETE FROM duly_queue WHERE {_QUEUE_ROW}", **as_dict(run))


def make_due(tx: Transaction, run: RunRow) -> None:
    _leave_state(tx, run, State.QUEUED)
    tx.run("UPDATE duly_runs SET due = :now WHERE id = :id", id=run.id)
    _add_to_queue(tx, [run.id])


def renew_attempts(tx: Transaction, run: RunRow, state: State) -> None:
    _leave_state(tx, run, state)
    tx.run(
        """UPDATE duly_runs SET state = :state, due = :now, attempts_before_retry = attempt, finished = NULL,
               start_by = NULL, token = NULL WHERE id = :id""",
        id=run.id,
        state=state.value,
    )
    if state is State.QUEUED:
        _add_to_queue(tx, [run.id])


def cancel_unclaimed(tx: Transaction, run: RunRow) -> None:
    _leave_state(tx, run, State.CANCELLED)
    tx.run("UPDATE duly_runs SET state = 'cancelled', finished = :now WHERE id = :id", id=run.id)


def ask_to_stop(tx: Transaction, run: RunRow) -> None:
    _leave_state(tx, run, State.STOPPING)
    tx.run("UPDATE duly_claims SET state = 'stopping' WHERE run_id = :id", id=run.id)
    tx.notify(Topic.CANCELS)


def delete(tx: Transaction, runs: Sequence[RunRow]) -> None:
    """Runs that are not claimed."""
    for run in runs:
        if run.state == State.QUEUED:
            tx.run(f"DELETE FROM duly_queue WHERE {_QUEUE_ROW}", **as_dict(run))
    delete_ended(tx, [run.id for run in runs])


def delete_ended(tx: Transaction, ids: list[int]) -> None:
    for batch in batches(ids):
        tx.run("DELETE FROM duly_runs WHERE id IN :ids", ids=batch)


def delete_job(tx: Transaction, job: str) -> int:
    """Gives the number of runs."""
    for table in ("duly_queue", "duly_claims", "duly_unique"):
        tx.run(f"DELETE FROM {table} WHERE app = :app AND job = :job", job=job)
    return len(tx.run("DELETE FROM duly_runs WHERE app = :app AND job = :job RETURNING 1", job=job))
