"""Whose turn it is. Unless a job allows overlap, one run of each schedule is queued or running at a time."""

from contextlib import suppress

from duly import policy
from duly.errors import DamagedRow
from duly.periods import Period
from duly.policy import Turn
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle.gates import turns as gate
from duly.store.lifecycle.gates.turns import HOLDING, NextInTurn
from duly.store.lifecycle.states import State
from duly.store.schedules.rows import ScheduleRow, position_columns
from duly.values import replace

_MOST_WAKEUPS = 2000


class Turns:
    """The turns of the schedules that one transaction has locked."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._holders: dict[int, Turn] = {}  # by run
        self._waiting: dict[int, NextInTurn] = {}  # by schedule
        self._given: list[int] = []

    def deliver_wakeups(self) -> bool:
        """Make the schedules that have a note due. False if some notes have to wait."""
        tx = self._tx
        notes = tx.run(
            f"SELECT id, schedule_id FROM duly_wakeups WHERE app = :app ORDER BY id LIMIT {_MOST_WAKEUPS}"
        )
        if not notes:
            return True
        select, wanted = "SELECT id FROM duly_schedules WHERE id IN :ids", {note[1] for note in notes}
        ours = [row_id for (row_id,) in tx.lock(select, Lock.SKIP, ids=[*wanted])]
        others = wanted.difference(ours)
        locked = {row_id for (row_id,) in tx.run(select, ids=[*others])} if others else set()
        tx.run(
            """UPDATE duly_schedules
               SET has_waiting = TRUE, wake = CASE WHEN wake < :now THEN wake ELSE :now END
               WHERE id IN :ids""",
            ids=ours,
        )
        done = [note_id for note_id, schedule_id in notes if schedule_id not in locked]
        tx.run("DELETE FROM duly_wakeups WHERE id IN :ids", ids=done)
        return not locked and len(notes) < _MOST_WAKEUPS

    def read(self, rows: list[ScheduleRow]) -> list[ScheduleRow]:
        """Gives the rows, with the period of any run that was dropped passed on."""
        dropped = {}
        if ids := [row.turn_run_id for row in rows if row.turn_run_id is not None]:
            for run_id, state, origin, at, since, ticks in self._tx.run(
                f"""SELECT id, state, origin, tick_at, since, ticks FROM duly_runs
                   WHERE id IN :ids AND (state IN {HOLDING} OR state = 'missed')""",
                ids=ids,
            ):
                if state == State.MISSED:
                    dropped[run_id] = Period(at, since, ticks)
                else:
                    self._holders[run_id] = Turn.TAKEN_BY_BACKFILL if origin == "backfill" else Turn.TAKEN
        self._waiting = gate.next_in_turn(self._tx, [row.id for row in rows if row.has_waiting])
        if not dropped:
            return rows
        return [
            self._pass_on(row, dropped[row.turn_run_id]) if row.turn_run_id in dropped else row
            for row in rows
        ]

    def _pass_on(self, row: ScheduleRow, dropped: Period) -> ScheduleRow:
        found = self._tx.run(
            """SELECT id, tick_at, since, ticks FROM duly_runs
               WHERE schedule_id = :schedule AND id > :dropped AND origin = 'tick' AND state <> 'missed'
               AND since = :at ORDER BY id LIMIT 1""",
            schedule=row.id,
            dropped=row.turn_run_id,
            at=dropped.at,
        )
        with suppress(DamagedRow):  # Planning reports it.
            position, heir = policy.pass_on(dropped, row.position(), Period(*found[0][1:]) if found else None)
            if heir:
                update = "UPDATE duly_runs SET since = :since, ticks = :ticks WHERE id = :id"
                self._tx.run(update, id=found[0][0], since=heir.since, ticks=heir.ticks)
            _, since, _, covered, _ = position_columns(position)
            row = replace(row, since=since, covered=covered)
        return row

    def of(self, row: ScheduleRow) -> tuple[Turn, int | None, NextInTurn | None]:
        """The schedule's turn, the run that has it, and the first run that waits for it."""
        waiting = self._waiting.get(row.id)
        if row.turn_run_id in self._holders:
            return self._holders[row.turn_run_id], row.turn_run_id, waiting
        return Turn.FREE, None, waiting

    def give(self, waiting: NextInTurn) -> int:
        self._given.append(waiting.run_id)
        return waiting.run_id

    def write(self, in_the_way: list[int]) -> set[int]:
        """Let the runs that were given a turn go on. Those `in_the_way` wake their schedules when they end.

        Gives the runs for which that could not be done, because another transaction is changing them.
        """
        gate.give(self._tx, self._given)
        return set(in_the_way) - gate.ask_for_wakeup(self._tx, in_the_way)
