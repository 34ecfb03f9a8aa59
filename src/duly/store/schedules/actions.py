"""An operator's actions on a schedule."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from duly import policy
from duly.cron import CronError
from duly.errors import ConfigError, DamagedRow, NotFound, ScheduleError
from duly.periods import Period, Position, Span, merged
from duly.schedule import Schedule
from duly.store.backends.transaction import Lock, Topic, Transaction
from duly.store.conditions import read_conditions
from duly.store.declared import Declared
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.gates import turns
from duly.store.lifecycle.states import State
from duly.store.schedules import coverage
from duly.store.schedules.coverage import Coverage
from duly.store.schedules.defining import create_jobs
from duly.store.schedules.electing import lock_definitions
from duly.store.schedules.rows import (
    COLUMNS,
    ScheduleRow,
    lock_named,
    read_named,
    schedule_of,
    stored_names,
    write_positions,
)
from duly.store.schedules.ticking import scheduled_run


def _locked(tx: Transaction, name: str, job: Declared) -> ScheduleRow:
    if name == job.name:
        create_jobs(tx, [job])
    for row in lock_named(tx, [name]):
        if not row.removed:
            return row
    raise NotFound(f"no schedule is named `{name}`")


def _zone(row: ScheduleRow) -> str | None:
    with suppress(CronError):  # The row is damaged, which the ticker reports.
        return str(schedule_of(row, None).tz) if row.stored else None
    return None


def trigger(tx: Transaction, name: str, job: Declared) -> int:
    row = _locked(tx, name, job)
    state = State.QUEUED if job.options.overlap == "allow" else State.WAITING_TURN
    run = scheduled_run(row, job, "trigger", state, Period(tx.now, tx.now, 0), tx.now, _zone(row))
    turns.wake_schedules(tx, [row.id])
    return writer.add_scheduled(tx, [run])[0]


def spec_and_spans(tx: Transaction, name: str, job: Declared, span: Span) -> tuple[str, list[Span]]:
    """What a backfill of `span` would use and cover. Finding its ticks needs no transaction."""
    row = _locked(tx, name, job)
    return row.spec, policy.backfill_spans(job.options, _position(row), (span[0], min(span[1], tx.now)))


def read_coverage(tx: Transaction, name: str, job: Declared) -> tuple[Schedule, Coverage] | None:
    """None for a job that no process has started yet."""
    for row in read_named(tx, [name]):
        if not row.removed:
            return schedule_of(row, job), coverage.read(tx, row, 0)
    if name != job.name:
        raise NotFound(f"no schedule is named `{name}`")
    return None


def _position(row: ScheduleRow) -> Position:
    try:
        return row.position()
    except DamagedRow as error:
        raise ConfigError(f"`{row.name}` is broken: {error}") from None


def backfill(tx: Transaction, name: str, job: Declared, periods: Sequence[Period]) -> int:
    row = _locked(tx, name, job)
    if periods:
        spans = merged((period.since, period.at) for period in periods)
        write_positions(tx, [(row.id, policy.after_backfill(_position(row), spans))])
        conditions, state = read_conditions(tx), State.WAITING_TURN
        if job.options.overlap == "allow":
            state = State.WAITING_JOBS if job.options.after or conditions.of(job.name).after else State.QUEUED
        like = scheduled_run(row, job, "backfill", state, periods[0], tx.now, _zone(row))
        ids = writer.add_for_periods(tx, like, periods)
        notes.about_runs(tx, ids if state is State.WAITING_JOBS else [])
        notes.about_jobs(tx, conditions.waiters_of(name))
        turns.wake_schedules(tx, [row.id])
    return len(periods)


def _family(row: ScheduleRow) -> list[tuple[str, dict[str, str]]]:
    """Conditions and their parameters, for the schedule and for any that are stored for it as a job."""
    itself = ("app = :app AND name = :name", {"name": row.name})
    return (
        [itself]
        if row.stored
        else [itself, ("app = :app AND name > :first AND name < :last", stored_names(row.name))]
    )


def _lock_family(tx: Transaction, row: ScheduleRow, condition: str) -> list[ScheduleRow]:
    return [
        ScheduleRow(*found)
        for member, names in _family(row)
        for found in tx.lock(
            f"SELECT {COLUMNS} FROM duly_schedules WHERE {member} AND {condition} ORDER BY name",
            Lock.WAIT,
            **names,
        )
    ]


def pause(tx: Transaction, name: str, job: Declared) -> None:
    row = _locked(tx, name, job)
    positions = []
    for late in _lock_family(tx, row, "(wake <= :now OR blocked IS NOT NULL OR broken IS NOT NULL)"):
        if not late.paused:
            with suppress(CronError, DamagedRow, ScheduleError):  # The ticker reports these.
                question = partial(
                    policy.at_pause, schedule_of(late, job), job.options, late.position(), tx.now
                )
                position = question() if late.stored else job.ask_calendar(("pause", tx.now), question)
                if position != late.position():
                    positions.append((late.id, position))
    write_positions(tx, positions)
    tx.run("UPDATE duly_schedules SET paused_at = COALESCE(paused_at, :now) WHERE id = :id", id=row.id)


def resume(tx: Transaction, name: str, job: Declared, *, reset: bool, skip: bool) -> None:
    row = _locked(tx, name, job)
    if row.paused_at is not None:
        tx.run("UPDATE duly_schedules SET paused_at = NULL WHERE id = :id", id=row.id)
        _go_on(tx, row, row.paused_at, skipping=policy.pause_is_skipped(job.options, skip))
    elif row.paused and not reset:
        raise ConfigError(f"`{name}` is paused because its job is; resume `{row.job}`")
    if reset:
        ahead = _lock_family(tx, row, "cursor_at > :now")
        write_positions(tx, [(r.id, policy.rewound(Position(r.cursor_at, r.since), tx.now)) for r in ahead])
        tx.run("UPDATE duly_schedules SET wake = :now WHERE id IN :ids", ids=[r.id for r in ahead])
    notes.about_jobs(tx, read_conditions(tx).waiters_of(name))
    tx.notify(Topic.SCHEDULES)


def _go_on(tx: Transaction, row: ScheduleRow, paused_at: float, *, skipping: bool) -> None:
    if skipping:  # A definition that was replaced during the pause has set that pause's ticks aside.
        positions = []
        for changed in _lock_family(tx, row, "backlog IS NOT NULL AND paused_at IS NULL"):
            with suppress(DamagedRow):
                position = changed.position()
                before = tuple(part for part in position.backlog if part.until <= paused_at)
                positions.append((changed.id, position._replace(backlog=before)))
        write_positions(tx, positions)
    for member, names in _family(row):
        tx.run(
            f"""UPDATE duly_schedules SET wake = :now,
                    cursor_at = CASE WHEN :skipping AND cursor_at < :now THEN :now ELSE cursor_at END
                WHERE {member} AND paused_at IS NULL""",
            skipping=skipping,
            **names,
        )


def forget(tx: Transaction, job: str) -> int:
    """Delete a job that has left the code, with its schedules and runs. Gives the number of runs."""
    lock_definitions(tx)
    for (process,) in tx.run(
        """SELECT process FROM duly_declarations
           WHERE job = :job
           AND process IN (SELECT id FROM duly_processes WHERE app = :app AND expires > :now)""",
        job=job,
    ):
        raise ConfigError(f"process {process} still declares `{job}`")
    schedules = tx.run("DELETE FROM duly_schedules WHERE app = :app AND job = :job RETURNING id", job=job)
    coverage.forget(tx, [row_id for (row_id,) in schedules])
    runs = writer.delete_job(tx, job)
    if not schedules and not runs:
        raise NotFound(f"the database has no job named `{job}`")
    return runs
