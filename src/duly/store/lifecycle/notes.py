"""Notes to the gatekeeper that a gate may have opened. Adding one never waits for a lock."""

from collections.abc import Iterable
from typing import NamedTuple

from duly.store.backends.transaction import Topic, Transaction
from duly.values import Value

# When to look again at a row that another transaction has locked.
SOON = 0.2


class _Note(Value, frozen=True):
    due: float | None  # None: now
    run_id: int | None = None
    bucket: str | None = None
    job: str | None = None


class Notes(NamedTuple):
    run_ids: set[int]
    buckets: set[str]
    jobs: set[str]
    number: int


def _add(tx: Transaction, notes: list[_Note]) -> None:
    if notes:
        tx.insert_each(
            """INSERT INTO duly_notes (app, due, run_id, bucket, job)
               VALUES (:app, COALESCE(:due, :now), :run_id, :bucket, :job)""",
            notes,
        )
        tx.notify(Topic.GATES)


def about_runs(tx: Transaction, ids: Iterable[int], due: float | None = None) -> None:
    """Their own gates, or those of the runs that wait for them, may have opened."""
    _add(tx, [_Note(due, run_id) for run_id in dict.fromkeys(ids)])


def about_buckets(tx: Transaction, buckets: Iterable[tuple[str, float | None]]) -> None:
    """Each comes with the time from which one of its runs may be able to start."""
    _add(tx, [_Note(due, bucket=bucket) for bucket, due in dict.fromkeys(buckets)])


def about_jobs(tx: Transaction, jobs: Iterable[str]) -> None:
    """What the runs of these jobs wait for has changed in some other way than by the end of a run."""
    _add(tx, [_Note(None, job=job) for job in dict.fromkeys(jobs)])


def take(tx: Transaction, most: int) -> Notes:
    """Remove the oldest of those that are due."""
    found = tx.run(
        """SELECT id, run_id, bucket, job FROM duly_notes WHERE app = :app AND due <= :now
           ORDER BY due LIMIT :most""",
        most=most,
    )
    if found:
        tx.run("DELETE FROM duly_notes WHERE id IN :ids", ids=[note[0] for note in found])
    run_ids, buckets, jobs = ({note[column] for note in found} - {None} for column in (1, 2, 3))
    return Notes(run_ids, buckets, jobs, len(found))


def next_due(tx: Transaction) -> float | None:
    found = tx.run("SELECT due FROM duly_notes WHERE app = :app ORDER BY due LIMIT 1")
    return found[0][0] if found else None
