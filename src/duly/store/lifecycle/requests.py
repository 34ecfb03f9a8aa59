"""What programs and operators ask of runs: enqueue, retry and cancel."""

from collections.abc import Sequence

from duly.errors import ConfigError, DatabaseError, NotFound
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle import gates, unique, writer
from duly.store.lifecycle.rows import RunRow, read_runs
from duly.store.lifecycle.states import State, public
from duly.store.lifecycle.writer import Payload, Request

_MOST_RACES = 100


def enqueue(tx: Transaction, request: Request, payloads: Sequence[Payload]) -> list[int]:
    """The ids, in the order of `payloads`. With a `unique` value there is one, perhaps an older run's."""
    if request.unique is None or not payloads:
        return writer.add_requested(tx, request, payloads)
    while True:
        owner = unique.find_owner(tx, request.job, request.unique)
        if owner.twin:
            if tx.is_callers and owner.twin.state == State.QUEUED:
                # The twin stands in for this call, so it must see what the caller has yet to commit.
                writer.lock_in_state(tx, owner.twin, Lock.SHARE)
            return [owner.twin.id]
        ids = writer.add_requested(tx, request, payloads)
        if unique.take(tx, request.job, request.unique, ids[0], owner):
            return ids
        writer.delete(tx, [*read_runs(tx, ids).values()])


def _locked_run(tx: Transaction, run_id: int) -> RunRow:
    for _ in range(_MOST_RACES):
        run = read_runs(tx, [run_id]).get(run_id)
        if run is None:
            raise NotFound(f"no run has id {run_id}")
        if writer.lock_in_state(tx, run):
            return run
    raise DatabaseError(f"run {run_id} is queued, but its row in duly_queue is missing")


def retry(tx: Transaction, run_id: int) -> None:
    """Give a failed or cancelled run its attempts again, or cut short the wait for its due time."""
    run = _locked_run(tx, run_id)
    if run.state == State.QUEUED and run.due > tx.now:
        return writer.make_due(tx, run)
    if run.state not in (State.FAILED, State.CANCELLED):
        state = "still stopping" if run.state == State.STOPPING else public(run.state)
        remedy = "; use backfill to run its ticks" if run.state == State.MISSED else ""
        raise ConfigError(
            f"run {run_id} is {state}, and only a failed or cancelled run can be retried{remedy}"
        )
    [(value,)] = tx.run("SELECT unique_key FROM duly_runs WHERE id = :id", id=run_id)
    while value is not None:
        owner = unique.find_owner(tx, run.job, value)
        if owner.twin:
            raise ConfigError(
                f"run {owner.twin.id} has the same `unique` value as run {run_id}, and is unfinished"
            )
        if unique.take(tx, run.job, value, run_id, owner):
            break
    writer.renew_attempts(tx, run, gates.first_state(run.takes_turn))
    if run.takes_turn and run.schedule_id is not None:
        gates.wake_schedules(tx, [run.schedule_id])
    return None


def cancel(tx: Transaction, run_id: int) -> None:
    run = _locked_run(tx, run_id)
    if run.state == State.RUNNING:
        writer.ask_to_stop(tx, run)
    elif run.state in (State.WAITING_TURN, State.QUEUED, State.FAILED):
        writer.cancel_unclaimed(tx, run)
        gates.open_after(tx, [run])
    elif run.state not in (State.CANCELLED, State.STOPPING):
        raise ConfigError(f"run {run_id} has already ended as {public(run.state)}")
