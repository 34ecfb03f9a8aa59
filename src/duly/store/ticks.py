"""Turning ticks into runs: a schedule's cursor moves and its runs are inserted in one transaction."""

from dataclasses import dataclass, field
from typing import NamedTuple

from duly.policy import RECHECK_BROKEN, Period, Plan, plan, tick_after
from duly.records import Origin, Run
from duly.schedule import Schedule
from duly.store.database import Tx
from duly.store.runs import BACKFILL, LIVE, Declared, Jobs, NewRun, insert, insert_and_read, run_for

BATCH = 500


class ScheduleRow(NamedTuple):
    id: int
    name: str
    job: str
    stored: int
    spec: str
    kwargs: str | None
    cursor_at: float
    since: float | None
    busy: int
    waiting: int
    removed: int
    broken: str | None
    paused: int  # itself, or through its job


SCHEDULE_COLUMNS = f"""{", ".join(ScheduleRow._fields[:-1])},
CASE WHEN paused = 1 OR (stored = 1 AND job IN (
    SELECT j.name FROM duly_schedules j WHERE j.app = :app AND j.stored = 0 AND j.paused = 1
)) THEN 1 ELSE 0 END"""

# A process fires only the definition that it declares itself: the calendar and arguments are in its code.
MINE = """(SELECT 1 FROM duly_declared d
           WHERE d.process = :process AND d.job = s.job AND (s.stored = 1 OR d.spec = s.spec)) = 1"""


@dataclass
class Ticked:
    """What is worth telling the user about, once the transaction has committed."""

    missed: list[Run] = field(default_factory=list)
    overlapping: set[str] = field(default_factory=set)  # Those that missed ticks because they were busy.
    caught_up: list[tuple[str, int]] = field(default_factory=list)
    redefined: list[tuple[str, str, str]] = field(default_factory=list)  # name, old and new definition
    outvoted: list[tuple[str, str]] = field(default_factory=list)  # name, and the definition in force
    held: list[str] = field(default_factory=list)
    broken: list[tuple[str, str]] = field(default_factory=list)


class Ticker:
    """Collects the changes to a batch of locked schedules, and writes them together."""

    def __init__(self, tx: Tx, jobs: Jobs) -> None:
        self.tx = tx
        self.jobs = jobs
        self.ticked = Ticked()
        self._plans: dict[tuple[object, ...], Plan] = {}  # Schedules that are alike are planned together.
        self._runs: list[NewRun] = []
        self._missed: list[NewRun] = []
        self._released: list[int] = []
        self._schedules: list[tuple[object, ...]] = []

    def _plan(self, row: ScheduleRow, job: Declared, busy: int, last_chance: bool) -> Plan:
        if row.paused or row.removed or not (row.spec or row.stored):
            return Plan((), None, row.cursor_at, row.since, None)
        declared = None if row.stored else job.schedule
        calendar = declared if declared and declared.open_on else None
        key = (row.spec, row.cursor_at, row.since, busy, id(job.options), calendar)
        if (found := self._plans.get(key)) is None:
            schedule, now = schedule_of(row.spec, calendar), self.tx.now
            if busy == BACKFILL and not last_chance:  # A backfill delays live ticks, but never drops them.
                found = Plan((), None, row.cursor_at, row.since, tick_after(schedule, row.cursor_at))
            else:
                found = plan(schedule, job.options, row.cursor_at, row.since, now, busy == LIVE, last_chance)
            self._plans[key] = found
        return found

    def _new_run(self, row: ScheduleRow, origin: Origin, period: Period, *, held: bool) -> NewRun:
        job = self.jobs[row.job]
        return run_for(job, row.id, row.name, row.kwargs, origin, period, self.tx.now, held=held)

    def tick(self, row: ScheduleRow, held: tuple[int, int] | None, *, last_chance: bool = False) -> None:
        """`held` is the id and turn of the schedule's first held run."""
        now, busy, broken = self.tx.now, row.busy, None
        if held and not busy and held[1] == LIVE:
            self._released.append(held[0])
            busy = LIVE
        try:
            runs, dropped, cursor, since, wake = self._plan(row, self.jobs[row.job], busy, last_chance)
        except Exception as error:  # A damaged row, or the user's calendar.
            broken = ascii(error)[:500]
            runs, dropped, cursor, since, wake = (), None, None, None, now + RECHECK_BROKEN
            if broken != row.broken:
                self.ticked.broken.append((row.name, broken))
        if dropped:
            self._missed.append(self._new_run(row, "tick", dropped, held=False)._replace(state="missed"))
            if busy and self.jobs[row.job].options.overlap == "skip":
                self.ticked.overlapping.add(row.name)
        waiting = held is not None
        for period in runs:
            run = self._new_run(row, "tick", period, held=bool(busy))
            self._runs.append(run)
            waiting = waiting or run.state == "held"
            busy = busy or run.turn
            if period.ticks > 1:
                self.ticked.caught_up.append((row.name, period.ticks))
        if held and not busy:
            self._released.append(held[0])
            busy = held[1]
        if busy and wake is not None and wake <= now:
            waiting, wake = True, None  # The end of the unfinished run wakes it.
            if row.busy:
                self.ticked.held.append(row.name)
        self._schedules.append((row.id, cursor, since, wake, busy, int(waiting), broken))

    def write(self) -> Ticked:
        tx = self.tx
        tx.bulk(
            """UPDATE duly_schedules SET cursor_at = COALESCE(r.new_cursor, cursor_at),
                   since = COALESCE(r.new_since, since), wake = r.wake, busy = r.busy, waiting = r.waiting,
                   broken = r.broken
               FROM {rows: id bigint, new_cursor float8, new_since float8, wake float8, busy smallint,
                           waiting smallint, broken text} r
               WHERE duly_schedules.id {equals: r.id}""",
            self._schedules,
        )
        tx.bulk(
            """UPDATE duly_runs SET state = CASE WHEN due > :now THEN 'delayed' ELSE 'queued' END
               WHERE id {in} ({ids})""",
            self._released,
            now=tx.now,
        )
        self.ticked.missed = insert_and_read(tx, self._missed)
        insert(tx, self._runs)
        return self.ticked


def schedule_of(spec: str, declared: Schedule | None) -> Schedule:
    """A stored definition, with the calendar of the job as this process declares it."""
    if declared is None or declared.open_on is None or spec == "disabled":
        return Schedule(spec)
    if spec == str(declared):
        return declared
    zone = declared.tz if spec.startswith("@every") else None
    return Schedule(spec, tz=zone, open_on=declared.open_on, if_closed=declared.if_closed)


def tick_rows(tx: Tx, jobs: Jobs, rows: list[ScheduleRow], *, last_chance: bool = False) -> Ticked:
    """Enqueue what these locked schedules have due, and hand a free turn to the run that waits for it."""
    first_held = tx.bulk(
        """SELECT schedule_id, id, turn FROM duly_runs WHERE id {in} ({array}(
               SELECT (SELECT h.id FROM duly_runs h WHERE h.state = 'held' AND h.schedule_id = r.id
                       ORDER BY h.turn, h.id LIMIT 1)
               FROM {rows: id bigint} r))""",
        [(row.id,) for row in rows if row.waiting],
    )
    held = {schedule_id: (run_id, turn) for schedule_id, run_id, turn in first_held}
    ticker = Ticker(tx, jobs)
    for row in rows:
        ticker.tick(row, held.get(row.id), last_chance=last_chance)
    return ticker.write()


def lock_due(tx: Tx, jobs: Jobs, process: str) -> list[ScheduleRow]:
    """A batch of the schedules that are due, and that no other process has in hand."""
    found = tx(
        f"""SELECT {SCHEDULE_COLUMNS} FROM duly_schedules s
            WHERE app = :app AND wake IS NOT NULL AND wake <= :now AND {MINE}
            ORDER BY wake LIMIT {BATCH} {{skip_locked}}""",
        process=process,
        now=tx.now,
    )
    return [row for row in map(ScheduleRow._make, found) if row.job in jobs]
