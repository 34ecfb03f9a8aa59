"""Gates: what keeps a run from starting yet, and what opens them when another run ends.

The due time is a gate that the queue's own order keeps. The turn is handed on by the ticker, which is the
only one to lock a schedule; the others leave it a note, so that they never wait for that lock.
"""

from collections.abc import Sequence
from itertools import starmap

from duly.store.backends.transaction import Lock, Topic, Transaction
from duly.store.lifecycle.rows import RunRow
from duly.store.lifecycle.states import State
from duly.values import Value


class _ScheduleId(Value, frozen=True):
    schedule_id: int


class NextInTurn(Value, frozen=True):
    schedule_id: int
    run_id: int
    origin: str


def first_state(takes_turn: bool) -> State:
    """Of a run that an operator adds or retries."""
    return State.WAITING_TURN if takes_turn else State.QUEUED


def wake_schedules(tx: Transaction, schedule_ids: Sequence[int]) -> None:
    rows = [*map(_ScheduleId, schedule_ids)]
    if tx.insert_each("INSERT INTO duly_wakeups (app, schedule_id) VALUES (:app, :schedule_id)", rows):
        tx.notify(Topic.SCHEDULES)


def open_after(tx: Transaction, ended: Sequence[RunRow]) -> None:
    """Called for every run that ends, after its row has been written."""
    if ids := [run.id for run in ended if run.takes_turn]:
        # The schedule of a missed run has to pass its period on.
        found = tx.run(
            "SELECT schedule_id FROM duly_runs WHERE id IN :ids AND (wakes_schedule OR state = 'missed')",
            ids=ids,
        )
        wake_schedules(tx, [schedule_id for (schedule_id,) in found])


def ask_for_wakeup(tx: Transaction, run_ids: list[int]) -> set[int]:
    """Have these runs wake their schedules when they end. Gives those that will; one may be ending now."""
    if not run_ids:
        return set()
    found = tx.lock(
        "SELECT id, wakes_schedule FROM duly_runs WHERE id IN :ids AND state = 'queued'",
        Lock.SKIP,
        ids=run_ids,
    )
    if unmarked := [run_id for run_id, wakes_schedule in found if not wakes_schedule]:
        tx.run("UPDATE duly_runs SET wakes_schedule = TRUE WHERE id IN :ids", ids=unmarked)
    return {run_id for run_id, _ in found}


def next_in_turn(tx: Transaction, schedule_ids: list[int]) -> dict[int, NextInTurn]:
    """By schedule, the run that has waited longest. Backfills come after the others."""
    found = tx.select_each(
        """SELECT schedule_id, id, origin FROM duly_runs
           WHERE schedule_id = :schedule_id AND indexed_state = 'waiting_turn'
           ORDER BY origin = 'backfill', id LIMIT 1""",
        [*map(_ScheduleId, schedule_ids)],
    )
    return {waiting.schedule_id: waiting for waiting in starmap(NextInTurn, found)}


def lock_waiting(tx: Transaction, run_ids: list[int]) -> list[int]:
    """Those that still wait for their turn, and that nobody else is changing."""
    select = "SELECT id FROM duly_runs WHERE id IN :ids AND state = 'waiting_turn'"
    return [run_id for (run_id,) in tx.lock(select, Lock.SKIP, ids=run_ids)] if run_ids else []
