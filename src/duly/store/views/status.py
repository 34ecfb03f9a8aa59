"""What a monitor needs to know of each job."""

from duly.records import JobStatus
from duly.store.backends.transaction import Transaction
from duly.store.declared import Jobs
from duly.store.lifecycle import reasons
from duly.store.views.cluster import blocked_jobs, read_cluster, unserved
from duly.store.views.schedules import BLOCKED_BY_ITSELF, job_rows, why_blocked
from duly.values import Value

_LAST_SUCCESS = """SELECT CAST(:run_id AS bigint), finished FROM duly_runs
                   WHERE {} AND state = 'succeeded' ORDER BY id DESC LIMIT 1"""


class _Trouble(Value, frozen=True):
    """The newest of a job's or a stored schedule's runs that failed or were missed."""

    job: str
    schedule_id: int | None
    run_id: int
    finished: float


def job_status(tx: Transaction, jobs: Jobs, lease: float) -> list[JobStatus]:
    cluster, rows = read_cluster(tx, lease), job_rows(tx, jobs)
    blocked, overdue, troubles = blocked_jobs(tx, jobs, cluster), _overdue(tx, lease), _last_troubles(tx)
    stored: dict[str, str] = dict(
        tx.run(
            f"SELECT job, MIN(name) FROM duly_schedules WHERE app = :app AND {BLOCKED_BY_ITSELF} GROUP BY job"
        )
    )
    found = []
    for name, row in sorted(rows.items()):
        why_unserved = unserved(name, jobs, cluster)
        reason = blocked.get(name) or why_blocked(row, tx.now)
        if not row.paused:
            reason = reason or why_unserved or overdue.get(name)
            if not reason and name in stored:
                reason = f"its stored schedule `{stored[name]}` is blocked; `list --blocked` says why"
        found.append(JobStatus(name, row.paused, why_unserved, reason, troubles.get(name)))
    return found


def _overdue(tx: Transaction, lease: float) -> dict[str, str]:
    """A thread renews the lease, so a process whose event loop is stuck still looks alive."""
    found = tx.run(
        """SELECT job, MIN(wake) FROM duly_schedules WHERE app = :app AND wake < :now - :lease
           AND EXISTS (SELECT 1 FROM duly_processes
                       WHERE app = :app AND expires > :now AND started < :now - :lease)
           GROUP BY job""",
        lease=lease,
    )
    return {job: f"no process has fired its ticks since {reasons.clock(wake)}" for job, wake in found}


def _last_troubles(tx: Transaction) -> dict[str, int]:
    """By job, a run that failed or was missed, and that no success has followed."""
    troubles = [
        _Trouble(*row)
        for row in tx.run(
            """SELECT job, CASE WHEN name <> job THEN schedule_id END, MAX(id), MAX(finished) FROM duly_runs
               WHERE app = :app AND indexed_state IN ('failed', 'missed') GROUP BY 1, 2 ORDER BY 3"""
        )
    ]
    of_jobs = [trouble for trouble in troubles if trouble.schedule_id is None]
    of_stored = [trouble for trouble in troubles if trouble.schedule_id is not None]
    successes: dict[int, float] = dict(
        tx.select_each(_LAST_SUCCESS.format("app = :app AND job = :job"), of_jobs)
        + tx.select_each(_LAST_SUCCESS.format("schedule_id = :schedule_id"), of_stored)
    )
    # No success can follow on a schedule that has been removed.
    select = "SELECT id FROM duly_schedules WHERE id = :schedule_id AND removed LIMIT 1"
    removed = {row_id for (row_id,) in tx.select_each(select, of_stored)}
    return {
        trouble.job: trouble.run_id
        for trouble in troubles
        if successes.get(trouble.run_id, 0) < trouble.finished and trouble.schedule_id not in removed
    }
