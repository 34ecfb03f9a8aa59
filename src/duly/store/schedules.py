"""Defining schedules: those that processes declare, and those that programs store."""

import json
from collections import defaultdict
from collections.abc import Iterable

from duly.policy import tick_after
from duly.schedule import Schedule
from duly.store.database import Tx, batches, to_json
from duly.store.rows import DAMAGE
from duly.store.runs import Declared, Jobs
from duly.store.ticks import SCHEDULE_COLUMNS, ScheduleRow, Ticked, tick_rows


def spec_of(job: Declared) -> str:
    return "" if job.schedule is None else str(job.schedule)


def lock(tx: Tx, names: Iterable[str]) -> list[ScheduleRow]:
    found = tx.bulk(
        f"""SELECT {SCHEDULE_COLUMNS} FROM duly_schedules WHERE id {{in}} ({{array}}(
                SELECT (SELECT id FROM duly_schedules WHERE app = :app AND name = r.name)
                FROM {{rows: name text}} r))
            ORDER BY id {{locked}}""",
        [(name,) for name in names],
    )
    return [ScheduleRow(*row) for row in found]


def _create(tx: Tx, rows: Iterable[tuple[str, str, int, str, str | None, float | None]]) -> set[str]:
    """The names of those that did not exist. A new schedule starts from now."""
    created = tx.bulk(
        """INSERT INTO duly_schedules (app, cursor_at, name, job, stored, spec, kwargs, wake)
           SELECT :app, :now, r.* FROM {rows: name text, job text, stored smallint, spec text, kwargs text,
                                              wake float8} r WHERE true
           ON CONFLICT DO NOTHING RETURNING name""",
        rows,
        now=tx.now,
    )
    return {name for (name,) in created}


def create_jobs(tx: Tx, jobs: Iterable[Declared]) -> None:
    _create(tx, [(job.name, job.name, 0, spec_of(job), None, tx.now) for job in jobs])


def _redefine(tx: Tx, jobs: Jobs, changes: list[tuple[ScheduleRow, str]]) -> Ticked:
    """Enqueue what the old definitions had due, then start the new ones from now."""
    ticked = tick_rows(tx, jobs, [row for row, _ in changes], last_chance=True)
    tx.bulk(
        """UPDATE duly_schedules SET spec = r.spec, wake = :now, broken = NULL, removed = 0,
               cursor_at = CASE WHEN cursor_at > :now THEN cursor_at ELSE :now END,
               since = CASE WHEN removed = 0 THEN since END, paused = paused * (1 - removed)
           FROM {rows: id bigint, spec text} r WHERE duly_schedules.id {equals: r.id}""",
        [(row.id, spec) for row, spec in changes],
        now=tx.now,
    )
    return ticked


def elect(tx: Tx, jobs: Jobs) -> Ticked:
    """Of the definitions that live processes declare, put the one first seen most recently in force."""
    tx.take_lock(f"duly definitions {tx.database.app}")
    live: defaultdict[str, set[str]] = defaultdict(set)
    for job, spec in tx(
        """SELECT d.job, d.spec FROM duly_processes p JOIN duly_declared d ON d.process = p.id
           WHERE p.app = :app AND p.expires > :now""",
        now=tx.now,
    ):
        live[job].add(spec)
    histories, winners, outvoted = [], {}, []
    for row_id, name, spec, seen_text in tx(
        "SELECT id, name, spec, seen_specs FROM duly_schedules WHERE app = :app AND stored = 0"
    ):
        if name in jobs and name in live:
            seen = _read_seen(seen_text) or [spec]
            if fresh := sorted(live[name].difference(seen)):
                seen += fresh
                histories.append((row_id, to_json(seen)))
            if (winner := max(live[name], key=seen.index)) != spec:
                winners[name] = winner
            if winner != (ours := spec_of(jobs[name])) and ours in live[name]:
                outvoted.append((name, winner))
    tx.bulk(
        """UPDATE duly_schedules SET seen_specs = r.seen FROM {rows: id bigint, seen text} r
           WHERE duly_schedules.id {equals: r.id}""",
        histories,
    )
    if winners:
        tx.announce()
    changes = [(row, winners[row.name]) for row in lock(tx, winners)]
    ticked = _redefine(tx, jobs, changes)
    ticked.redefined, ticked.outvoted = [(row.name, row.spec, spec) for row, spec in changes], outvoted
    return ticked


def _read_seen(text: str | None) -> list[str]:
    try:
        return [str(spec) for spec in json.loads(text or "[]")]
    except DAMAGE:
        return []


def store(tx: Tx, job: Declared, entries: dict[str, tuple[Schedule, str | None]]) -> None:
    """Create or replace stored schedules, given by name. One whose timing is the same keeps its cursor."""
    create_jobs(tx, [job])
    wakes = {schedule: tick_after(schedule, tx.now) for schedule in {entry[0] for entry in entries.values()}}
    for names in batches(sorted(entries)):
        wanted = {name: (str(entries[name][0]), wakes[entries[name][0]], entries[name][1]) for name in names}
        new = _create(
            tx, [(name, job.name, 1, spec, kwargs, wake) for name, (spec, wake, kwargs) in wanted.items()]
        )
        rows = lock(tx, [name for name in names if name not in new])
        changed = [row for row in rows if row.removed or row.broken or row.spec != wanted[row.name][0]]
        _redefine(tx, {job.name: job}, [(row, wanted[row.name][0]) for row in changed])
        tx.bulk(
            """UPDATE duly_schedules SET kwargs = r.kwargs FROM {rows: id bigint, kwargs text} r
               WHERE duly_schedules.id {equals: r.id}""",
            [(row.id, wanted[row.name][2]) for row in rows if row.kwargs != wanted[row.name][2]],
        )
    tx.announce()


def unstore(tx: Tx, job: Declared, name: str) -> bool:
    """The row stays until pruned, so that the name cannot overlap its own last run if it is stored again."""
    rows = [row for row in lock(tx, [name]) if not row.removed]
    tick_rows(tx, {job.name: job}, rows, last_chance=True)
    tx.bulk("UPDATE duly_schedules SET removed = 1 WHERE id {in} ({ids})", [row.id for row in rows])
    tx.announce()
    return bool(rows)
