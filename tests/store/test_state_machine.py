"""The store's transactions in random order, with what must be true after each."""

import os
from collections import Counter, defaultdict
from contextlib import closing
from itertools import combinations

import pytest

from duly.outcomes import Ending
from duly.periods import without
from duly.store import pruning
from duly.store.lifecycle.states import CLAIMED, NEXT, State
from duly.store.schedules import actions
from tests.store.machine import ATTEMPTS, STORED, Machine

WORKERS = {"join": 1, "die": 1, "pass_time": 4, "tick": 7, "claim": 9, "finish": 30, "complete": 3}
WORKERS |= {"take_over": 2, "prune": 1}
USERS = {"trigger": 0.5, "pause": 1, "resume": 3, "backfill": 1.5, "store": 1, "unstore": 0.3, "enqueue": 1}
USERS |= {"retry": 1, "cancel": 1}
UNFINISHED = {State.WAITING_TURN, State.QUEUED, *CLAIMED}


def check_runs(machine, before):
    rows = machine.rows.values()
    for old in before.values():
        if new := machine.rows.get(old.id):
            assert new.state in {old.state, *NEXT[old.state]}
        else:
            assert old.state in (State.SUCCEEDED, State.CANCELLED, State.MISSED), "it must not be pruned"
    assert all(row.attempt - row.attempts_before_retry <= ATTEMPTS for row in rows)
    assert all(row.started >= row.due for row in rows if row.state == State.RUNNING)
    assert max(machine.completions.values(), default=0) <= 1
    queued = sorted(run_id for (run_id,) in machine.select("SELECT run_id FROM duly_queue"))
    assert queued == [row.id for row in rows if row.state == State.QUEUED]
    twins = Counter(r.job for r in rows if r.origin == "enqueue" and r.state in (State.QUEUED, State.RUNNING))
    assert max(twins.values(), default=0) <= 1
    in_turn = Counter(r.name for r in rows if r.takes_turn and r.state in (State.QUEUED, *CLAIMED))
    assert max(in_turn.values(), default=0) <= 1


def covering_runs(machine):
    by_name = defaultdict(list)
    for row in machine.history.values():
        if row.origin == "backfill" or (row.origin == "tick" and row.state != State.MISSED):
            by_name[row.name].append(row)
    return by_name


def check_time_is_not_covered_twice(machine):
    """Only a backfill may repeat time, and only time that already had a run."""
    for name, rows in covering_runs(machine).items():
        dropped = [
            r for r in machine.history.values() if r.name == name and r.state == "missed" and r.started
        ]
        for earlier, later in combinations(rows, 2):
            shared = max(earlier.since, later.since), min(earlier.tick_at, later.tick_at)
            if earlier.origin == "backfill":
                twice = without(shared, [(r.since, r.tick_at) for r in dropped if r.id < earlier.id])
            else:
                twice = without(shared, [])
            # After `unschedule` it starts afresh, and its first period reaches back to the tick before.
            is_afresh = any(later.since < time <= later.tick_at for time in machine.removals.get(name, ()))
            assert not twice or later.origin == "backfill" or is_afresh, (earlier, later)


def check_no_time_is_left_out(machine):
    for name, rows in covering_runs(machine).items():
        if ticks := [row for row in rows if row.origin == "tick"]:
            whole = min(row.since for row in ticks), max(row.tick_at for row in ticks)
            holes = without(whole, [(row.since, row.tick_at) for row in rows])
            assert not holes or machine.removals.get(name), name


def act(machine, action):
    action()
    before, machine.rows = machine.rows, machine.read()
    machine.history |= machine.rows
    check_runs(machine, before)


def settle(machine):
    """With no more faults, every run ends."""
    machine.someone()
    for name in [*machine.jobs, *STORED]:
        job = machine.jobs[name.partition("/")[0]]
        machine.do(actions.resume, name=name, job=job, reset=False, skip=False)
    machine.members = dict([machine.members.popitem()])
    machine.now += 119 - machine.now % 30  # Every tick's jitter is over by then.
    quiet_rounds = 0
    while quiet_rounds < 3:
        before = machine.rows
        machine.renew(machine.someone())
        for action in (machine.take_over, machine.tick, machine.claim):
            act(machine, action)
        while machine.claims:
            act(machine, lambda: machine.finish([Ending.SUCCEEDED]))
        quiet_rounds = quiet_rounds + 1 if machine.rows == before else 0
    assert [row for row in machine.rows.values() if row.state in UNFINISHED and row.due <= machine.now] == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 3))))
def test_any_order_of_transactions_keeps_the_promises(url, seed, monkeypatch):
    monkeypatch.setattr(pruning, "NEWEST_KEPT", 2)
    machine, weights = Machine(url, seed), WORKERS | USERS
    with closing(machine.database):
        for name in machine.random.choices(list(weights), list(weights.values()), k=600):
            act(machine, getattr(machine, name))
        settle(machine)
    check_time_is_not_covered_twice(machine)
    check_no_time_is_left_out(machine)
    assert {"succeeded", "missed"} <= {row.state for row in machine.history.values()}
    assert len(machine.rows) < len(machine.history)
