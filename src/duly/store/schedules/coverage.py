"""Which of a schedule's time is covered by runs that are done, which will be, and where the gaps are."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from duly import policy
from duly.periods import Position, Span, all_without, merged, without
from duly.schedule import Schedule
from duly.store.backends.transaction import Transaction
from duly.store.lifecycle.gates import waits
from duly.store.lifecycle.states import State
from duly.store.schedules.rows import ScheduleRow
from duly.values import Value

_MOST_MERGED = 5000


class Covered(Value, frozen=True):
    schedule_id: int
    since: float
    at: float


class _Schedule(Value, frozen=True):
    schedule_id: int


class Stuck(NamedTuple):
    """The period of a run that will not be done unless someone acts."""

    span: Span
    run_id: int  # the run to retry: that one, or one of its children
    state: State


class Coverage(NamedTuple):
    """Of a schedule, from some time on. Its methods may call a calendar, but not the database."""

    position: Position
    missing: list[Span]  # not covered by a run that is done
    unfinished: list[Span]  # the periods of runs that may still become done
    stuck: list[Stuck]

    def with_ticks(self, schedule: Schedule, spans: Iterable[Span]) -> list[Span]:
        """Those that hold a tick, each cut short at its last one."""
        # These were ticks when their runs were made, whatever the definition is now.
        periods = [*self.unfinished, *(stuck.span for stuck in self.stuck), *self.missing[:-1]]
        ends = sorted([-math.inf, self.position.since or -math.inf, *(at for _, at in periods)])
        found = []
        for since, until in spans:
            ticks = [
                ends[bisect_right(ends, until) - 1],
                policy.last_tick_in(schedule, since, until) or since,
            ]
            for part in self.position.backlog:
                span = max(since, part.cursor), min(until, part.until)
                ticks.append(policy.last_tick_in(policy.with_calendar(part.spec, schedule), *span) or since)
            if max(ticks) > since:
                found.append((since, max(ticks)))
        return found

    def gaps(self, schedule: Schedule, spans: Iterable[Span]) -> list[Span]:
        """The parts of those missing spans that no run will cover."""
        coming = [*self.unfinished, *policy.coming_spans(schedule, self.position)]
        # Ticks after the cursor are not due yet, or are about to get their runs.
        spans = [(since, min(until, self.position.cursor)) for since, until in spans]
        return self.with_ticks(schedule, all_without(spans, coming))


def add(tx: Transaction, spans: Sequence[Covered]) -> None:
    tx.insert_each(
        "INSERT INTO duly_covered (schedule_id, since, at) VALUES (:schedule_id, :since, :at)", spans
    )


def read(tx: Transaction, row: ScheduleRow, start: float) -> Coverage:
    """Time before the schedule began counts as covered.

    The runs are read first. One that ends meanwhile is then both unfinished and covered, and never neither.
    """
    [(began,)] = tx.run("SELECT began FROM duly_schedules WHERE id = :id", id=row.id)
    first_missing = _missing(tx, row, max(began, start))[0][0]
    unfinished, stuck = _runs_not_done(tx, row, first_missing)
    return Coverage(row.position(), _missing(tx, row, first_missing), unfinished, stuck)


def _missing(tx: Transaction, row: ScheduleRow, start: float) -> list[Span]:
    select = "SELECT since, at FROM duly_covered WHERE schedule_id = :id AND at > :start"
    return without((start, math.inf), tx.run(select, id=row.id, start=start))


def _runs_not_done(tx: Transaction, row: ScheduleRow, start: float) -> tuple[list[Span], list[Stuck]]:
    # No run is made before its tick, so older runs need not be read.
    found = tx.run(
        """SELECT id, state, since, tick_at FROM duly_runs r WHERE schedule_id = :id AND id > COALESCE((
               SELECT id FROM duly_runs WHERE schedule_id = :id AND created < :start
               ORDER BY id DESC LIMIT 1), 0)
           AND tick_at > :start AND origin IN ('tick', 'backfill') AND (state <> 'missed' OR id = :turn)
           AND (state <> 'succeeded' OR COALESCE((
               SELECT since FROM duly_covered c WHERE c.schedule_id = r.schedule_id AND c.at >= r.tick_at
               ORDER BY c.at LIMIT 1), r.tick_at) > r.since)""",
        id=row.id,
        start=start,
        turn=row.turn_run_id,
    )
    problems = waits.problems_of(tx, [run_id for run_id, state, *_ in found if state == State.SUCCEEDED])
    unfinished, stuck = [], []
    for run_id, state, since, at in found:
        if problem := problems.get(run_id):
            stuck.append(
                Stuck((since, at), problem.run_id, State.CANCELLED if problem.is_cancelled else State.FAILED)
            )
        elif state in (State.FAILED, State.CANCELLED, State.WAITING_GAP):
            stuck.append(Stuck((since, at), run_id, state))
        if not problem and state not in (State.FAILED, State.CANCELLED):
            unfinished.append((since, at))
    return unfinished, stuck


def compact(tx: Transaction, schedule_ids: Collection[int]) -> None:
    """Each success adds a row, and most of them touch."""
    rows: dict[int, dict[int, Span]] = {}
    for row_id, schedule_id, since, at in tx.select_each(
        f"""SELECT id, schedule_id, since, at FROM duly_covered WHERE schedule_id = :schedule_id
            ORDER BY at LIMIT {_MOST_MERGED}""",
        [*map(_Schedule, schedule_ids)],
    ):
        rows.setdefault(schedule_id, {})[row_id] = since, at
    joined = {schedule_id: merged(spans.values()) for schedule_id, spans in rows.items()}
    if shorter := [i for i in rows if len(joined[i]) < len(rows[i])]:
        tx.run(
            "DELETE FROM duly_covered WHERE id IN :ids", ids=[row_id for i in shorter for row_id in rows[i]]
        )
        add(tx, [Covered(i, *span) for i in shorter for span in joined[i]])


def forget(tx: Transaction, schedule_ids: list[int]) -> None:
    tx.run("DELETE FROM duly_covered WHERE schedule_id IN :ids", ids=schedule_ids)
