"""Reading runs and processes."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from typing import Any

from duly.policy import instant
from duly.records import RECENT, Mark, ProcessInfo, Run, State
from duly.store.database import Tx
from duly.store.rows import CLAIMED, DAMAGE, PUBLIC_STATES, RUN_COLUMNS, RunRow, in_state, to_run

LARGEST_ID = 2**63 - 1
# The runs `r` of the schedule called `n.name`: first for a job, then for a stored schedule.
_RUNS_OF = (
    "r.app = :app AND r.job = n.name",
    "r.schedule_id = (SELECT s.id FROM duly_schedules s WHERE s.app = :app AND s.name = n.name)",
)
_MOST_FAULTS_MARKED = 1000


def runs_by_id(tx: Tx, ids: list[int]) -> dict[int, Run]:
    rows = tx.bulk(f"SELECT {RUN_COLUMNS} FROM duly_runs WHERE id {{in}} ({{ids}}) AND app || '' = :app", ids)
    return {run.id: run for run in (to_run(RunRow(*row)) for row in rows)}


def _newest(stored_state: str, name: str | None) -> str:
    """A filter and order that lead to the smallest index. `|| ''` keeps a column from choosing one."""
    of_state = f"state || '' = '{stored_state}'" if stored_state else "true"
    if name and "/" in name:
        schedule = "(SELECT id FROM duly_schedules WHERE app = :app AND name = :name)"
        return f"schedule_id = {schedule} AND {of_state} AND id < :before ORDER BY id DESC"
    if stored_state in ("", "succeeded"):
        owner = "app = :app AND job = :name" if name else "app || '' = :app"
        return f"{owner} AND {of_state} AND id < :before ORDER BY id DESC"
    of_job = "job || '' = :name" if name else "true"
    if stored_state == "queued":
        return f"app = :app AND state = 'queued' AND {of_job} AND id + 0 < :before ORDER BY id + 0 DESC"
    return f"{in_state(stored_state)} AND {of_job} AND id < :before ORDER BY id DESC"


def runs(tx: Tx, name: str | None, state: State | None, limit: int, before: int | None) -> list[Run]:
    stored_states = [stored for stored, public in PUBLIC_STATES.items() if public == state]
    ids = [
        run_id
        for stored_state in stored_states or [""]
        for (run_id,) in tx(
            f"SELECT id FROM duly_runs WHERE {_newest(stored_state, name)} LIMIT :limit",
            name=name,
            limit=limit,
            before=LARGEST_ID if before is None else before,
        )
    ]
    found = runs_by_id(tx, sorted(ids, reverse=True)[:limit])
    return sorted((run for run in found.values() if state in (None, run.state)), key=lambda run: -run.id)


def recent(tx: Tx, names: list[str]) -> dict[str, list[tuple[int, State]]]:
    """The id and state of each schedule's latest runs, newest first."""
    found = {}
    for stored, runs_of in enumerate(_RUNS_OF):
        for name, joined in tx.bulk(
            f"""SELECT n.name, (SELECT {{joined}}(id || ' ' || state, ',') FROM (
                    SELECT r.id, r.state FROM duly_runs r WHERE {runs_of} ORDER BY r.id DESC LIMIT {RECENT}
                ) newest) FROM {{rows: name text}} n""",
            [(name,) for name in names if ("/" in name) == stored],
        ):
            if joined:
                pairs = (pair.partition(" ") for pair in joined.split(","))
                found[name] = sorted(
                    ((int(run_id), _public(state)) for run_id, _, state in pairs), reverse=True
                )
    return found


def _public(stored_state: str) -> State:
    return PUBLIC_STATES.get(stored_state, "failed")


def _first_ids(tx: Tx, times: list[float]) -> list[int]:
    """The first id given out at or after each time. Ids rise with time, so bisecting them needs no index."""
    [(lowest, highest)] = tx("SELECT (SELECT MIN(id) FROM duly_runs), (SELECT MAX(id) FROM duly_runs)")
    bounds = [(lowest or 0, highest + 1 if highest else 0)] * len(times)
    while middles := {(low + high) // 2 for low, high in bounds if low < high}:
        created: dict[int, float] = dict(
            tx.bulk(
                """SELECT n.id, (SELECT r.created FROM duly_runs r WHERE r.id >= n.id ORDER BY r.id LIMIT 1)
                   FROM {rows: id bigint} n""",
                [(middle,) for middle in middles],
            )
        )
        for index, (low, high) in enumerate(bounds):
            if low < high:
                middle = (low + high) // 2
                earlier = (created[middle] or math.inf) < times[index]
                bounds[index] = (middle + 1, high) if earlier else (low, middle)
    return [low for low, _ in bounds]


def marks(tx: Tx, names: list[str], edges: list[float]) -> dict[str, list[Mark]]:
    """For each schedule, the last run made between each pair of edges, and those that need attention."""
    ids = _first_ids(tx, edges)
    slots = [(low, high) for low, high in pairwise(ids) if low < high]
    columns = "id, name, job, state, CASE WHEN origin = 'tick' THEN tick_at ELSE created END"
    rows = []
    for stored, runs_of in enumerate(_RUNS_OF):
        rows += tx.bulk(
            f"""SELECT {columns} FROM duly_runs WHERE id {{in}} ({{array}}(
                    SELECT (SELECT r.id FROM duly_runs r WHERE {runs_of} AND r.id >= n.low AND r.id < n.high
                            ORDER BY r.id DESC LIMIT 1)
                    FROM {{rows: name text, low bigint, high bigint}} n))""",
            [(name, *slot) for name in names if ("/" in name) == stored for slot in slots],
        )
    for state in ("running", "missed", "failed"):
        rows += tx(
            f"""SELECT {columns} FROM duly_runs WHERE {in_state(state)}
                AND id >= :low AND id < :high ORDER BY id DESC LIMIT {_MOST_FAULTS_MARKED}""",
            low=ids[0],
            high=ids[-1],
        )
    found: dict[str, list[Mark]] = {name: [] for name in names}
    for run_id, name, job, state, at in sorted(set(rows)):
        for lane in found.keys() & {name, job}:
            with suppress(*DAMAGE):
                found[lane].append(Mark(instant(at), _public(state), run_id))
    return found


def processes(tx: Tx) -> list[ProcessInfo]:
    running: dict[str, int] = dict(
        tx(f"SELECT process, COUNT(*) FROM duly_runs WHERE {CLAIMED} GROUP BY process")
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
            # Any more than its slots have ended, but are not yet recorded.
            running=min(running.get(process, 0), concurrency),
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
    for state in ("running", "failed"):
        for job, count in tx(f"SELECT job || '', COUNT(*) FROM duly_runs WHERE {in_state(state)} GROUP BY 1"):
            found[job][state] = count
    for job, success in tx(
        """SELECT name, (SELECT finished FROM duly_runs r WHERE r.app = :app AND r.job = s.name
                         AND r.state || '' = 'succeeded' ORDER BY r.id DESC LIMIT 1)
           FROM duly_schedules s WHERE app = :app AND stored = 0"""
    ):
        found[job]["last_success_at"] = success and instant(success)
    return found
