"""`debounce`. Each call inserts a run of its own, so that it locks nothing. They are merged here."""

from duly.errors import ConfigError
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.rows import RunRow, read_runs
from duly.store.lifecycle.states import CLAIMED, State
from duly.values import Value

LONGEST_WAIT = 10  # in delays, from the first call
_MOST_AT_ONCE = 2000
_KEY = "app = :app AND job = :job AND debounce_key = :key"


class _Call(Value, frozen=True):
    """A run that waits for more calls. It may stand for several already."""

    id: int
    newest_call: int
    due: float
    latest_start: float


def _last_let_go(tx: Transaction, job: str, key: str) -> RunRow | None:
    for (run_id,) in tx.run(f"SELECT run_id FROM duly_debounced WHERE {_KEY}", job=job, key=key):
        return read_runs(tx, [run_id]).get(run_id)
    return None


def merge(tx: Transaction, job: str, key: str) -> None:
    """Make the waiting calls one run. Let it go if it is due, and no other run with the key is under way."""
    select = f"""SELECT id, COALESCE(newest_call, id), due, latest_start FROM duly_runs
                 WHERE {_KEY} AND indexed_state = 'waiting_debounce' ORDER BY id LIMIT {_MOST_AT_ONCE}"""
    calls = [_Call(*row) for row in tx.run(select, job=job, key=key)]
    if not calls:
        return
    last = _last_let_go(tx, job, key)
    is_waiting = last is not None and last.state in (State.QUEUED, State.WAITING_LIMIT)
    locked = writer.lock_waiting(tx, [c.id for c in calls], State.WAITING_DEBOUNCE, Lock.SKIP_TO_DELETE)
    if len(locked) < len(calls) or (last and is_waiting and not writer.lock_to_change(tx, last)):
        return notes.about_runs(tx, [call.id for call in calls][-1:], tx.now + notes.SOON)

    newest, latest_start = max(calls, key=lambda call: call.newest_call), min(c.latest_start for c in calls)
    kept, source = calls[0].id, newest.id
    if last and is_waiting:  # For a slot or a retry. It serves the new calls too.
        [(its_newest, its_latest)] = tx.run(
            "SELECT COALESCE(newest_call, id), latest_start FROM duly_runs WHERE id = :id", id=last.id
        )
        writer.back_to_debounce(tx, last)
        kept, source = last.id, last.id if its_newest > newest.newest_call else source
        latest_start = latest_start if last.started else min(latest_start, its_latest)
    due = min(newest.due, latest_start)
    if others := [call.id for call in calls if call.id != kept]:
        writer.merge_calls(tx, kept, source, others, due, latest_start)
        notes.about_runs(tx, [kept] if _repoint_waits(tx, kept, others) else [])

    if len(calls) == _MOST_AT_ONCE or due > tx.now:
        notes.about_runs(tx, [kept], None if len(calls) == _MOST_AT_ONCE else due)
    elif not (last and last.state in CLAIMED):  # Otherwise its end leaves a note.
        tx.run(
            """INSERT INTO duly_debounced (app, job, debounce_key, run_id) VALUES (:app, :job, :key, :id)
               ON CONFLICT (app, job, debounce_key) DO UPDATE SET run_id = excluded.run_id""",
            job=job,
            key=key,
            id=kept,
        )
        writer.make_ready(tx, [kept])
    return None


def _repoint_waits(tx: Transaction, kept: int, others: list[int]) -> bool:
    """Whoever waited for one of the calls now waits for the run that serves it."""
    found = tx.run("DELETE FROM duly_waits WHERE awaited_id IN :ids RETURNING run_id", ids=others)
    writer.add_waits(tx, [writer.Wait(waiter, kept) for (waiter,) in {*found}])
    return bool(found)


def require_newest(tx: Transaction, run: RunRow, key: str) -> None:
    """For a retry, which must not put older arguments after newer ones."""
    last = _last_let_go(tx, run.job, key)
    is_replaced = (
        (last is None or last.id != run.id) if run.started else last is not None and last.id > run.id
    )
    if is_replaced:
        raise ConfigError(
            f"a newer call with the same `debounce` key has replaced run {run.id}, so it cannot be retried"
        )


def forget(tx: Transaction, job: str, key: str, run_id: int) -> None:
    """For a run that is being deleted."""
    tx.run(f"DELETE FROM duly_debounced WHERE {_KEY} AND run_id = :id", job=job, key=key, id=run_id)
    tx.run("DELETE FROM duly_merged WHERE run_id = :id", id=run_id)
