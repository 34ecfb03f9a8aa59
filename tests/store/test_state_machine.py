"""The store's transactions in random order, with what must be true after each."""

import os
from collections import Counter, defaultdict
from contextlib import closing
from itertools import combinations

import pytest

from duly.outcomes import Ending
from duly.periods import without
from duly.store import pruning
from duly.store.lifecycle import requests
from duly.store.lifecycle.rows import read_kwargs
from duly.store.lifecycle.states import CLAIMED, NEXT, WAITING, State
from duly.store.schedules import actions
from tests.store.machine import ATTEMPTS, KEYED, OPTIONS, SHARED, STORED, Machine

USUAL_SEEDS = 3
WORKERS = {"join": 1, "die": 1, "pass_time": 4, "tick": 7, "claim": 9, "finish": 30, "complete": 3}
WORKERS |= {"take_over": 2, "prune": 1, "open_gates": 8, "enqueue_children": 3}
USERS = {"trigger": 0.5, "pause": 1, "resume": 3, "backfill": 1.5, "store": 1, "unstore": 0.3, "enqueue": 1}
USERS |= {"retry": 1, "cancel": 1, "enqueue_keyed": 1, "enqueue_waiter": 1, "debounce": 1.5}
UNFINISHED = WAITING | CLAIMED
WITH_TURN = {State.QUEUED, State.WAITING_JOBS, State.WAITING_LIMIT, *CLAIMED}


def check_runs(machine, before):
    rows = machine.rows.values()
    for old in before.values():
        if new := machine.rows.get(old.id):
            assert new.state in {old.state, *NEXT[old.state]} or {old.state, new.state} <= WAITING
        elif not (old.debounce_key or old.parent_id):
            assert old.state in (State.SUCCEEDED, State.CANCELLED, State.MISSED), "it must not be pruned"
    assert all(row.attempt - row.attempts_before_retry <= ATTEMPTS for row in rows)
    assert all(row.started >= row.due for row in rows if row.state == State.RUNNING)
    assert max(machine.completions.values(), default=0) <= 1
    queued = sorted(run_id for (run_id,) in machine.select("SELECT run_id FROM duly_queue"))
    assert queued == [row.id for row in rows if row.state == State.QUEUED]
    twins = Counter(
        r.job
        for r in rows
        if r.origin == "enqueue" and not r.kwargs and r.state in (State.QUEUED, State.RUNNING)
    )
    assert max(twins.values(), default=0) <= 1
    in_turn = Counter(r.name for r in rows if r.takes_turn and r.state in WITH_TURN)
    assert max(in_turn.values(), default=0) <= 1


def is_done(machine, run_id):
    children = [child for child, (parent, _) in machine.children.items() if parent == run_id]
    kept = [child for child in children if machine.children[child][1] == machine.history[run_id].token]
    return machine.history[run_id].state == State.SUCCEEDED and all(is_done(machine, child) for child in kept)


def serving(machine, run_id):
    return machine.merged.get(run_id, run_id)


def check_starts(machine, before):
    claimed = [row for row in machine.rows.values() if row.state in CLAIMED]
    assert sum(row.job in ("keyed", "follower") for row in claimed) <= SHARED.slots
    keys = Counter(read_kwargs(row.kwargs).get("key", 0) for row in claimed if row.job == "keyed")
    assert max(keys.values(), default=0) <= KEYED.slots
    assert sum(bool(row.debounce_key) for row in claimed) <= 1
    for row in claimed:
        if before[row.id].state in CLAIMED:
            continue
        if row.id in machine.children:
            parent, token = machine.children[row.id]
            assert machine.history[parent].state in (State.SUCCEEDED, State.COMPLETED)
            assert machine.history[parent].token == token
        if row.debounce_key:
            assert read_kwargs(row.kwargs)["call"] >= machine.last_call_started
            machine.last_call_started = read_kwargs(row.kwargs)["call"]
        if row.id not in machine.retried:
            assert all(
                is_done(machine, serving(machine, awaited)) for awaited in machine.awaited.get(row.id, ())
            )
            if row.job == "follower" and row.covers_ticks:
                check_is_covered(machine, row)


def check_is_covered(machine, waiter):
    for job in OPTIONS["follower"]["after"]:
        runs = covering_runs(machine)[job]
        done = [(run.since, run.tick_at) for run in runs if is_done(machine, run.id)]
        for run in runs:
            if run.origin == "tick" and waiter.since < run.tick_at <= waiter.tick_at:
                assert not without((run.tick_at - 1, run.tick_at), done), (waiter, run)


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
    machine.merged |= dict(machine.select("SELECT id, run_id FROM duly_merged"))
    check_runs(machine, before)
    check_starts(machine, before)


def settle(machine):
    """With no more faults, and every failed run retried, every run ends or is blocked by a gap."""
    machine.someone()
    machine.members = dict([machine.members.popitem()])
    machine.now += 100
    for name in [*machine.jobs, *STORED]:
        machine.do(
            actions.resume, name=name, job=machine.jobs[name.partition("/")[0]], reset=False, skip=False
        )
    end, quiet_rounds = machine.now, 0

    def left():
        blocked = [row.id for row in machine.rows.values() if row.state == State.WAITING_GAP]
        waits = machine.select("SELECT run_id, awaited_id FROM duly_waits")
        for run_id in blocked:
            blocked += [waiter for waiter, awaited in waits if awaited == run_id]
        old = [row for row in machine.rows.values() if row.created <= end and row.id not in blocked]
        return [row for row in old if row.state in UNFINISHED and row.tick_at <= end]

    while left() or not quiet_rounds:
        before = left()
        machine.now += 1
        machine.renew(machine.someone())
        for row in machine.rows.values():
            if row.state == State.FAILED:
                machine.do(requests.retry, run_id=row.id)
                machine.do(requests.cancel, run_id=row.id if row.debounce_key else 0)
        for action in (machine.take_over, machine.tick, machine.open_gates, machine.claim, machine.claim):
            act(machine, action)
        while machine.claims:
            act(machine, lambda: machine.finish([Ending.SUCCEEDED]))
        quiet_rounds = quiet_rounds + 1 if left() == before else 0
        assert quiet_rounds < 120, left()
    last_call = machine.history[serving(machine, machine.calls[-1])]
    assert read_kwargs(last_call.kwargs)["call"] == len(machine.calls)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", USUAL_SEEDS))))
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
    if seed < USUAL_SEEDS:
        check_that_it_tried_everything(machine)


def check_that_it_tried_everything(machine):
    succeeded = {row.id for row in machine.history.values() if row.state == State.SUCCEEDED}
    assert all(succeeded.intersection(ids) for ids in (machine.children, machine.awaited, machine.calls))
    assert any(row.job == "follower" and row.covers_ticks for row in map(machine.history.get, succeeded))
