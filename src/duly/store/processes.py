"""Processes and their leases, and taking over the runs of those that died."""

import json
import os
import secrets
import socket
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from duly.outcomes import Ending, Failure, Outcome
from duly.store.backends.transaction import Lock, Topic, Transaction, to_json
from duly.store.declared import Declared, Jobs
from duly.store.lifecycle import live, notes
from duly.store.lifecycle.decide import Result, group_suspects
from duly.store.lifecycle.recording import Recorded, record
from duly.store.lifecycle.rows import RunRow, read_runs
from duly.store.lifecycle.states import CLAIMED
from duly.values import Value, replace

RENEWALS_PER_LEASE = 3


@dataclass(frozen=True)
class Member:
    """One life of one app in one process. Its id is random: containers share host names and pids."""

    concurrency: int
    queues: tuple[str, ...] | None
    lease: float
    id: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}")


class Renewal(Value, frozen=True):
    now: float
    has_joined: bool  # for the first time, or again after the others had given it up for lost
    live: frozenset[str]
    some_have_lapsed: bool
    next_note: float | None  # when the gatekeeper next has something to do


class TakenOver(NamedTuple):
    recorded: Recorded
    some_are_left: bool  # some runs are locked, or are of jobs that this process does not declare


def renew(tx: Transaction, member: Member, *, idle_for: float, leaving: bool) -> Renewal:
    """`idle_for` is the time since the process last claimed a run."""
    values = {"id": member.id, "lease": member.lease, "idle_for": idle_for, "leaving": leaving}
    renewed = tx.run(
        """UPDATE duly_processes SET seen = :now, expires = :now + :lease, last_claim = :now - :idle_for,
               leaving = :leaving, times_found_lapsed = 0 WHERE id = :id AND lost_at IS NULL RETURNING id""",
        **values,
    )
    if not renewed:
        host, pid, _ = member.id.rsplit(":", 2)
        tx.run(
            """INSERT INTO duly_processes (id, app, host, pid, concurrency, queues, started, seen, expires,
                                           last_claim, leaving)
               VALUES (:id, :app, :host, :pid, :concurrency, :queues, :now, :now, :now + :lease,
                       :now, :leaving)
               ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, expires = excluded.expires,
                   leaving = excluded.leaving, times_found_lapsed = 0, lost_at = NULL""",
            host=host,
            pid=int(pid),
            concurrency=member.concurrency,
            queues=member.queues and to_json(member.queues),
            **values,
        )
    others = tx.run("SELECT id, expires FROM duly_processes WHERE app = :app AND lost_at IS NULL")
    alive = frozenset(process for process, expires in others if expires > tx.now)
    return Renewal(tx.now, not renewed, alive, len(alive) < len(others), notes.next_due(tx))


def _mark_lost(tx: Transaction, lease: float, *, has_watched_a_lease: bool) -> None:
    """After an outage every lease looks lapsed, so a process gets a full lease in which to show up.

    One observer may watch for that long. Or several short-lived ones may, as in a crash loop: each time that
    one finds the lease lapsed counts for the time between two renewals.
    """
    for process, times, found_at in tx.lock(
        """SELECT id, times_found_lapsed, found_lapsed_at FROM duly_processes
           WHERE app = :app AND lost_at IS NULL AND expires <= :now""",
        Lock.SKIP,
    ):
        counts = not times or abs(tx.now - found_at) >= 0.99 * lease / RENEWALS_PER_LEASE
        if has_watched_a_lease or (counts and times >= RENEWALS_PER_LEASE):
            tx.run("UPDATE duly_processes SET lost_at = :now WHERE id = :id", id=process)
        elif counts:
            tx.run(
                """UPDATE duly_processes
                   SET times_found_lapsed = times_found_lapsed + 1, found_lapsed_at = :now
                   WHERE id = :id""",
                id=process,
            )


def take_over(tx: Transaction, member: Member, jobs: Jobs, *, has_watched_a_lease: bool) -> TakenOver:
    """End the attempts that lost processes were making."""
    _mark_lost(tx, member.lease, has_watched_a_lease=has_watched_a_lease)
    orphans = tx.run(
        """SELECT run_id, token, job FROM duly_claims WHERE app = :app
           AND process NOT IN (SELECT id FROM duly_processes WHERE app = :app AND lost_at IS NULL)"""
    )
    tokens = {run_id: token for run_id, token, job in orphans if job in jobs}
    together: defaultdict[tuple[str | None, str], list[RunRow]] = defaultdict(list)
    for run in read_runs(tx, tokens).values():
        if run.state in CLAIMED and run.token == tokens[run.id]:
            together[run.process, run.job].append(run)
    leaving = (
        {p for (p,) in tx.run("SELECT id FROM duly_processes WHERE app = :app AND leaving")}
        if together
        else ()
    )
    results = [
        result
        for (process, job), runs in together.items()
        for result in _results_of_lost(runs, jobs[job], tx.now, was_leaving=process in leaving)
    ]
    recorded = record(tx, _with_last_words(tx, results))
    return TakenOver(recorded._replace(refused=(), already_written=()), len(recorded.written) < len(orphans))


def _with_last_words(tx: Transaction, results: list[Result]) -> list[Result]:
    """What a handler wrote before its process died may say why."""
    written = live.read(tx, [result.run.id for result in results])
    for index, result in enumerate(results):
        if last := written.get((result.run.id, result.run.token)):
            output = last.output and json.loads(last.output)
            results[index] = replace(
                result, outcome=replace(result.outcome, output=output, progress=last.progress)
            )
    return results


def _results_of_lost(runs: list[RunRow], job: Declared, now: float, *, was_leaving: bool) -> Iterator[Result]:
    for run, group in group_suspects(runs, job.options):
        seconds = max((run.finished or now) - (run.started or now), 0.0)
        if was_leaving and job.options.if_interrupted == "rerun":
            yield Result(run, job.options, Outcome(Ending.HANDED_BACK, seconds), is_takeover=True)
        else:
            failure = Failure(
                f"process {run.process} stopped renewing its lease: it died, froze or was cut off"
            )
            yield Result(run, job.options, Outcome(Ending.LOST, seconds, failure), group, is_takeover=True)


def claims_of(tx: Transaction, process: str) -> list[RunRow]:
    found = tx.run("SELECT run_id FROM duly_claims WHERE process = :process", process=process)
    runs = read_runs(tx, [run_id for (run_id,) in found]).values()
    return [run for run in runs if run.state in CLAIMED and run.process == process]


def leave(tx: Transaction, process: str) -> None:
    tx.run("DELETE FROM duly_declarations WHERE process = :process", process=process)
    tx.run("DELETE FROM duly_processes WHERE id = :process", process=process)
    tx.notify(Topic.SCHEDULES)
