"""Deleting old history, a page at a time so that no transaction is long."""

from duly.store.claims import DECLARED
from duly.store.database import Tx

NEWEST_KEPT = 20
PAGE = 1000


def prune_runs(tx: Tx, process: str, keep: float, after: int) -> int | None:
    """Prune the page of runs that follows id `after`. Gives where to go on, or None at the end."""
    cutoff = tx.now - keep
    [(last, oldest)] = tx(
        f"""SELECT MAX(id), MIN(created)
            FROM (SELECT id, created FROM duly_runs WHERE id > :after ORDER BY id LIMIT {PAGE}) page""",
        after=after,
    )
    if last is None or oldest > cutoff:
        return None
    # The last success stays too: alerts are set on its time.
    tx(
        f"""DELETE FROM duly_runs WHERE id {{in}} ({{array}}(
                SELECT id FROM duly_runs r
                WHERE id > :after AND id <= :last AND app || '' = :app AND finished < :cutoff
                AND state || '' IN ('succeeded', 'cancelled', 'missed') AND {DECLARED}
                AND CASE WHEN schedule_id IS NULL
                    THEN (SELECT 1 FROM duly_runs n WHERE n.app = r.app AND n.job = r.job AND n.id > r.id
                          ORDER BY n.id LIMIT 1 OFFSET {NEWEST_KEPT - 1})
                    ELSE COALESCE(
                        (SELECT 1 FROM duly_runs n WHERE n.schedule_id = r.schedule_id AND n.id > r.id
                         ORDER BY n.id LIMIT 1 OFFSET {NEWEST_KEPT - 1}),
                        (SELECT removed FROM duly_schedules s WHERE s.id = r.schedule_id))
                    END = 1
                AND (state <> 'succeeded' OR (SELECT 1 FROM duly_runs n WHERE n.app = r.app AND n.job = r.job
                     AND n.id > r.id AND n.state = 'succeeded' ORDER BY n.id LIMIT 1) = 1)
                {{skip_locked}}))""",
        after=after,
        last=last,
        cutoff=cutoff,
        process=process,
    )
    return int(last)


def prune_schedules(tx: Tx, process: str) -> None:
    """Delete the unscheduled rows that have no runs left."""
    tx(
        f"""DELETE FROM duly_schedules WHERE id {{in}} ({{array}}(
                SELECT id FROM duly_schedules r
                WHERE app = :app AND (waiting = 1 OR removed = 1 OR broken IS NOT NULL) AND removed = 1
                AND busy = 0 AND waiting = 0 AND {DECLARED}
                AND (SELECT 1 FROM duly_runs n WHERE n.schedule_id = r.id LIMIT 1) IS NULL
                {{skip_locked}}))""",
        process=process,
    )
