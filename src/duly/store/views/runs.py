"""Reading runs."""

from collections.abc import Iterable

from duly import records
from duly.errors import NotFound
from duly.records import RECENT, Run
from duly.store.backends.transaction import Transaction
from duly.store.lifecycle import live
from duly.store.lifecycle.reasons import Awaited, Cluster, why_waiting
from duly.store.lifecycle.rows import RunId, follow_merges, read_runs, to_run
from duly.store.lifecycle.states import CLAIMED, PUBLIC, WAITING, State, public
from duly.store.schedules.rows import Name
from duly.store.views.cluster import read_claims, read_cluster

LARGEST_ID = 2**63 - 1
_OF_JOB = "app = :app AND job = :name"
_OF_STORED = "schedule_id = (SELECT id FROM duly_schedules WHERE app = :app AND name = :name)"


def runs_of(name: str) -> str:
    """The condition for the runs of `:name`: a job, with its stored schedules, or one stored schedule."""
    return _OF_STORED if "/" in name else _OF_JOB


def runs_by_id(
    tx: Transaction, ids: Iterable[int], lease: float, cluster: Cluster | None = None
) -> dict[int, Run]:
    rows = read_runs(tx, ids).values()
    if cluster is None and any(public(row.state) in ("queued", "running") for row in rows):
        cluster = read_cluster(tx, lease)
    awaited = _awaited(tx, [RunId(row.id) for row in rows if row.state == State.WAITING_RUNS])
    written = live.read(tx, [row.id for row in rows if row.state in CLAIMED])
    return {
        row.id: to_run(
            row, cluster and why_waiting(row, cluster, awaited.get(row.id)), written.get((row.id, row.token))
        )
        for row in rows
    }


def run_serving(tx: Transaction, run_id: int, lease: float) -> Run | None:
    """The run with that id, or the one into which that debounced call was merged."""
    return next(iter(runs_by_id(tx, follow_merges(tx, [run_id]).values(), lease).values()), None)


def ended_run(tx: Transaction, run_id: int) -> Run | None:
    """None until its last attempt has been recorded."""
    for row in read_runs(tx, follow_merges(tx, [run_id]).values()).values():
        return None if row.state in WAITING or row.state in CLAIMED else to_run(row)
    raise NotFound(f"no run has id {run_id}")


def _awaited(tx: Transaction, waiters: list[RunId]) -> dict[int, Awaited]:
    """For each, one run that it waits for: one with a problem, if there is any."""
    select = "SELECT run_id, awaited_id, problem_id FROM duly_waits WHERE run_id = :id"
    found = tx.select_each(f"{select} ORDER BY awaited_id LIMIT 1", waiters)
    found += tx.select_each(
        f"{select} AND problem_id IS NOT NULL ORDER BY problem_is_cancelled LIMIT 1", waiters
    )
    return {run_id: Awaited(*rest) for run_id, *rest in found}


def _ids_in_state(
    tx: Transaction, name: str | None, state: State | None, limit: int, before: int
) -> list[int]:
    """The newest, or all of them for a state that few runs can be in."""
    owner, of_stored = "app = :app" if name is None else runs_of(name), "/" in (name or "")
    if state in CLAIMED:
        job = name and name.partition("/")[0]
        claims = read_claims(tx).values()
        return [c.run_id for c in claims if c.state == state and job in (None, c.job) and c.run_id < before]
    if state is State.QUEUED and not of_stored:
        select = f"SELECT run_id FROM duly_queue WHERE {owner} AND run_id < :before ORDER BY run_id DESC"
    else:
        if state is None:
            in_state = "TRUE"
        elif state is State.QUEUED:
            in_state = "state = 'queued' AND id NOT IN (SELECT run_id FROM duly_claims)"
        else:
            in_state = "state = :state" if state is State.SUCCEEDED or of_stored else "indexed_state = :state"
        select = f"SELECT id FROM duly_runs WHERE {owner} AND {in_state} AND id < :before ORDER BY id DESC"
    found = tx.run(
        f"{select} LIMIT :limit", name=name, state=state and state.value, before=before, limit=limit
    )
    return [run_id for (run_id,) in found]


def newest_runs(
    tx: Transaction,
    name: str | None,
    state: records.State | None,
    limit: int,
    before: int | None,
    lease: float,
) -> list[Run]:
    ids = []
    stored_states: list[State | None] = [stored for stored, shown in PUBLIC.items() if shown == state]
    for stored in stored_states or [None]:
        found = _ids_in_state(tx, name, stored, limit, LARGEST_ID if before is None else before)
        if stored in CLAIMED and name and "/" in name:
            found = [row.id for row in read_runs(tx, found).values() if row.name == name]
        ids += found
    runs = runs_by_id(tx, sorted(ids, reverse=True)[:limit], lease).values()
    return sorted((run for run in runs if state in (None, run.state)), key=lambda run: -run.id)


def recent(tx: Transaction, names: list[str], cluster: Cluster) -> dict[str, list[tuple[int, records.State]]]:
    """The id and state of each schedule's latest runs, newest first."""
    found: dict[str, list[tuple[int, records.State]]] = {}
    for owner in (_OF_JOB, _OF_STORED):
        for name, run_id, state in tx.select_each(
            f"SELECT :name, id, state FROM duly_runs WHERE {owner} ORDER BY id DESC LIMIT {RECENT}",
            [Name(name) for name in names if runs_of(name) == owner],
        ):
            claim = cluster.claims.get(run_id)
            found.setdefault(name, []).append((run_id, public(claim.state if claim else state)))
    return found
