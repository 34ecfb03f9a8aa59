"""The turn: unless a job allows overlap, one run of each schedule goes on at a time.

It is handed on by the ticker, which is the only one to lock a schedule. The others leave it a wakeup, so that
they never wait for that lock.
"""

from collections.abc import Sequence
from itertools import starmap

from duly.store.backends.transaction import Lock, Topic, Transaction
from duly.store.conditions import read_conditions
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.rows import RunRow
from duly.store.lifecycle.states import State
from duly.values import Value

# The states in which a run keeps the turn.
HOLDING = "('queued', 'waiting_jobs', 'waiting_limit')"


class _ScheduleId(Value, frozen=True):
    schedule_id: int


class NextInTurn(Value, frozen=True):
    schedule_id: int
    run_id: int
    origin: str


def wake_schedules(tx: Transaction, schedule_ids: Sequence[int]) -> None:
    rows = [*map(_ScheduleId, schedule_ids)]
    if tx.insert_each("INSERT INTO duly_wakeups (app, schedule_id) VALUES (:app, :schedule_id)", rows):
        tx.notify(Topic.SCHEDULES)


def after_ends(tx: Transaction, ended: Sequence[RunRow]) -> None:
    """Their rows have been written."""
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
        f"SELECT id, wakes_schedule FROM duly_runs WHERE id IN :ids AND state IN {HOLDING}",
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


def give(tx: Transaction, run_ids: list[int]) -> None:
    """To those that still wait for their turn, and that nobody else is changing."""
    if ids := writer.lock_waiting(tx, run_ids, State.WAITING_TURN):
        conditions = read_conditions(tx)
        found = tx.run(
            "SELECT id, job FROM duly_runs WHERE id IN :ids AND origin <> 'trigger' AND skips_wait IS NULL",
            ids=ids,
        )
        waiters = [run_id for run_id, job in found if conditions.of(job).after]
        writer.set_gate(tx, waiters, State.WAITING_JOBS)
        notes.about_runs(tx, waiters)
        writer.make_ready(tx, sorted(set(ids).difference(waiters)))
