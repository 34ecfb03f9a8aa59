"""What programs and operators ask of runs: enqueue, retry and cancel."""

from collections.abc import Sequence

from duly.errors import ConfigError, DatabaseError, NotFound
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle import notes, unique, writer
from duly.store.lifecycle.gates import children, debounce, ends, waits
from duly.store.lifecycle.rows import RunRow, follow_merges, read_runs
from duly.store.lifecycle.states import READY, WAITING, State, public
from duly.store.lifecycle.writer import Payload, Request, Wait

_MOST_RACES = 100
_MOST_WAITS = 1_000_000


def enqueue(tx: Transaction, request: Request, payloads: Sequence[Payload]) -> list[int]:
    """The ids, in the order of `payloads`. With a `unique` value there is one, perhaps an older run's."""
    if request.unique is None or not payloads:
        return _add(tx, request, payloads)
    for _ in range(_MOST_RACES):
        owner = unique.find_owner(tx, request.job, request.unique)
        if owner.twin:
            # The twin stands in for this call, so it must see what the caller has yet to commit.
            must_wait = tx.is_callers and owner.twin.state in WAITING
            if not must_wait or writer.lock_in_state(tx, owner.twin, Lock.SHARE):
                return [owner.twin.id]
            continue
        ids = _add(tx, request, payloads)
        if unique.take(tx, request.job, request.unique, ids[0], owner, request.unique_for):
            return ids
        writer.delete(tx, [*read_runs(tx, ids).values()])
    raise DatabaseError(f"the run with the `unique` value `{request.unique}` is damaged; cancel it")


def _add(tx: Transaction, request: Request, payloads: Sequence[Payload]) -> list[int]:
    parent_id = request.parent.run_id if request.parent else None
    if request.parent and parent_id:
        children.hold_claim(tx, request.parent)
    awaited = waits.unfinished_of(tx, request.after, parent_id) if request.after else []
    if len(awaited) * len(payloads) > _MOST_WAITS:
        raise ConfigError(
            f"{len(payloads):,} runs that each come after {len(awaited):,} "
            f"is over the limit of {_MOST_WAITS:,} "
            "waits; let one run wait, and have it enqueue the others"
        )
    gates = {
        State.WAITING_PARENT: parent_id,
        State.WAITING_DEBOUNCE: request.debounce,
        State.WAITING_RUNS: awaited,
        State.WAITING_LIMIT: payloads and payloads[0].bucket,
        State.QUEUED: request.parent,
    }
    if (gate := next((state for state, applies in gates.items() if applies), None)) is None:
        return writer.add_requested(tx, request, payloads)

    due = tx.now + request.delay if request.at is None else request.at
    latest_start = tx.now + debounce.LONGEST_WAIT * request.delay if request.debounce else None
    ids = writer.add_behind_gate(tx, request, payloads, gate, due, latest_start)
    writer.add_waits(tx, [Wait(run_id, awaited_id) for run_id in ids for awaited_id in awaited])
    notes.about_runs(tx, awaited)
    if parent_id:
        writer.add_waits(tx, [Wait(parent_id, run_id) for run_id in ids])
    elif gate is State.WAITING_DEBOUNCE:
        notes.about_runs(tx, ids[-1:])
    elif gate is State.WAITING_LIMIT:
        notes.about_buckets(tx, [(payload.bucket, due) for payload in payloads if payload.bucket])
    return ids


def _locked_run(tx: Transaction, run_id: int) -> RunRow:
    for _ in range(_MOST_RACES):
        run = read_runs(tx, [run_id]).get(run_id)
        if run is None and run_id == (run_id := follow_merges(tx, [run_id])[run_id]):
            raise NotFound(f"no run has id {run_id}")
        if run and writer.lock_in_state(tx, run):
            return run
    raise DatabaseError(f"run {run_id} is queued, but its row in duly_queue is missing")


def retry(tx: Transaction, run_id: int) -> None:
    """Give a failed or cancelled run its attempts again, or cut short a wait for a time, a run or a job."""
    run = _locked_run(tx, run_id)
    [(value, parent_token)] = tx.run(
        "SELECT unique_key, parent_token FROM duly_runs WHERE id = :id", id=run.id
    )
    has_ended = run.state in (State.FAILED, State.CANCELLED)
    if has_ended:
        if value is not None:
            _take_value_again(tx, run, value)
        if run.debounce_key:
            debounce.require_newest(tx, run, run.debounce_key)
    elif not _waits_for_what_can_be_skipped(run, tx.now):
        state = "still stopping" if run.state == State.STOPPING else public(run.state)
        remedy = "; use backfill to run its ticks" if run.state == State.MISSED else ""
        raise ConfigError(
            f"run {run.id} is {state}, and only a failed or cancelled run can be retried{remedy}"
        )
    gates = {
        State.WAITING_PARENT: parent_token is not None,
        State.WAITING_DEBOUNCE: run.debounce_key and run.state not in READY,
        State.WAITING_TURN: run.takes_turn and (has_ended or run.state == State.WAITING_GAP),
    }
    writer.start_afresh(tx, run, next((state for state, applies in gates.items() if applies), None))
    ends.after_action(tx, run)


def _waits_for_what_can_be_skipped(run: RunRow, now: float) -> bool:
    if run.state in (*READY, State.WAITING_DEBOUNCE):
        return run.due > now
    return run.state in (State.WAITING_RUNS, State.WAITING_JOBS, State.WAITING_GAP)


def _take_value_again(tx: Transaction, run: RunRow, value: str) -> None:
    while True:
        owner = unique.find_owner(tx, run.job, value)
        if owner.twin:
            state = "has just succeeded" if public(owner.twin.state) == "succeeded" else "is unfinished"
            raise ConfigError(f"run {owner.twin.id} has the same `unique` value as run {run.id}, and {state}")
        if unique.take(tx, run.job, value, run.id, owner, owner.kept_for):
            return


def cancel(tx: Transaction, run_id: int) -> None:
    run = _locked_run(tx, run_id)
    if run.state == State.RUNNING:
        writer.ask_to_stop(tx, run)
    elif run.state in (*WAITING, State.FAILED):
        writer.cancel_unclaimed(tx, run)
        ends.after_action(tx, run)
    elif run.state not in (State.CANCELLED, State.STOPPING):
        raise ConfigError(f"run {run.id} has already ended as {public(run.state)}")
