"""What the end of an attempt, or a cancellation, opens for other runs. It never waits for a lock."""

from collections.abc import Sequence

from duly.store.backends.transaction import Topic, Transaction
from duly.store.conditions import read_conditions
from duly.store.lifecycle import notes
from duly.store.lifecycle.decide import End, Requeue, Result
from duly.store.lifecycle.gates import turns, waits
from duly.store.lifecycle.rows import RunRow, split_buckets
from duly.store.lifecycle.states import State
from duly.store.schedules import coverage
from duly.store.schedules.coverage import Covered


def after_attempts(tx: Transaction, written: Sequence[tuple[Result, End | Requeue]]) -> None:
    """Their rows have been written."""
    if not written:
        return
    parents, awaited = waits.involved(tx, [change.id for _, change in written])
    notes.about_runs(tx, parents | awaited)
    if scheduled := [(r.run, change) for r, change in written if r.run.schedule_id and type(change) is End]:
        _after_scheduled(tx, scheduled, parents)
    if special := [(r.run, c) for r, c in written if r.options.limits or r.run.buckets or r.run.debounce_key]:
        notes.about_runs(tx, [run.id for run, _ in special if run.debounce_key])
        due_times = (
            [(run, None) for run, _ in special],
            [(run, c.due) for run, c in special if type(c) is Requeue],
        )
        notes.about_buckets(
            tx,
            [
                (bucket, due)
                for each in due_times
                for run, due in each
                for bucket in split_buckets(run.buckets)
            ],
        )
        tx.notify(Topic.QUEUE)  # A slot of a limit is free.


def _after_scheduled(tx: Transaction, ended: Sequence[tuple[RunRow, End]], parents: set[int]) -> None:
    turns.after_ends(tx, [run for run, _ in ended])
    done = [run for run, end in ended if end.state is State.SUCCEEDED and run.id not in parents]
    coverage.add(
        tx, [Covered(run.schedule_id or 0, run.since, run.tick_at) for run in done if run.covers_ticks]
    )
    if of_jobs := [run for run, _ in ended if run.name == run.job]:
        conditions = read_conditions(tx)
        notes.about_runs(
            tx, [run.id for run in of_jobs if conditions.jobs and conditions.waiters_of(run.job)]
        )


def after_action(tx: Transaction, run: RunRow) -> None:
    """An operator has cancelled or retried the run."""
    notes.about_runs(tx, [run.id])
    if run.takes_turn and run.schedule_id is not None:
        turns.wake_schedules(tx, [run.schedule_id])
