"""`unique` values: while a job has an unfinished run with a value, no other run gets it."""

from typing import NamedTuple

from duly.errors import LockTimeout
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle.rows import RunRow, read_runs
from duly.store.lifecycle.states import WAITING, State, public

_UNFINISHED = WAITING | {State.RUNNING}
_VALUE = "app = :app AND job = :job AND unique_key = :value"


class Owner(NamedTuple):
    """The run that took a value last."""

    run_id: int | None
    twin: RunRow | None  # that run, if it still has the value
    kept_for: float | None = None


def find_owner(tx: Transaction, job: str, value: str) -> Owner:
    for run_id, kept_for in tx.run(
        f"SELECT run_id, kept_for FROM duly_unique WHERE {_VALUE}", job=job, value=value
    ):
        run = read_runs(tx, [run_id]).get(run_id)
        is_kept = (
            run and kept_for and public(run.state) == "succeeded" and tx.now < (run.finished or 0) + kept_for
        )
        return Owner(run_id, run if run and (is_kept or run.state in _UNFINISHED) else None, kept_for)
    return Owner(None, None)


def take(tx: Transaction, job: str, value: str, run_id: int, last: Owner, kept_for: float | None) -> bool:
    """False if another run has taken the value since `last` was read."""
    try:
        taken = tx.run(
            """INSERT INTO duly_unique AS present (app, job, unique_key, run_id, kept_for)
               VALUES (:app, :job, :value, :id, :kept_for)
               ON CONFLICT (app, job, unique_key)
               DO UPDATE SET run_id = excluded.run_id, kept_for = excluded.kept_for
               WHERE present.run_id = :last RETURNING run_id""",
            job=job,
            value=value,
            id=run_id,
            last=last.run_id,
            kept_for=kept_for,
        )
    except LockTimeout:
        raise LockTimeout(
            f"another open transaction has enqueued `{job}` with the `unique` value `{value}`, and has not "
            "committed; if that transaction is yours, pass its connection with `using(connection=...)`"
        ) from None
    return bool(taken)


def forget(tx: Transaction, job: str, value: str, run_id: int) -> bool:
    """For a run that is to be deleted. False if it has to stay, because it still has the value."""
    if (twin := find_owner(tx, job, value).twin) and twin.id == run_id:
        return False
    where, parameters = f"{_VALUE} AND run_id = :id", {"job": job, "value": value, "id": run_id}
    if tx.lock(f"SELECT 1 FROM duly_unique WHERE {where}", Lock.SKIP, **parameters):
        tx.run(f"DELETE FROM duly_unique WHERE {where}", **parameters)
    return True
