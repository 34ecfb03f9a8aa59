"""Reading runs and processes."""

import json
from collections import defaultdict
from typing import Any

from duly.policy import instant
from duly.records import ProcessInfo, Run, State
from duly.store.database import Tx
from duly.store.processes import CLAIMED
from duly.store.rows import PUBLIC_STATES, RUN_COLUMNS, RunRow, to_run

_UNCOMMON = "state <> 'succeeded' AND state <> 'queued'"


def runs_by_id(tx: Tx, ids: list[int]) -> dict[int, Run]:
    rows = tx.bulk(f"SELECT {RUN_COLUMNS} FROM duly_runs WHERE id {{in}} ({{ids}}) AND app || '' = :app", ids)
    return {run.id: run for run in (to_run(RunRow(*row)) for row in rows)}


def _newest(stored_state: str, name: str | None) -> str:
    """A filter and order that lead to the smallest index. `|| ''` keeps a column from choosing one."""
    in_state = f"state || '' = '{stored_state}'" if stored_state else "true"
    if name and "/" in name:
        schedule = "(SELECT id FROM duly_schedules WHERE app = :app AND name = :name)"
        return f"schedule_id = {schedule} AND {in_state} AND id < :before ORDER BY id DESC"
    if stored_state in ("", "succeeded"):
        owner = "app = :app AND job = :name" if name else "app || '' = :app"
        return f"{owner} AND {in_state} AND id < :before ORDER BY id DESC"
    of_job = "job || '' = :name" if name else "true"
    if stored_state == "queued":
        return f"app = :app AND state = 'queued' AND {of_job} AND id + 0 < :before ORDER BY id + 0 DESC"
    uncommon = f"state = '{stored_state}' AND {_UNCOMMON}"
    return f"app = :app AND {uncommon} AND {of_job} AND id < :before ORDER BY id DESC"


def runs(tx: Tx, name: str | None, state: State | None, limit: int, before: int | None) -> list[Run]:
    stored_states = [stored for stored, public in PUBLIC_STATES.items() if public == state]
    ids = [
        run_id
        for stored_state in stored_states or [""]
        for (run_id,) in tx(
            f"SELECT id FROM duly_runs WHERE {_newest(stored_state, name)} LIMIT :limit",
            name=name,
            limit=limit,
            before=2**63 - 1 if before is None else before,
        )
    ]
    found = runs_by_id(tx, sorted(ids, reverse=True)[:limit])
    return sorted((run for run in found.values() if state in (None, run.state)), key=lambda run: -run.id)


def processes(tx: Tx) -> list[ProcessInfo]:
    running: dict[str, int] = dict(
        tx(f"SELECT process, COUNT(*) FROM duly_runs WHERE app = :app AND {CLAIMED} GROUP BY process")
    )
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
            running=running.get(process, 0),
        )
        for process, host, pid, started, seen, expires, concurrency, queues in tx(
            """SELECT id, host, pid, started, seen, expires, concurrency, queues FROM duly_processes
               WHERE app = :app ORDER BY started"""
        )
    ]


def totals(tx: Tx) -> dict[str, dict[str, Any]]:
    """For each job, the fields of `JobStats` that runs and schedules give."""
    found: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for job, count, oldest in tx(
        "SELECT job || '', COUNT(*), MIN(due) FROM duly_runs WHERE app = :app AND state = 'queued' GROUP BY 1"
    ):
        found[job] |= {"queued": count, "oldest_due_at": instant(oldest)}
    for job, state, count in tx(
        f"""SELECT job || '', state, COUNT(*) FROM duly_runs
            WHERE app = :app AND state IN ('running', 'failed') AND {_UNCOMMON} GROUP BY 1, 2"""
    ):
        found[job][state] = count
    for job, success in tx(
        """SELECT name, (SELECT finished FROM duly_runs r WHERE r.app = :app AND r.job = s.name
                         AND r.state || '' = 'succeeded' ORDER BY r.id DESC LIMIT 1)
           FROM duly_schedules s WHERE app = :app AND stored = 0"""
    ):
        found[job]["last_success_at"] = success and instant(success)
    return found
