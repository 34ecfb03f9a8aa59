"""The processes, what they are doing, and which jobs that leaves blocked."""

import json
from collections import Counter, defaultdict
from itertools import starmap

from duly.periods import instant
from duly.records import ProcessInfo
from duly.store.backends.transaction import Transaction, batches
from duly.store.conditions import read_conditions
from duly.store.declared import Jobs
from duly.store.lifecycle import reasons
from duly.store.lifecycle.gates.limits import Usage
from duly.store.lifecycle.reasons import Awaited, Claim, Cluster, Server
from duly.store.schedules.rows import Name
from duly.values import replace

# A cursor may be ahead by this much without anyone needing to know: small steps of the clock are routine.
AHEAD = 5


def read_claims(tx: Transaction) -> dict[int, Claim]:
    rows = tx.run("SELECT run_id, job, process, started, state FROM duly_claims WHERE app = :app")
    return {claim.run_id: claim for claim in starmap(Claim, rows)}


def read_cluster(tx: Transaction, lease: float) -> Cluster:
    live = {
        process: Server(process, concurrency, queues and json.loads(queues), last_claim)
        for process, concurrency, queues, last_claim in tx.run(
            """SELECT id, concurrency, queues, last_claim FROM duly_processes
               WHERE app = :app AND expires > :now"""
        )
    }
    servers = defaultdict(list)
    for process, server in live.items():
        for job, limit in tx.run(
            "SELECT job, most_slots FROM duly_declarations WHERE process = :id", id=process
        ):
            servers[job].append(server if limit is None else replace(server, limit=limit))
    claims, select = read_claims(tx), "SELECT id FROM duly_runs WHERE id IN :ids AND claim_is_locked"
    locked = frozenset(run_id for ids in batches(claims) for (run_id,) in tx.run(select, ids=ids))
    return Cluster(tx.now, lease, frozenset(live), dict(servers), claims, locked, _full_limits(tx))


def _full_limits(tx: Transaction) -> dict[str, str]:
    conditions = read_conditions(tx)
    shared = {job: [x for x in its.limits if not x.by] for job, its in conditions.jobs.items()}
    usage = Usage(tx, conditions, {limit for limits in shared.values() for limit in limits})
    return {
        job: reasons.limit_is_full(limit, slots=usage.free_slots(limit.name) <= 0)
        for job, limits in shared.items()
        for limit in limits
        if not usage.room(limit.name)
    }


def unserved(job: str, jobs: Jobs, cluster: Cluster) -> str | None:
    """Why nobody would run the job on its own queue. That blocks its stored schedules too."""
    if job in jobs:
        return reasons.why_unserved(job, jobs[job].options.queue, cluster)
    reason = reasons.why_unserved(job, None, cluster)
    return reason and f"{reason}, or `forget` the job if it has left the code"


def blocked_jobs(tx: Transaction, jobs: Jobs, cluster: Cluster) -> dict[str, str]:
    """With the reason for each."""
    active = [
        name
        for (name,) in tx.run(
            "SELECT name FROM duly_schedules WHERE app = :app AND NOT stored AND paused_at IS NULL"
        )
    ]
    found = {name: unserved(name, jobs, cluster) for name in active}
    running = Counter(claim.job for claim in cluster.claims.values())
    for head in tx.lane_heads():
        if head.due <= cluster.now and not found.get(head.job):
            reason = unserved(head.job, jobs, cluster) if head.job not in cluster.servers else None
            reason = reason or reasons.why_unserved(head.job, head.queue, cluster)
            # A queue of long runs, with no ticks to keep up with, is busy rather than blocked.
            is_busy = head.job in running and head.job in jobs and jobs[head.job].schedule is None
            found[head.job] = reason or (
                None if is_busy else reasons.why_no_slot(head.job, head.queue, head.due, cluster)
            )
    found |= {job: reason for job, reason in _blocked_waiters(tx).items() if not found.get(job)}
    for run_id in cluster.locked:
        found[cluster.claims[run_id].job] = f"run {run_id} is stuck: {reasons.LOCKED}"
    return {job: reason for job, reason in found.items() if reason}


def _blocked_waiters(tx: Transaction) -> dict[str, str]:
    """By job, one run that waits for something that will not happen by itself."""
    found = {}
    for run_id, failed_id, job in tx.run(
        """SELECT run_id, problem_id, (
               SELECT job FROM duly_runs WHERE id = run_id AND app = :app AND state = 'waiting_runs')
           FROM (SELECT run_id, MIN(problem_id) AS problem_id FROM duly_waits
                 WHERE problem_id IS NOT NULL GROUP BY run_id ORDER BY run_id DESC LIMIT 1000) found"""
    ):
        if job:
            found[job] = f"run {run_id}: {reasons.awaiting(Awaited(failed_id, failed_id))}"
    for job, run_id, reason in tx.select_each(
        """SELECT job, id, reason FROM duly_runs WHERE app = :app AND job = :name
           AND indexed_state = 'waiting_gap' ORDER BY id LIMIT 1""",
        [Name(job) for job, its in read_conditions(tx).jobs.items() if its.after],
    ):
        found[job] = f"run {run_id}: {reason}"
    return found


def jobs_in_the_future(tx: Transaction) -> dict[str, str]:
    """This reads every schedule, so it is for start-up and after the clock has gone back."""
    rows = tx.run(
        f"""SELECT job, MAX(cursor_at) FROM duly_schedules
            WHERE app = :app AND cursor_at > :now + {AHEAD} AND cursor_at < 1e11 AND NOT removed
            GROUP BY job"""
    )
    return {job: reasons.in_the_future(cursor) for job, cursor in rows}


def processes(tx: Transaction) -> list[ProcessInfo]:
    """A lost process is listed for as long as it holds runs."""
    running = Counter(claim.process for claim in read_claims(tx).values())
    return [
        ProcessInfo(
            id=process,
            host=host,
            pid=pid,
            started_at=instant(started),
            seen_at=instant(seen),
            alive=expires > tx.now,
            concurrency=concurrency,
            queues=queues and tuple(json.loads(queues)),
            # Any more than its slots have ended, but are not yet recorded.
            running=min(running[process], concurrency),
        )
        for process, host, pid, started, seen, expires, concurrency, queues, lost_at in tx.run(
            """SELECT id, host, pid, started, seen, expires, concurrency, queues, lost_at FROM duly_processes
               WHERE app = :app ORDER BY started"""
        )
        if lost_at is None or running[process]
    ]
