"""Finding what is stuck, and saying why."""

import json
from collections import defaultdict

from duly.policy import instant
from duly.store.claims import LANES
from duly.store.database import Tx
from duly.store.rows import CLAIMED
from duly.store.runs import Jobs

# A cursor may be ahead by this much without anyone needing to know: small steps of the clock are routine.
AHEAD = 5
UNDECLARED = "no live process declares it; start one"
HELD = "its next tick is held by an earlier run, which is running, or waiting for a slot or a retry"
DROPPING = "its ticks are being dropped, because an earlier run has not finished"
PAUSED_JOBS = "SELECT j.name FROM duly_schedules j WHERE j.app = :app AND j.stored = 0 AND j.paused = 1"
# Of a schedule `s`.
DROPS_TICKS = """busy > 0
AND (SELECT r.state FROM duly_runs r WHERE r.schedule_id = s.id ORDER BY r.id DESC LIMIT 1) = 'missed' """
# The stored schedules that are broken or held up by a run of their own, found without reading the others.
# `|| ''` keeps SQLite from reading them all in the order of their names, to merge the two halves.
STUCK = f"""
SELECT name || '' AS name, job FROM duly_schedules
WHERE app = :app AND (waiting = 1 OR removed = 1 OR broken IS NOT NULL) AND removed + 0 = 0 AND paused = 0
AND stored + 0 = 1 AND (broken IS NOT NULL OR (busy > 0 AND wake IS NULL AND spec <> 'disabled'))
UNION
SELECT name || '', job FROM duly_schedules s
WHERE id {{in}} ({{array}}(SELECT schedule_id FROM duly_runs WHERE {CLAIMED}))
AND removed + 0 = 0 AND paused = 0 AND stored + 0 = 1 AND {DROPS_TICKS}"""


def in_the_future(cursor: float) -> str:
    return (
        f"its cursor is in the future ({instant(cursor):%Y-%m-%d %H:%M:%S} UTC), because the database's "
        "clock went back; it waits until then, unless you resume it with reset"
    )


def stalled_jobs(tx: Tx, jobs: Jobs, *, any_queue: bool = True) -> dict[str, str]:
    """The jobs that nobody declares, or whose queue nobody serves, with the reason.

    `any_queue` counts the queues that their runs were sent to, as well as their own.
    """
    servers: defaultdict[str, list[list[str] | None]] = defaultdict(list)
    for job, concurrency, queues in tx(
        """SELECT d.job, p.concurrency, p.queues
           FROM duly_processes p JOIN duly_declared d ON d.process = p.id
           WHERE p.app = :app AND p.expires > :now""",
        now=tx.now,
    ):
        servers[job].append((queues and json.loads(queues)) if concurrency else [])
    wanted: list[tuple[str, str | None]] = [
        (name, jobs[name].options.queue if name in jobs else None)
        for (name,) in tx("SELECT name FROM duly_schedules WHERE app = :app AND stored = 0 AND paused = 0")
    ]
    for (lane,) in tx(f"{LANES} SELECT lane FROM lanes WHERE lane IS NOT NULL") if any_queue else ():
        # What nobody takes ends up at the head of its lane.
        heads = tx(
            """SELECT DISTINCT job FROM (SELECT job FROM duly_runs WHERE app = :app AND state = 'queued'
               AND lane = :lane ORDER BY priority DESC, due LIMIT 1000) heads""",
            lane=lane,
        )
        wanted += [(job, lane.partition("/")[0]) for (job,) in heads]
    stalled = {}
    for job, queue in wanted:
        if job not in servers:
            stalled[job] = UNDECLARED + (
                "" if job in jobs else ", or `forget` the job if it has left the code"
            )
        elif queue and not any(queues is None or queue in queues for queues in servers[job]):
            stalled[job] = f"no live process that declares it serves its queue, `{queue}`"
    return stalled


def future_cursors(tx: Tx) -> dict[str, str]:
    """By job. This reads every schedule, so it is for start-up and after the clock has gone back."""
    rows = tx(
        """SELECT job, MAX(cursor_at) FROM duly_schedules
           WHERE app = :app AND cursor_at > :limit AND cursor_at < 1e11 AND removed = 0 GROUP BY job""",
        limit=tx.now + AHEAD,
    )
    return {job: in_the_future(cursor) for job, cursor in rows}


def stuck_counts(tx: Tx) -> dict[str, int]:
    """By job, how many of its stored schedules are stuck."""
    return dict(
        tx(f"SELECT job, COUNT(*) FROM ({STUCK}) stuck WHERE job NOT IN ({PAUSED_JOBS}) GROUP BY job")
    )
