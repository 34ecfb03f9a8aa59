"""Choosing a job's definition when live processes declare different ones, as in a rolling deploy."""

import json
from collections import defaultdict
from typing import NamedTuple

from duly.store import conditions
from duly.store.backends.transaction import Lock, Topic, Transaction, to_json
from duly.store.declared import Jobs, spec_of
from duly.store.lifecycle.gates.keeper import elect_conditions
from duly.store.schedules.defining import Definition, create_jobs, redefine
from duly.store.schedules.rows import Name, lock_named
from duly.values import Value


class Elected(NamedTuple):
    changed: list[tuple[str, str, str]]  # name, old and new definition
    overruled: list[tuple[str, str]]  # name, and the other process's definition that is in force
    is_complete: bool  # False if another transaction had some of the rows locked


class _Declaration(Value, frozen=True):
    job: str
    spec: str
    most_slots: int | None


class _Seen(Value, frozen=True):
    id: int
    specs: str


def lock_definitions(tx: Transaction) -> None:
    tx.lock_name(f"duly definitions {tx.app}")


def declare(tx: Transaction, process: str, jobs: Jobs) -> None:
    """Replace what this process declares."""
    lock_definitions(tx)
    tx.run("DELETE FROM duly_declarations WHERE process = :process", process=process)
    tx.insert_each(
        """INSERT INTO duly_declarations (process, job, spec, most_slots)
           VALUES (:process, :job, :spec, :most_slots)""",
        [_Declaration(job.name, spec_of(job), job.options.limit) for job in jobs.values()],
        process=process,
    )
    conditions.declare(tx, process, jobs)
    create_jobs(tx, jobs.values())


def elect(tx: Transaction, jobs: Jobs) -> Elected:
    """Of the definitions that live processes declare, the one first deployed most recently wins."""
    lock_definitions(tx)
    live: defaultdict[str, set[str]] = defaultdict(set)
    for job, spec in tx.run(
        """SELECT job, spec FROM duly_declarations
           WHERE process IN (SELECT id FROM duly_processes WHERE app = :app AND expires > :now)"""
    ):
        live[job].add(spec)
    histories, winners, overruled = {}, {}, []
    for name, spec, seen_text in tx.run(
        "SELECT name, spec, seen_specs FROM duly_schedules WHERE app = :app AND NOT stored"
    ):
        if name in jobs and name in live:
            seen = _read_seen(seen_text) or [spec]
            if fresh := sorted(live[name].difference(seen)):
                seen += fresh
                histories[name] = to_json(seen)
            if (winner := max(live[name], key=seen.index)) != spec:
                winners[name] = winner
            if winner != (ours := spec_of(jobs[name])) and ours in live[name]:
                overruled.append((name, winner))

    wanted = histories.keys() | winners.keys()
    rows = lock_named(tx, wanted, Lock.SKIP)
    seen_rows = [_Seen(row.id, histories[row.name]) for row in rows if row.name in histories]
    tx.update_each("UPDATE duly_schedules SET seen_specs = :specs WHERE id = :id", seen_rows)
    changed = [row for row in rows if row.name in winners]
    redefine(
        tx, [(row, jobs[row.name], None, Definition(winners[row.name], None, tx.now)) for row in changed]
    )
    _look_again(tx, jobs)
    elect_conditions(tx)
    tx.notify(Topic.SCHEDULES)
    return Elected(
        [(row.name, row.spec, winners[row.name]) for row in changed], overruled, len(rows) == len(wanted)
    )


def _look_again(tx: Transaction, jobs: Jobs) -> None:
    """Calendars are code and are not stored, so the one now in force may have an earlier next tick."""
    idle = tx.lock_each(
        """SELECT id FROM duly_schedules WHERE app = :app AND name = :name AND COALESCE(wake > :now, TRUE)
           AND paused_at IS NULL AND blocked IS NULL AND broken IS NULL LIMIT 1""",
        [Name(name) for name, job in jobs.items() if job.schedule],
        Lock.SKIP,
    )
    tx.run(
        """UPDATE duly_schedules
           SET wake = :now, cursor_at = CASE WHEN cursor_at > :now THEN cursor_at ELSE :now END
           WHERE id IN :ids""",
        ids=[row_id for (row_id,) in idle],
    )


def _read_seen(text: str | None) -> list[str]:
    try:
        return [str(spec) for spec in json.loads(text or "[]")]
    except (ValueError, TypeError):  # The history is damaged, and starts again.
        return []
