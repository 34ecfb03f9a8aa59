"""Each job's totals."""

from collections import Counter

from duly.records import JobStats
from duly.store.backends.transaction import Transaction
from duly.store.declared import Jobs
from duly.store.lifecycle.rows import time_of
from duly.store.lifecycle.states import public
from duly.store.schedules.rows import Name
from duly.store.views.cluster import blocked_jobs, read_cluster
from duly.store.views.schedules import BLOCKED_BY_ITSELF, job_rows, why_blocked


def stats(tx: Transaction, jobs: Jobs, lease: float) -> list[JobStats]:
    cluster, rows = read_cluster(tx, lease), job_rows(tx, jobs)
    queued = {
        job: (count, time_of(oldest))
        for job, count, oldest in tx.run(
            "SELECT job, COUNT(*), MIN(due) FROM duly_queue WHERE app = :app AND due <= :now GROUP BY job"
        )
    }
    running = Counter(claim.job for claim in cluster.claims.values() if public(claim.state) == "running")
    failed = _counts(tx, "duly_runs WHERE app = :app AND indexed_state = 'failed'")
    blocked = _counts(tx, f"duly_schedules WHERE app = :app AND {BLOCKED_BY_ITSELF}")
    blocked.update(
        {*blocked_jobs(tx, jobs, cluster), *(job for job in rows if why_blocked(rows[job], tx.now))}
    )
    names = sorted({*rows, *queued, *running, *failed})
    successes = {
        job: time_of(finished)
        for job, finished in tx.select_each(
            """SELECT job, finished FROM duly_runs WHERE app = :app AND job = :name AND state = 'succeeded'
               ORDER BY id DESC LIMIT 1""",
            [*map(Name, names)],
        )
    }
    return [
        JobStats(
            job=job,
            queued=queued[job][0] if job in queued else 0,
            oldest_due_at=queued[job][1] if job in queued else None,
            running=running[job],
            failed=failed[job],
            blocked=blocked[job],
            last_success_at=successes.get(job),
        )
        for job in names
    ]


def _counts(tx: Transaction, rows: str) -> Counter[str]:
    return Counter(dict(tx.run(f"SELECT job, COUNT(*) FROM {rows} GROUP BY job")))
