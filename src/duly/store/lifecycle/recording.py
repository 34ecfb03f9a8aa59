"""Recording how attempts ended. It is safe to repeat, and refused once a claim has been taken over."""

from collections.abc import Sequence
from typing import NamedTuple

from duly.options import Options
from duly.outcomes import Ending, Outcome
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle import writer
from duly.store.lifecycle.decide import End, Requeue, Result, decide, row_after
from duly.store.lifecycle.gates import ends
from duly.store.lifecycle.rows import RunRow, read_runs
from duly.store.lifecycle.states import CLAIMED, State
from duly.store.lifecycle.writer import Kept

_CLAIMS = "SELECT run_id, token, state FROM duly_claims WHERE run_id IN :ids"


class Recorded(NamedTuple):
    written: Sequence[tuple[Result, End | Requeue]] = ()
    already_written: Sequence[tuple[Result, RunRow]] = ()  # by a commit whose reply was lost
    locked: Sequence[Result] = ()  # another transaction holds the claim, so try again later
    refused: Sequence[Result] = ()  # the run has moved on


def claim_states(tx: Transaction, ids: list[int]) -> dict[tuple[int, int | None], State]:
    """By run and token."""
    return {(run_id, token): state for run_id, token, state in tx.run(_CLAIMS, ids=ids)}


def record(tx: Transaction, results: Sequence[Result]) -> Recorded:
    """Write the results that can be written without waiting for a lock."""
    if not results:
        return Recorded()
    ids = [result.run.id for result in results]
    claims = {
        (run_id, token): state for run_id, token, state in tx.lock(_CLAIMS, Lock.SKIP_TO_DELETE, ids=ids)
    }
    now, written, changes, unmatched = tx.now, [], [], []
    for result in results:
        if state := claims.pop((result.run.id, result.run.token), None):
            change = decide(result, state, now)
            written.append((result, change))
            changes.append((state, change))
        else:
            unmatched.append(result)
    writer.end_attempts(tx, changes)
    with_more = [row_after(r, c) for r, c in written if r.outcome.result or r.outcome.progress or r.run.log]
    writer.keep(tx, [Kept(row.id, row.result, row.progress) for row in with_more])
    ends.after_attempts(tx, written)

    already_written, locked, refused = [], [], []
    present = read_runs(tx, [result.run.id for result in unmatched])
    for result in unmatched:
        run = present.get(result.run.id)
        if run is None or run.token != result.run.token:
            refused.append(result)
        elif run.state in CLAIMED:
            locked.append(result)
        else:
            already_written.append((result, run))
    return Recorded(written, already_written, locked, refused)


def hand_back(tx: Transaction, runs: Sequence[RunRow]) -> None:
    """Runs that were claimed in a commit whose reply was lost, so that no handler was called."""
    record(tx, [Result(run, Options(), Outcome(Ending.NOT_STARTED)) for run in runs])


def note_locked(tx: Transaction, results: Sequence[Result]) -> list[int]:
    """Let every process see why these runs do not end. Gives the ids of those that were not noted before."""
    select = "SELECT id FROM duly_runs WHERE id IN :ids AND state = 'queued' AND NOT claim_is_locked"
    ids = [run_id for (run_id,) in tx.lock(select, Lock.SKIP, ids=[result.run.id for result in results])]
    tx.run("UPDATE duly_runs SET claim_is_locked = TRUE WHERE id IN :ids", ids=ids)
    return ids
