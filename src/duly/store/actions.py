"""The operator's actions, as transitions."""

from collections.abc import Iterable
from contextlib import suppress

from duly.errors import ConfigError, NotFound
from duly.policy import Period, instant, past_periods
from duly.records import Origin
from duly.store.database import Tx
from duly.store.results import free_turns
from duly.store.rows import PUBLIC_STATES, RUN_COLUMNS, RunRow
from duly.store.runs import Declared, NewRun, insert, insert_and_read, run_for, unfinished_twin
from duly.store.schedules import create_jobs, lock, spec_of
from duly.store.ticks import ScheduleRow, schedule_of, tick_rows

LARGEST_BACKFILL = 100_000


def _schedule(tx: Tx, name: str, job: Declared) -> ScheduleRow:
    create_jobs(tx, [job])
    for row in lock(tx, [name]):
        if not row.removed:
            return row
    raise NotFound(f"no schedule is named `{name}`")


def _wait_for_turn(tx: Tx, schedule_id: int | None) -> None:
    tx("UPDATE duly_schedules SET waiting = 1, wake = :now WHERE id = :id", id=schedule_id, now=tx.now)
    tx.announce()


def _extra_runs(
    tx: Tx, row: ScheduleRow, job: Declared, origin: Origin, periods: Iterable[Period]
) -> list[NewRun]:
    _wait_for_turn(tx, row.id)
    return [
        run_for(job, row.id, row.name, row.kwargs, origin, period, tx.now, held=True) for period in periods
    ]


def trigger(tx: Tx, name: str, job: Declared) -> int:
    runs = _extra_runs(tx, _schedule(tx, name, job), job, "trigger", [Period(tx.now, tx.now, 0)])
    return insert_and_read(tx, runs)[0].id


def backfill(tx: Tx, name: str, job: Declared, start: float, end: float, dry_run: bool) -> int:
    row = _schedule(tx, name, job)
    spec = row.spec if row.stored else spec_of(job)
    if spec in ("", "disabled"):
        why = spec or f"run on demand; for one of its stored schedules, name `{name}/ID`"
        raise ConfigError(f"`{name}` has no ticks to backfill: it is {why}")
    schedule, end = schedule_of(spec, None if row.stored else job.schedule), min(end, tx.now)
    count = schedule.count(instant(start), instant(end)) if start < end else 0
    if count > LARGEST_BACKFILL:
        raise ConfigError(
            f"that is {count:,} runs; the limit is {LARGEST_BACKFILL:,}, so backfill it in parts"
        )
    if count and not dry_run:
        insert(tx, _extra_runs(tx, row, job, "backfill", past_periods(schedule, start, end)))
    return count


def _family(row: ScheduleRow) -> tuple[str, dict[str, str]]:
    """A condition and its parameters, for a schedule and, if it is a job's, those stored for the job."""
    names = {"name": row.name, "first": f"{row.name}/", "last": row.name + ("/" if row.stored else "0")}
    return "app = :app AND (name = :name OR (name > :first AND name < :last))", names


def pause(tx: Tx, name: str, job: Declared) -> None:
    """Resuming passes over the ticks that are already due, so they are seen to now."""
    row = _schedule(tx, name, job)
    family, names = _family(row)
    behind = tx(
        f"SELECT name FROM duly_schedules WHERE {family} AND (wake <= :now OR waiting = 1)",
        now=tx.now,
        **names,
    )
    rows = [row for row in lock(tx, [name for (name,) in behind]) if not (row.paused or row.removed)]
    if job.options.missed == "all":
        tick_rows(tx, {job.name: job}, rows, last_chance=True)
        tx.announce()
    else:
        _open_first_periods(tx, job, [row for row in rows if row.since is None and row.spec])
    tx("UPDATE duly_schedules SET paused = 1 WHERE id = :id", id=row.id)


def _open_first_periods(tx: Tx, job: Declared, rows: list[ScheduleRow]) -> None:
    """For schedules that have never run: their first run is to cover the ticks that are due now."""
    starts = []
    for row in rows:
        with suppress(Exception):  # None is due, or the row or calendar is broken, which ticking reports.
            schedule = schedule_of(row.spec, None if row.stored else job.schedule)
            starts.append((row.id, next(past_periods(schedule, row.cursor_at, tx.now)).since))
    tx.bulk(
        """UPDATE duly_schedules SET since = r.since FROM {rows: id bigint, since float8} r
           WHERE duly_schedules.id {equals: r.id}""",
        starts,
    )


def resume(tx: Tx, name: str, job: Declared, reset: bool) -> None:
    """Ticks from before now are passed over; the next run's period covers them."""
    row = _schedule(tx, name, job)
    family, names = _family(row)
    if tx("UPDATE duly_schedules SET paused = 0 WHERE id = :id AND paused = 1 RETURNING id", id=row.id):
        tx(
            f"""UPDATE duly_schedules SET wake = :now,
                cursor_at = CASE WHEN cursor_at > :now THEN cursor_at ELSE :now END WHERE {family}""",
            now=tx.now,
            **names,
        )
    elif row.paused and not reset:
        raise ConfigError(f"`{name}` is paused because its job is; resume `{row.job}`")
    if reset:
        tx(
            f"""UPDATE duly_schedules SET wake = :now, cursor_at = :now,
                since = CASE WHEN since <= :now THEN since END WHERE {family} AND cursor_at > :now""",
            now=tx.now,
            **names,
        )
    tx.announce()


def _run(tx: Tx, run_id: int) -> RunRow:
    """Lock the run, after its schedule."""
    tx(
        """SELECT id FROM duly_schedules
           WHERE id = (SELECT schedule_id FROM duly_runs WHERE id = :id AND app = :app) {locked}""",
        id=run_id,
    )
    for row in tx(f"SELECT {RUN_COLUMNS} FROM duly_runs WHERE id = :id AND app = :app {{locked}}", id=run_id):
        return RunRow(*row)
    raise NotFound(f"no run has id {run_id}")


def retry(tx: Tx, run_id: int) -> None:
    """Give a failed or cancelled run its attempts again, or cut short the wait of a delayed one."""
    run = _run(tx, run_id)
    if run.state == "delayed":
        tx("UPDATE duly_runs SET state = 'queued', due = :now WHERE id = :id", id=run_id, now=tx.now)
        tx.announce()
        return
    if run.state not in ("failed", "cancelled"):
        state = "still stopping" if run.state == "cancelling" else PUBLIC_STATES.get(run.state)
        remedy = "; use backfill to run its ticks" if run.state == "missed" else ""
        raise ConfigError(
            f"run {run_id} is {state}, and only a failed or cancelled run can be retried{remedy}"
        )
    [(unique,)] = tx("SELECT unique_key FROM duly_runs WHERE id = :id", id=run_id)
    if unique is not None and (twin := unfinished_twin(tx, run.job, unique)):
        raise ConfigError(f"run {twin[0][0]} has the same `unique` value as run {run_id}, and is unfinished")
    tx(
        """UPDATE duly_runs SET state = :state, due = :now, forgiven = attempt, finished = NULL,
               start_by = NULL, token = NULL WHERE id = :id""",
        state="held" if run.turn else "queued",
        now=tx.now,
        id=run_id,
    )
    _wait_for_turn(tx, run.schedule_id)


def cancel(tx: Tx, run_id: int) -> None:
    run = _run(tx, run_id)
    if run.state in ("cancelled", "cancelling"):
        return
    if run.state == "running":
        tx("UPDATE duly_runs SET state = 'cancelling' WHERE id = :id", id=run_id)
    elif run.state in ("delayed", "held", "queued", "failed"):
        tx("UPDATE duly_runs SET state = 'cancelled', finished = :now WHERE id = :id", id=run_id, now=tx.now)
        if run.turn and run.state in ("delayed", "queued"):
            free_turns(tx, [run.schedule_id])
    else:
        raise ConfigError(f"run {run_id} has already ended as {PUBLIC_STATES.get(run.state)}")
    tx.announce()


def forget(tx: Tx, job: str) -> int:
    """Delete a job that has left the code, with its schedules and runs. Gives the number of runs."""
    tx.take_lock(f"duly definitions {tx.database.app}")
    if declaring := tx(
        """SELECT p.id FROM duly_processes p JOIN duly_declared d ON d.process = p.id
           WHERE p.app = :app AND d.job = :job AND p.expires > :now LIMIT 1""",
        job=job,
        now=tx.now,
    ):
        raise ConfigError(f"process {declaring[0][0]} still declares `{job}`")
    schedules = tx("DELETE FROM duly_schedules WHERE app = :app AND job = :job RETURNING 1", job=job)
    runs = tx("DELETE FROM duly_runs WHERE app = :app AND job = :job RETURNING 1", job=job)
    if not schedules and not runs:
        raise NotFound(f"the database has no job named `{job}`")
    return len(runs)
