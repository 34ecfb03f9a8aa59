"""Processes, their leases, and taking over from those that died."""

import os
import secrets
import socket
from dataclasses import dataclass, field
from typing import NamedTuple

from duly.store.claims import DECLARED
from duly.store.database import Tx, to_json
from duly.store.results import Recorded, Result, record
from duly.store.rows import CLAIMED, RUN_COLUMNS, RunRow
from duly.store.runs import Jobs
from duly.store.schedules import create_jobs, elect, spec_of
from duly.store.ticks import Ticked

_ORPHAN = f"""{CLAIMED}
AND (SELECT 1 FROM duly_processes p WHERE p.id = r.process) IS NULL
AND {DECLARED}"""


@dataclass(frozen=True)
class Member:
    """One life of one app in one process. Its id is random: containers share host names and pids."""

    concurrency: int
    queues: tuple[str, ...] | None
    id: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}")


class Renewal(NamedTuple):
    held: list[RunRow]  # the runs that the database says this process has claimed
    live: frozenset[str]
    remains: bool  # a dead process, or a run of one, is there to be dealt with


def join(tx: Tx, member: Member, jobs: Jobs) -> Ticked:
    """Add this process, or replace what it declares."""
    tx.take_lock(f"duly definitions {tx.database.app}")
    host, pid, _ = member.id.rsplit(":", 2)
    tx(
        """INSERT INTO duly_processes (id, app, host, pid, concurrency, queues, started, seen, expires)
           VALUES (:id, :app, :host, :pid, :concurrency, :queues, :now, :now, :expires)
           ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, expires = excluded.expires""",
        id=member.id,
        host=host,
        pid=int(pid),
        concurrency=member.concurrency,
        queues=member.queues and to_json(member.queues),
        now=tx.now,
        expires=tx.now + tx.database.lease,
    )
    tx("DELETE FROM duly_declared WHERE process = :id", id=member.id)
    tx.bulk(
        "INSERT INTO duly_declared SELECT :id, r.* FROM {rows: job text, spec text} r",
        [(job.name, spec_of(job)) for job in jobs.values()],
        id=member.id,
    )
    create_jobs(tx, jobs.values())
    # A calendar is not stored, so a new one may have opened a day before the tick that is awaited.
    tx.bulk(
        """UPDATE duly_schedules SET wake = :now FROM {rows: name text} r
           WHERE app = :app AND duly_schedules.name {equals: r.name}""",
        [(job.name,) for job in jobs.values() if job.schedule and job.schedule.open_on],
        now=tx.now,
    )
    return elect(tx, jobs)


def renew(tx: Tx, member: Member) -> Renewal | None:
    """None if the lease had lapsed and another process removed this one."""
    if not tx(
        "UPDATE duly_processes SET seen = {now}, expires = {now} + :lease WHERE id = :id RETURNING id",
        id=member.id,
        lease=float(tx.database.lease),
    ):
        return None
    held = tx(f"SELECT {RUN_COLUMNS} FROM duly_runs WHERE {CLAIMED} AND process = :id", id=member.id)
    processes = tx("SELECT id, expires FROM duly_processes WHERE app = :app")
    live = frozenset(process for process, expires in processes if expires > tx.now)
    orphans = tx(f"SELECT 1 FROM duly_runs r WHERE {_ORPHAN} LIMIT 1", process=member.id)
    return Renewal([RunRow(*row) for row in held], live, bool(orphans) or len(live) < len(processes))


def take_over(tx: Tx, member: Member, jobs: Jobs) -> Recorded:
    """Remove the processes whose leases have lapsed, and end the attempts that they were making."""
    # Deleting the row settles the race with a late renewal: one of the two waits for the other.
    dead = tx(
        """DELETE FROM duly_processes WHERE id {in} ({array}(
               SELECT id FROM duly_processes WHERE app = :app AND expires <= :now {skip_locked}))
           RETURNING id""",
        now=tx.now,
    )
    for (process,) in dead:
        tx("DELETE FROM duly_declared WHERE process = :id", id=process)
    results = []
    for *row, stopping in tx(
        f"SELECT {RUN_COLUMNS}, stopping FROM duly_runs r WHERE {_ORPHAN}", process=member.id
    ):
        run = RunRow(*row)
        if job := jobs.get(run.job):
            rerun = stopping and job.options.if_interrupted == "rerun"
            error = f"process {run.process} stopped renewing its lease: it died, froze or was cut off"
            seconds = max(0.0, tx.now - (run.started or tx.now))
            results.append(
                Result(run, job, "returned") if rerun else Result(run, job, "lost", seconds, error)
            )
    return record(tx, results, takeover=True)


def withdraw(tx: Tx, member: Member, jobs: Jobs) -> Ticked:
    """Stop declaring anything, and note that the runs still held were cut short by a clean stop."""
    tx.take_lock(f"duly definitions {tx.database.app}")
    tx("DELETE FROM duly_declared WHERE process = :id", id=member.id)
    tx(
        f"""UPDATE duly_runs SET stopping = 1 WHERE id {{in}} ({{array}}(
                SELECT id FROM duly_runs WHERE {CLAIMED} AND process = :id {{skip_locked}}))""",
        id=member.id,
    )
    tx.announce()
    return elect(tx, jobs)


def leave(tx: Tx, member: Member) -> None:
    tx("DELETE FROM duly_processes WHERE id = :id", id=member.id)
