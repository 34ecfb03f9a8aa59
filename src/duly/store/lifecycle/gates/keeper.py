"""Acting on the notes. One transaction of an app does that at a time, so each sees what the last one did."""

from collections.abc import Collection

from duly.store import conditions as all_conditions
from duly.store.backends.transaction import Lock, Topic, Transaction
from duly.store.conditions import Conditions, read_conditions
from duly.store.declared import Jobs
from duly.store.lifecycle import notes
from duly.store.lifecycle.gates import children, debounce, limits, periods, waits
from duly.store.lifecycle.rows import read_runs

_MOST_NOTES = 2000
_MOST_ROUNDS = 6  # One gate often opens another, as when a parent's last child ends.


def open_gates(tx: Transaction, jobs: Jobs) -> float | None:
    """Gives the time of the next note."""
    if (due := notes.next_due(tx)) is None or due > tx.now:
        return due
    if not tx.lock_names_briefly([f"duly gates {tx.app}"]):
        return tx.now + notes.SOON
    conditions, room, buckets = read_conditions(tx), _MOST_NOTES, set[str]()
    for _ in range(_MOST_ROUNDS):
        found = notes.take(tx, room)
        room -= found.number
        buckets |= found.buckets
        for job in found.jobs:
            periods.look_again(tx, job)
        if found.run_ids:
            _look_at_runs(tx, conditions, jobs, found.run_ids)
        if not (room and (found.jobs or found.run_ids)):
            break
    if buckets:  # Last, because claims wait for the locks that this takes.
        limits.let_in(tx, conditions, buckets)
    tx.topics.discard(Topic.GATES)
    return notes.next_due(tx)


def _look_at_runs(tx: Transaction, conditions: Conditions, jobs: Jobs, ids: Collection[int]) -> None:
    """A run that is ending now may not see a new waiter. Locking its row makes one of them see the other."""
    select = "SELECT id FROM duly_runs WHERE id IN :ids"
    runs = read_runs(tx, [run_id for (run_id,) in tx.lock(select, Lock.SKIP, ids=[*ids])])
    others = [run_id for run_id in ids if run_id not in runs]
    busy = {run_id for (run_id,) in tx.run(select, ids=others)} if others else set()
    notes.about_runs(tx, busy, tx.now + notes.SOON)
    gone = [run_id for run_id in others if run_id not in busy]

    children.start_or_delete(tx, [*runs, *gone])
    verdicts = waits.look_at(tx, runs, gone)
    periods.tell_waiters(tx, conditions, runs, verdicts)
    periods.look_at(tx, conditions, jobs, runs.values())
    for job, key in {(run.job, run.debounce_key) for run in runs.values() if run.debounce_key}:
        debounce.merge(tx, job, key)


def elect_conditions(tx: Transaction) -> None:
    """The caller has locked the definitions."""
    old, new = all_conditions.elect(tx)
    if old != new:
        limits.after_change(tx, old, new)
    # The schedule of an awaited job may have changed too.
    notes.about_jobs(tx, [job for each in (old, new) for job, its in each.jobs.items() if its.after])
