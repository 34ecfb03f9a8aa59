"""The processes, what they are doing, and which jobs that leaves blocked."""

import json
from collections import Counter, defaultdict
from itertools import starmap

from duly.periods import instant
from duly.records import ProcessInfo
from duly.store.backends.transaction import Transaction, batches
from duly.store.declared import Jobs
from duly.store.lifecycle import reasons
from duly.store.lifecycle.reasons import Claim, Cluster, Server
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
    return Cluster(tx.now, lease, frozenset(live), dict(servers), claims, locked)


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
    for run_id in cluster.locked:
        found[cluster.claims[run_id].job] = f"run {run_id} is stuck: {reasons.LOCKED}"
    return {job: reason for job, reason in found.items() if reason}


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
