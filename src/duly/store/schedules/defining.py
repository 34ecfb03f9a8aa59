"""Creating schedules and changing their definitions."""

from collections.abc import Collection, Mapping, Sequence

from duly import policy
from duly.cron import CronError
from duly.errors import DamagedRow
from duly.periods import Blocked, Position
from duly.schedule import Schedule
from duly.store.backends.transaction import Topic, Transaction, batches
from duly.store.declared import Declared, spec_of
from duly.store.schedules import coverage
from duly.store.schedules.coverage import Covered
from duly.store.schedules.rows import SET_POSITION, Name, ScheduleRow, lock_named, position_columns
from duly.values import Value


class Definition(Value, frozen=True):
    spec: str
    kwargs: str | None
    wake: float | None  # its first tick, or now if only the ticker can tell


class _NewRow(Value, frozen=True):
    name: str
    job: str
    spec: str
    kwargs: str | None
    wake: float | None


class _Redefined(Value, frozen=True):
    id: int
    cursor: float
    since: float | None
    backlog: str | None
    covered: str | None
    blocked: Blocked | None
    spec: str
    kwargs: str | None
    wake: float | None


class _NewArguments(Value, frozen=True):
    id: int
    kwargs: str | None


def _create(tx: Transaction, rows: Sequence[_NewRow], *, stored: bool) -> int:
    """A new schedule starts from now. Gives how many did not exist."""
    return tx.insert_each(
        """INSERT INTO duly_schedules (app, began, cursor_at, name, job, stored, spec, kwargs, wake)
           VALUES (:app, :now, :now, :name, :job, :stored, :spec, :kwargs, :wake) ON CONFLICT DO NOTHING""",
        rows,
        stored=stored,
    )


def create_jobs(tx: Transaction, jobs: Collection[Declared]) -> None:
    """Those that exist are left out first, since the insert would wait for whoever is changing them."""
    select = "SELECT name FROM duly_schedules WHERE app = :app AND name = :name LIMIT 1"
    known = {name for (name,) in tx.select_each(select, [Name(job.name) for job in jobs])}
    missing = sorted((job for job in jobs if job.name not in known), key=lambda job: job.name)
    _create(tx, [_NewRow(job.name, job.name, spec_of(job), None, tx.now) for job in missing], stored=False)


def _after_definition(row: ScheduleRow, job: Declared, kwargs: str | None, now: float) -> Position:
    """The position when the row's present definition ends. The ticks that it has due are set aside."""
    try:
        position = row.position()
    except DamagedRow:
        return Position(now)
    if _has_ticks_due(row, job, now):
        position = policy.set_aside(position, row.spec, now)
    backlog = tuple(part._replace(kwargs=part.kwargs or kwargs or "{}") for part in position.backlog)
    return position._replace(cursor=max(position.cursor, now), backlog=backlog)


def _has_ticks_due(row: ScheduleRow, job: Declared, now: float) -> bool:
    if row.removed or not row.spec or (row.paused and policy.pause_is_skipped(job.options, skip=False)):
        return False
    if row.wake is not None and row.wake > now and not row.broken:
        return False
    try:
        tick = policy.tick_after(Schedule(row.spec), row.cursor_at)
    except CronError:  # The row is damaged.
        return False
    may_be_moved = not row.stored and job.schedule is not None and job.schedule.calendar_is_code
    return tick is not None and (tick <= now or may_be_moved)


def _last_tick(row: ScheduleRow) -> float:
    """Of a removed schedule. It has had no ticks since, so that time is no gap."""
    try:
        return policy.last_tick_in(Schedule(row.spec), 0, row.cursor_at) or 0
    except CronError:  # The row is damaged.
        return row.cursor_at


def redefine(
    tx: Transaction, changes: Sequence[tuple[ScheduleRow, Declared, str | None, Definition]]
) -> None:
    """Each change is a locked row, its job, its present arguments, and its new definition."""
    updates = []
    coverage.add(tx, [Covered(row.id, _last_tick(row), tx.now) for row, *_ in changes if row.removed])
    for row, job, kwargs, new in changes:
        wake = new.wake
        position = _after_definition(row, job, kwargs, tx.now)
        if position.backlog or position.blocked or row.has_waiting:
            wake = tx.now
        updates.append(_Redefined(row.id, *position_columns(position), new.spec, new.kwargs, wake))
    tx.update_each(
        f"""UPDATE duly_schedules SET {SET_POSITION}, spec = :spec, kwargs = :kwargs, wake = :wake,
                broken = NULL, removed = FALSE,
                began = CASE WHEN :since IS NULL AND :backlog IS NULL AND NOT removed THEN :now ELSE began END
            WHERE id = :id""",
        updates,
    )


def _arguments(tx: Transaction, rows: Sequence[ScheduleRow]) -> dict[int, str | None]:
    select = "SELECT id, kwargs FROM duly_schedules WHERE id IN :ids"
    return dict(tx.run(select, ids=[row.id for row in rows])) if rows else {}


def store(tx: Transaction, job: Declared, entries: Mapping[str, tuple[Schedule, str | None]]) -> None:
    """Create or replace stored schedules, given by name. One whose timing is the same keeps its position."""
    timings = {
        s: (str(s), policy.tick_after(s, tx.now)) for s in {schedule for schedule, _ in entries.values()}
    }
    for names in batches(sorted(entries)):
        wanted = {}
        for name in names:
            schedule, kwargs = entries[name]
            wanted[name] = Definition(timings[schedule][0], kwargs, timings[schedule][1])
        while not _store_batch(tx, job, wanted):
            pass
    tx.notify(Topic.SCHEDULES)


def _store_batch(tx: Transaction, job: Declared, wanted: Mapping[str, Definition]) -> bool:
    """False if another transaction made some of the rows first, so that they now have to be replaced."""
    rows = lock_named(tx, wanted)
    arguments, changes, new_arguments = _arguments(tx, rows), [], []
    for row in rows:
        definition = wanted[row.name]
        if row.removed or row.broken or row.spec != definition.spec:
            changes.append((row, job, arguments[row.id], definition))
        elif arguments[row.id] != definition.kwargs:
            new_arguments.append(_NewArguments(row.id, definition.kwargs))
    redefine(tx, changes)
    tx.update_each("UPDATE duly_schedules SET kwargs = :kwargs WHERE id = :id", new_arguments)
    present = {row.name for row in rows}
    missing = [
        _NewRow(name, job.name, new.spec, new.kwargs, new.wake)
        for name, new in wanted.items()
        if name not in present
    ]
    return _create(tx, missing, stored=True) == len(missing)


def unstore(tx: Transaction, job: Declared, name: str) -> bool:
    """The row stays until it is pruned, so that a name that is stored again cannot overlap its last run."""
    for row in lock_named(tx, [name]):
        if row.removed:
            return False
        position = _after_definition(row, job, _arguments(tx, [row])[row.id], tx.now)
        backlog = [part for part in position.backlog if row.paused_at is None or part.until <= row.paused_at]
        if backlog:
            position = position._replace(backlog=(*backlog[:-1], backlog[-1]._replace(was_removed=True)))
        else:
            position = Position(position.cursor)
        tx.run(
            f"""UPDATE duly_schedules SET {SET_POSITION}, removed = TRUE, paused_at = NULL, broken = NULL,
                    wake = :now WHERE id = :id""",
            id=row.id,
            **dict(zip(Position._fields, position_columns(position), strict=True)),
        )
        tx.notify(Topic.SCHEDULES)
        return True
    return False
