"""The only code that changes a run's state. It keeps the queue and the claims in step with `duly_runs`."""

from collections.abc import Sequence

from duly.errors import LeaseLost
from duly.periods import Period
from duly.records import Origin
from duly.store.backends.transaction import Lock, Take, Topic, Transaction, batches
from duly.store.lifecycle import notes
from duly.store.lifecycle.decide import End, Requeue
from duly.store.lifecycle.rows import UNCLAIMED_COLUMNS, RunId, RunRow, join_buckets
from duly.store.lifecycle.states import CLAIMED, State, require_allowed
from duly.values import Value, as_dict, fields_of

_QUEUE_ROW = """app = :app AND job = :job AND queue = :queue AND priority = :priority
AND suspect_group = :suspect_group AND due = :due AND run_id = :id"""
_NO_PARENT = {"run_id": None, "token": None, "ticks": 0, "zone": None}


class Parent(Value, frozen=True):
    """The attempt that enqueues a child. One that has no stored run only gives the child its period."""

    run_id: int | None
    token: int | None
    at: float
    since: float
    ticks: int
    zone: str


class Request(Value, frozen=True):
    """How to enqueue on demand."""

    job: str
    queue: str
    priority: int
    at: float | None = None
    delay: float = 0.0
    unique: str | None = None
    unique_for: float | None = None
    debounce: str | None = None
    after: tuple[int, ...] = ()
    parent: Parent | None = None


class Payload(Value, frozen=True):
    """What one enqueued run is given."""

    kwargs: str | None  # JSON, as is the next
    meta: str | None = None
    key_suffix: str | None = None
    bucket: str | None = None
    buckets: str | None = None


class InLine(Value, frozen=True):
    """A run's place under its limits that have `by`."""

    id: int
    bucket: str
    buckets: str | None

    @classmethod
    def at(cls, run_id: int, bucket: str, buckets: Sequence[str]) -> "InLine":
        return cls(run_id, bucket, join_buckets(buckets))


class Wait(Value, frozen=True):
    run_id: int
    awaited_id: int


class StillWaiting(Value, frozen=True):
    id: int
    state: State
    reason: str
    awaited_from: float | None


class Kept(Value, frozen=True):
    id: int
    result: str | None
    progress: str | None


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


class _QueueRow(Value, frozen=True):
    job: str
    queue: str
    priority: int
    suspect_group: int
    due: float
    id: int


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
    """Straight into the queue."""
    return tx.insert_runs(_ADD_REQUESTED, payloads, **as_dict(request))


def add_behind_gate(
    tx: Transaction,
    request: Request,
    payloads: Sequence[Payload],
    state: State,
    due: float,
    latest_start: float | None,
) -> list[int]:
    parent = request.parent
    return tx.insert_runs(
        """INSERT INTO duly_runs (app, created, job, name, origin, state, queue, priority, unique_key,
                                  kwargs, meta,
                                  due, tick_at, since, ticks, zone, parent_id, parent_token, key_suffix,
                                  bucket, buckets, debounce_key, latest_start)
           VALUES (:app, :now, :job, :job, 'enqueue', :state, :queue, :priority, :unique, :kwargs, :meta,
                   :due, :at, :since, :ticks, :zone, :run_id, :token, :key_suffix,
                   :bucket, :buckets, :debounce, :latest_start)""",
        payloads,
        **as_dict(request) | (as_dict(parent) if parent else _NO_PARENT | {"at": due, "since": due}),
        state=state.value,
        due=due,
        latest_start=latest_start,
    )


def add_waits(tx: Transaction, waits: Sequence[Wait]) -> None:
    insert = (
        "INSERT INTO duly_waits (run_id, awaited_id) VALUES (:run_id, :awaited_id) ON CONFLICT DO NOTHING"
    )
    tx.insert_each(insert, waits)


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
        _add_to_queue(tx, [change.id for change in requeues if change.state is State.QUEUED])


def keep(tx: Transaction, kept: Sequence[Kept]) -> None:
    tx.update_each("UPDATE duly_runs SET result = :result, progress = :progress WHERE id = :id", kept)


def _add_to_queue(tx: Transaction, ids: list[int]) -> None:
    for batch in batches(ids):
        tx.run(
            """INSERT INTO duly_queue SELECT app, job, queue, priority, suspect_group, due, id, bucket
               FROM duly_runs WHERE id IN :ids""",
            ids=batch,
        )
        tx.notify(Topic.QUEUE)


def _remove_from_queue(tx: Transaction, runs: Sequence[RunRow]) -> None:
    rows = [
        _QueueRow(r.job, r.queue, r.priority, r.suspect_group, r.due, r.id)
        for r in runs
        if r.state == State.QUEUED
    ]
    tx.delete_each(f"DELETE FROM duly_queue WHERE {_QUEUE_ROW}", rows)


def lock_in_state(tx: Transaction, run: RunRow, how: Lock = Lock.WAIT) -> bool:
    """Keep the run in the state in which it was read. False if it has already left that state."""
    if run.state == State.QUEUED:
        select = f"SELECT 1 FROM duly_queue WHERE {_QUEUE_ROW}"
    elif run.state in CLAIMED:
        select = "SELECT 1 FROM duly_claims WHERE run_id = :id AND token = :token AND state = :state"
    else:
        select = "SELECT 1 FROM duly_runs WHERE id = :id AND state = :state"
    return bool(tx.lock(select, how, **as_dict(run)))


def lock_to_change(tx: Transaction, run: RunRow) -> bool:
    """Like `lock_in_state`, for a run that is not claimed. It never waits."""
    return lock_in_state(tx, run, Lock.SKIP_TO_DELETE) and bool(lock_waiting(tx, [run.id], run.state))


def lock_waiting(tx: Transaction, ids: list[int], state: State, how: Lock = Lock.SKIP) -> list[int]:
    """Those that are still in that state, and that nobody else is changing."""
    found = tx.lock("SELECT id, state FROM duly_runs WHERE id IN :ids", how, ids=ids) if ids else []
    return [run_id for run_id, present in found if present == state]


# These move runs from gate to gate. The caller has locked them.


def set_gate(tx: Transaction, ids: list[int], state: State) -> None:
    """From one gate to another."""
    if ids:
        tx.run("UPDATE duly_runs SET state = :state WHERE id IN :ids", ids=ids, state=state.value)


def make_ready(tx: Transaction, ids: list[int]) -> None:
    """They have passed every gate but their limits."""
    if ids:
        found = tx.run(
            """UPDATE duly_runs SET state = CASE WHEN bucket IS NULL THEN 'queued' ELSE 'waiting_limit' END,
                   parent_token = NULL WHERE id IN :ids RETURNING id, bucket, due""",
            ids=ids,
        )
        _add_to_queue(tx, [run_id for run_id, bucket, _ in found if bucket is None])
        notes.about_buckets(tx, [(bucket, max(due, tx.now)) for _, bucket, due in found if bucket])


def queue(tx: Transaction, ids: list[int], *, forget_buckets: bool = False) -> None:
    """From the line of a bucket."""
    for batch in batches(ids):
        forgetting = ", bucket = NULL, buckets = NULL" if forget_buckets else ""
        tx.run(f"UPDATE duly_runs SET state = 'queued'{forgetting} WHERE id IN :ids", ids=batch)
    _add_to_queue(tx, ids)


def unclaim_to_lines(tx: Transaction, places: Sequence[InLine]) -> None:
    """Runs that this transaction has claimed, and that may not start after all."""
    if places:
        tx.run("DELETE FROM duly_claims WHERE run_id IN :ids", ids=[place.id for place in places])
        _put_in_lines(tx, places)


def dequeue_to_lines(tx: Transaction, moves: Sequence[tuple[RunRow, InLine]]) -> None:
    _remove_from_queue(tx, [run for run, _ in moves])
    _put_in_lines(tx, [place for _, place in moves])


def _put_in_lines(tx: Transaction, places: Sequence[InLine]) -> None:
    update = (
        "UPDATE duly_runs SET state = 'waiting_limit', bucket = :bucket, buckets = :buckets WHERE id = :id"
    )
    tx.update_each(update, places)


def start_children(tx: Transaction, ids: list[int]) -> list[int]:
    """It locks them itself. Gives those that it could."""
    if not ids:
        return []
    states: dict[int, State] = dict(
        tx.lock("SELECT id, state FROM duly_runs WHERE id IN :ids", Lock.SKIP, ids=ids)
    )
    with_waits = {i for (i,) in tx.run("SELECT run_id FROM duly_waits WHERE run_id IN :ids", ids=[*states])}
    free = {i for i, state in states.items() if state == State.WAITING_PARENT and i not in with_waits}
    make_ready(tx, sorted(free))
    if others := [*states.keys() - free]:  # They come `after` other runs, or have been cancelled.
        tx.run(
            """UPDATE duly_runs SET parent_token = NULL,
                   state = CASE WHEN state = 'waiting_parent' THEN 'waiting_runs' ELSE state END
                   WHERE id IN :ids""",
            ids=others,
        )
        notes.about_runs(tx, others)
    return [*states]


def keep_waiting(tx: Transaction, changes: Sequence[StillWaiting]) -> None:
    """For other jobs. A run that later ticks pass is never dropped: no next run could take its period."""
    tx.update_each(
        """UPDATE duly_runs SET state = :state, reason = :reason, awaited_from = :awaited_from,
               start_by = CASE WHEN :state = 'waiting_jobs' THEN start_by END WHERE id = :id""",
        changes,
    )


def end_waits_for_jobs(tx: Transaction, ids: list[int]) -> None:
    """`max_delay` counts from now."""
    if ids:
        tx.run(
            """UPDATE duly_runs SET start_by = start_by + (:now - due), due = :now
               WHERE id IN :ids AND due < :now""",
            ids=ids,
        )
        make_ready(tx, ids)


def back_to_debounce(tx: Transaction, run: RunRow) -> None:
    _leave_state(tx, run, State.WAITING_DEBOUNCE)
    set_gate(tx, [run.id], State.WAITING_DEBOUNCE)


def merge_calls(
    tx: Transaction, kept: int, newest: int, others: list[int], due: float, latest_start: float
) -> None:
    """The run `kept` serves the `others` too, with the arguments of `newest` and a full set of attempts."""
    tx.run(
        """UPDATE duly_runs SET (kwargs, meta, queue, priority, bucket, buckets, newest_call) = (
                   SELECT kwargs, meta, queue, priority, bucket, buckets, COALESCE(newest_call, id)
                   FROM duly_runs WHERE id = :newest),
               due = :due, tick_at = :due, since = :due, latest_start = :latest_start,
               attempts_before_retry = attempt, losses = 0, suspect_group = 0 WHERE id = :kept""",
        kept=kept,
        newest=newest,
        due=due,
        latest_start=latest_start,
    )
    tx.run("UPDATE duly_merged SET run_id = :kept WHERE run_id IN :ids", kept=kept, ids=others)
    tx.insert_each(
        "INSERT INTO duly_merged (id, run_id) VALUES (:id, :kept)", [*map(RunId, others)], kept=kept
    )
    delete_unqueued(tx, others)


# The rest are for an operator's actions, on a run that is locked in its state.


def _leave_state(tx: Transaction, run: RunRow, new: State) -> None:
    require_allowed(run.state, new)
    _remove_from_queue(tx, [run])
    if run.state == State.QUEUED and run.bucket:  # The next in its line can have its place.
        notes.about_buckets(tx, [(run.bucket, None)])


def start_afresh(tx: Transaction, run: RunRow, gate: State | None) -> None:
    """Make it due now, behind that gate or none. It stops waiting for other runs and jobs."""
    if gate != run.state:
        _leave_state(tx, run, gate or State.QUEUED)
    tx.run(
        """UPDATE duly_runs SET due = CASE WHEN due < :now AND finished IS NULL THEN due ELSE :now END,
               attempts_before_retry = CASE WHEN finished IS NULL THEN attempts_before_retry ELSE attempt END,
               finished = NULL, start_by = NULL, token = NULL, skips_wait = TRUE WHERE id = :id""",
        id=run.id,
    )
    if run.state == State.WAITING_RUNS:
        tx.run("DELETE FROM duly_waits WHERE run_id = :id", id=run.id)
    if gate:
        set_gate(tx, [run.id], gate)
    else:
        make_ready(tx, [run.id])


def cancel_unclaimed(tx: Transaction, run: RunRow, reason: str | None = None) -> None:
    _leave_state(tx, run, State.CANCELLED)
    update = "UPDATE duly_runs SET state = 'cancelled', finished = :now, reason = :reason WHERE id = :id"
    tx.run(update, id=run.id, reason=reason)
    if run.state in (State.WAITING_PARENT, State.WAITING_RUNS):
        tx.run("DELETE FROM duly_waits WHERE run_id = :id", id=run.id)


def ask_to_stop(tx: Transaction, run: RunRow) -> None:
    _leave_state(tx, run, State.STOPPING)
    tx.run("UPDATE duly_claims SET state = 'stopping' WHERE run_id = :id", id=run.id)
    tx.notify(Topic.CANCELS)


def delete(tx: Transaction, runs: Sequence[RunRow]) -> None:
    """Runs that are not claimed."""
    _remove_from_queue(tx, runs)
    delete_unqueued(tx, [run.id for run in runs])


def delete_unqueued(tx: Transaction, ids: list[int]) -> None:
    for batch in batches(ids):
        tx.run("DELETE FROM duly_waits WHERE run_id IN :ids", ids=batch)
        tx.run("DELETE FROM duly_runs WHERE id IN :ids", ids=batch)


def delete_job(tx: Transaction, job: str) -> int:
    """Gives the number of runs."""
    lines = tx.run(
        "SELECT bucket FROM duly_queue WHERE app = :app AND job = :job AND bucket IS NOT NULL", job=job
    )
    notes.about_buckets(tx, [(bucket, None) for (bucket,) in lines])
    for table in ("duly_queue", "duly_claims", "duly_unique", "duly_debounced"):
        tx.run(f"DELETE FROM {table} WHERE app = :app AND job = :job", job=job)
    ids = [
        i for (i,) in tx.run("DELETE FROM duly_runs WHERE app = :app AND job = :job RETURNING id", job=job)
    ]
    for batch in batches(ids):
        tx.run("DELETE FROM duly_merged WHERE run_id IN :ids", ids=batch)
        parents = tx.run("DELETE FROM duly_waits WHERE run_id IN :ids RETURNING run_id", ids=batch)
        awaited = tx.run("SELECT awaited_id FROM duly_waits WHERE awaited_id IN :ids", ids=batch)
        notes.about_runs(tx, [run_id for (run_id,) in parents + awaited])
    return len(ids)
