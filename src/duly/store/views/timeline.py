"""Picking the runs to draw on a timeline, at a cost that does not grow with the history."""

import math
from itertools import pairwise

from duly.records import Mark
from duly.store.backends.transaction import Transaction
from duly.store.lifecycle.rows import time_of
from duly.store.lifecycle.states import public
from duly.store.views.cluster import read_claims
from duly.store.views.runs import runs_of
from duly.values import Value

_MOST_FAULTS_MARKED = 1000
_COLUMNS = "id, name, job, state, CASE WHEN origin = 'tick' THEN tick_at ELSE created END"


class _Id(Value, frozen=True):
    id: int


class _Slot(Value, frozen=True):
    name: str
    low: int
    high: int


def _first_ids(tx: Transaction, times: list[float]) -> list[int]:
    """The first id given out at or after each time. Ids rise with time, so bisecting them needs no index."""
    [(lowest, highest)] = tx.run("SELECT (SELECT MIN(id) FROM duly_runs), (SELECT MAX(id) FROM duly_runs)")
    bounds = [(lowest or 0, highest + 1 if highest else 0)] * len(times)
    while middles := {(low + high) // 2 for low, high in bounds if low < high}:
        select = "SELECT :id, created FROM duly_runs WHERE id >= :id ORDER BY id LIMIT 1"
        created: dict[int, float] = dict(tx.select_each(select, [*map(_Id, middles)]))
        for index, (low, high) in enumerate(bounds):
            if low < high:
                middle = (low + high) // 2
                earlier = created.get(middle, math.inf) < times[index]
                bounds[index] = (middle + 1, high) if earlier else (low, middle)
    return [low for low, _ in bounds]


def marks(tx: Transaction, names: list[str], edges: list[float]) -> dict[str, list[Mark]]:
    """For each schedule, the last run made between each pair of edges, and those that need attention."""
    ids = _first_ids(tx, edges)
    slots = [(low, high) for low, high in pairwise(ids) if low < high]
    rows = []
    for owner in {runs_of(name) for name in names}:
        rows += tx.select_each(
            f"""SELECT {_COLUMNS} FROM duly_runs WHERE {owner} AND id >= :low AND id < :high
                ORDER BY id DESC LIMIT 1""",
            [_Slot(name, *slot) for name in names if runs_of(name) == owner for slot in slots],
        )
    for state in ("missed", "failed"):
        rows += tx.run(
            f"""SELECT {_COLUMNS} FROM duly_runs WHERE app = :app AND indexed_state = :state
                AND id >= :low AND id < :high ORDER BY id DESC LIMIT {_MOST_FAULTS_MARKED}""",
            state=state,
            low=ids[0],
            high=ids[-1],
        )
    claims = read_claims(tx)
    rows += tx.run(f"SELECT {_COLUMNS} FROM duly_runs WHERE id IN :ids", ids=[*claims][:_MOST_FAULTS_MARKED])
    found: dict[str, list[Mark]] = {name: [] for name in names}
    for run_id, name, job, state, at in sorted(set(rows)):
        for lane in found.keys() & {name, job}:
            found[lane].append(
                Mark(time_of(at), public(claims[run_id].state if run_id in claims else state), run_id)
            )
    return found
