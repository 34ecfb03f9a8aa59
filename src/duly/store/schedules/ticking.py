"""Turning ticks into runs: a schedule's position moves and its runs are inserted in one transaction."""

from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import NamedTuple

from duly import policy
from duly.periods import Blocked, Period, Position
from duly.policy import Plan, Turn
from duly.records import Origin
from duly.schedule import Schedule
from duly.store.backends.transaction import Lock, Transaction
from duly.store.conditions import read_conditions
from duly.store.declared import Declared, Jobs
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.rows import RunRow, read_runs
from duly.store.lifecycle.states import State
from duly.store.lifecycle.writer import ScheduledRun
from duly.store.schedules.rows import COLUMNS, SET_POSITION, ScheduleRow, position_columns, schedule_of
from duly.store.schedules.turns import Turns
from duly.values import Value, replace

BATCH = 1000
# What one transaction may add, so that catching up never keeps the database from other work for long.
_MOST_RUNS = 2000
_MOST_ARGUMENT_BYTES = 16_000_000

# A process fires only the definition that it declares itself: the calendar and arguments are in its code.
_IS_OURS = """(SELECT 1 FROM duly_declarations d
               WHERE d.process = :process AND d.job = s.job AND (s.stored OR d.spec = s.spec)) = 1"""


@dataclass
class Ticked:
    more_is_due: bool = False
    some_are_locked: bool = False  # due, but in the hands of another transaction
    next_wake: float | None = None
    # The rest is for the log and the hooks, once the transaction has committed.
    missed: list[tuple[RunRow, bool]] = field(default_factory=list)  # with whether an overlap was the cause
    caught_up: list[tuple[str, int]] = field(default_factory=list)  # name, and the ticks that one run covers
    held: list[str] = field(default_factory=list)
    broken: list[tuple[str, str]] = field(default_factory=list)  # name and reason


class _Update(Value, frozen=True):
    id: int
    cursor: float
    since: float | None
    backlog: str | None
    covered: str | None
    blocked: Blocked | None
    wake: float | None
    turn_run_id: int | None
    has_waiting: bool


class _Planned(NamedTuple):
    plan: Plan
    zone: str | None
    columns: tuple[float, float | None, str | None, str | None, Blocked | None]  # of `plan.position`


def tick_due(tx: Transaction, jobs: Jobs, process: str) -> Ticked:
    """Deal with a batch of the schedules that are due, leaving those that another transaction has locked."""
    turns = Turns(tx)
    all_delivered = turns.deliver_wakeups()
    found = tx.lock(
        f"""SELECT {COLUMNS} FROM duly_schedules s WHERE app = :app AND wake <= :now AND {_IS_OURS}
            ORDER BY wake LIMIT {BATCH}""",
        Lock.SKIP,
        process=process,
    )
    rows = [row for row in starmap(ScheduleRow, found) if row.job in jobs]
    ticked = _Batch(tx, jobs, turns).tick(rows) if rows else Ticked()
    if len(rows) == BATCH:
        ticked.more_is_due = True
    if not ticked.more_is_due:
        soonest = f"""SELECT wake FROM duly_schedules s WHERE app = :app AND wake {{}} :now AND {_IS_OURS}
                      ORDER BY wake LIMIT 1"""
        [(overdue, ticked.next_wake)] = tx.run(
            f"SELECT ({soonest.format('<=')}), ({soonest.format('>')})", process=process
        )
        ticked.some_are_locked = overdue is not None or not all_delivered
    return ticked


def scheduled_run(
    row: ScheduleRow,
    job: Declared,
    origin: Origin,
    state: State,
    period: Period,
    due: float,
    zone: str | None,
) -> ScheduledRun:
    options = job.options
    start_by = policy.start_deadline(options, due) if origin == "tick" else None
    priority = options.priority - 1 if origin == "backfill" else options.priority
    return ScheduledRun(
        *(row.id, row.job, row.name, origin, state, options.overlap != "allow", options.queue, priority),
        *(zone, None, due, start_by, period.at, period.since, period.ticks, period.to_next),
    )


class _Batch:
    """Collects the changes to some locked schedules, and writes them together."""

    def __init__(self, tx: Transaction, jobs: Jobs, turns: Turns) -> None:
        self._tx = tx
        self._jobs = jobs
        self._turns = turns
        self._conditions = read_conditions(tx)
        self._waiters = {job for job, its in self._conditions.jobs.items() if its.after}
        self._to_tell: list[str] = []
        self._ticked = Ticked()
        self._plans: dict[tuple[object, ...], _Planned] = {}  # Schedules that are alike are planned together.
        self._runs: list[ScheduledRun] = []
        self._dropped: list[tuple[ScheduledRun, bool]] = []
        self._updates: list[
            tuple[_Update, int | None]
        ] = []  # with the index of a new run that takes the turn
        self._broken: list[tuple[int, str | None]] = []

    def tick(self, rows: list[ScheduleRow]) -> Ticked:
        room, size = min(max(_MOST_RUNS // len(rows), 1), policy.MOST_RUNS_PER_PLAN), 0
        for row in self._turns.read(rows):
            if size > _MOST_ARGUMENT_BYTES:
                self._ticked.more_is_due = True
                break
            fitting = max(_MOST_ARGUMENT_BYTES // (row.kwargs_size or 1), 1)
            size += row.kwargs_size * self._tick_row(row, min(room, fitting))
        self._write()
        return self._ticked

    def _tick_row(self, row: ScheduleRow, room: int) -> int:
        """Gives the number of runs that it makes."""
        job = self._jobs[row.job]
        turn, holder, waiting = self._turns.of(row)
        was_taken = turn is not Turn.FREE
        if waiting and not was_taken and waiting.origin != "backfill":
            turn, holder = Turn.TAKEN, self._turns.give(waiting)
        plan, zone, columns = self._plan_or_mark_broken(row, job, turn, room)
        if plan.dropped:
            dropped = scheduled_run(row, job, "tick", State.MISSED, plan.dropped, plan.dropped.at, zone)
            self._dropped.append((dropped, plan.position.blocked == "dropping"))
        first_new, takes_turn = len(self._runs), job.options.overlap != "allow"
        first_state = State.WAITING_JOBS if row.job in self._waiters else State.QUEUED
        if not row.stored and (plan.dropped or (plan.runs and row.since is None)):  # That may leave a gap.
            self._to_tell += self._conditions.waiters_of(row.job)
        for period in plan.runs:
            state = State.WAITING_TURN if takes_turn and len(self._runs) > first_new else first_state
            run = scheduled_run(
                row, job, "tick", state, period, policy.start_time(job.options, row.name, period), zone
            )
            self._runs.append(replace(run, kwargs=plan.backlog.kwargs) if plan.backlog else run)
            if period.ticks > 1:
                self._ticked.caught_up.append((row.name, period.ticks))
        new_holder = first_new if plan.runs and takes_turn else None
        if waiting and holder is None and new_holder is None:  # A backfill gives way to live ticks.
            holder = self._turns.give(waiting)
        if was_taken and plan.position.blocked == "waiting" and row.blocked is None:
            self._ticked.held.append(row.name)
        has_waiting = waiting is not None or (takes_turn and len(plan.runs) > 1)
        self._updates.append((_Update(row.id, *columns, plan.wake, holder, has_waiting), new_holder))
        return len(plan.runs) + bool(plan.dropped)

    def _plan_or_mark_broken(self, row: ScheduleRow, job: Declared, turn: Turn, room: int) -> _Planned:
        try:
            planned = self._plan(row, job, turn, room)
        except Exception as error:  # It must not stop the other schedules.
            reason, wait = policy.why_broken(error)
        else:
            if row.broken is not None:
                self._broken.append((row.id, None))
            return planned
        if reason != row.broken:
            self._broken.append((row.id, reason))
            self._ticked.broken.append((row.name, reason))
        unchanged = (row.cursor_at, row.since, row.backlog, row.covered, None)
        return _Planned(Plan(Position(self._tx.now), self._tx.now + wait), None, unchanged)

    def _plan(self, row: ScheduleRow, job: Declared, turn: Turn, room: int) -> _Planned:
        if row.paused:
            position = row.position()._replace(blocked=None)
            return _Planned(Plan(position, None), None, position_columns(position))
        calendar = job.name if job.schedule and job.schedule.calendar_is_code and not row.stored else None
        state = (
            row.spec,
            row.removed,
            row.stored,
            row.cursor_at,
            row.since,
            row.backlog,
            row.covered,
            row.blocked,
            turn,
        )
        if (found := self._plans.get(key := (state, id(job.options), calendar, room))) is None:
            schedule = schedule_of(row, job)
            question = partial(policy.plan, schedule, job.options, row.position(), self._tx.now, turn, room)
            plan = job.ask_calendar(state, question) if calendar else question()
            source = Schedule(plan.backlog.spec) if plan.backlog else schedule
            zone = str(source.tz) if row.stored else None  # A job's own zone is read from the code.
            found = self._plans[key] = _Planned(plan, zone, position_columns(plan.position))
        return found

    def _write(self) -> None:
        tx, ticked = self._tx, self._ticked
        missed = read_runs(tx, missed_ids := writer.add_scheduled(tx, [run for run, _ in self._dropped]))
        ticked.missed = [
            (missed[run_id], why) for run_id, (_, why) in zip(missed_ids, self._dropped, strict=True)
        ]
        ids = writer.add_scheduled(tx, self._runs)
        if self._waiters:
            notes.about_runs(
                tx, [i for i, run in zip(ids, self._runs, strict=True) if run.state is State.WAITING_JOBS]
            )
            notes.about_jobs(tx, self._to_tell)
        updates = [
            update if new_holder is None else replace(update, turn_run_id=ids[new_holder])
            for update, new_holder in self._updates
        ]
        in_the_way = [
            u.turn_run_id for u in updates if u.turn_run_id is not None and (u.blocked or u.has_waiting)
        ]
        if unsure := self._turns.write(in_the_way):
            updates = [replace(u, wake=tx.now) if u.turn_run_id in unsure else u for u in updates]
        else:
            ticked.more_is_due |= any(u.wake is not None and u.wake <= tx.now for u in updates)
        tx.update_each(
            f"""UPDATE duly_schedules SET {SET_POSITION}, wake = :wake, turn_run_id = :turn_run_id,
                    has_waiting = :has_waiting WHERE id = :id""",
            updates,
        )
        for row_id, reason in self._broken:
            tx.run("UPDATE duly_schedules SET broken = :reason WHERE id = :id", id=row_id, reason=reason)
