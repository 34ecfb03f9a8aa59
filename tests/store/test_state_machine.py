"""The store's transitions in random order, with what must be true after each."""

from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import count, pairwise
from random import Random

import pytest
from duly.runtime.handler import Handler
from duly.runtime.step import Appetite, take_step
from duly.store.results import Result, complete
from duly.store.rows import RUN_COLUMNS, RunRow
from duly.store.url import open_database

from duly import ConfigError, LeaseLost, Retry, Schedule
from duly.store import actions, processes, runs, schedules
from duly.store.processes import Member

START = 1_800_000_000.0
LEASE = 30
CLAIMED = ("running", "completed", "cancelling")
NEXT_STATES = {
    "held": {"queued", "delayed", "running", "cancelled"},
    "delayed": {"queued", "running", "cancelled"},
    "queued": {"running", "cancelled"},
    "running": {"queued", "delayed", "completed", "cancelling", "succeeded", "failed", "missed"},
    "completed": {"succeeded"},
    "cancelling": {"cancelled"},
    "failed": {"held", "queued", "cancelled"},
    "cancelled": {"held", "queued"},
    "succeeded": set(),
    "missed": set(),
}
OPTIONS = {
    "wait": {},
    "every": {"missed": "all"},
    "skip": {"overlap": "skip"},
    "allow": {"overlap": "allow", "missed": "all"},
    "prompt": {"max_delay": 12, "jitter": 5, "missed": "all"},
}


def release(seconds):
    schedule = Schedule(f"@every {seconds}s")
    return {
        name: Handler("job", print, schedule, {"name": name, "retry": Retry(attempts=3), **options})
        for name, options in OPTIONS.items()
    }


class Machine:
    def __init__(self, url, seed):
        self.random, self.now = Random(seed), START
        self.database = open_database(url, f"app{seed}", lease=LEASE, clock=lambda: self.now)
        self.releases = [release(10), release(15)]
        self.members = {}  # to the jobs that each declares
        self.claims = []  # including those that have lapsed
        self.completions = Counter()
        self.tokens = count(1)
        self.rows = {}

    def do(self, transition, **arguments):
        with suppress(ConfigError):
            return self.database.transact(partial(transition, **arguments))

    def step(self, member, results=(), ticking=False, free=0):
        jobs = self.members.get(member)
        appetite = Appetite(member, jobs, next(self.tokens), free, {}) if free else None
        arguments = {"process": member.id, "results": list(results), "appetite": appetite}
        step = self.do(take_step, to_tick=jobs if ticking else None, local_now=lambda: self.now, **arguments)
        self.claims += [(member, row) for row in step.claimed]
        return step

    def someone(self):
        if not self.members:
            self.join()
        return self.random.choice(list(self.members))

    def join(self):
        member = Member(4, None)
        self.members[member] = jobs = self.random.choice(self.releases)
        self.do(processes.join, member=member, jobs=jobs)

    def die(self):
        del self.members[self.someone()]

    def pass_time(self):
        self.now += self.random.choice([1, 3, 10, 40])
        for member in self.members:
            self.do(processes.renew, member=member)

    def tick(self):
        for member in self.members:
            self.step(member, ticking=True)

    def claim(self):
        self.step(self.someone(), free=self.random.randint(1, 5))

    def is_current(self, row):
        stored = self.rows[row.id]
        return stored.token == row.token and stored.state in CLAIMED

    def finish(self, outcomes=("succeeded",) * 4 + ("failed", "failed", "returned", "unstarted")):
        if not self.claims:
            return
        member, row = claim = self.random.choice(self.claims)
        if self.random.random() < 0.9:  # Otherwise it is sent again, as after a lost reply.
            self.claims.remove(claim)
        late = row.start_by is not None and row.started > row.start_by
        outcome = "missed" if late else self.random.choice(outcomes)
        result = Result(
            row, self.releases[0][row.job], outcome, error="oops" if outcome == "failed" else None
        )
        self.step(member, [result])
        assert self.is_current(row) or self.read() == self.rows, "a lapsed claim changed something"

    def complete(self):
        for _, row in self.random.sample(self.claims, min(1, len(self.claims))):
            with suppress(LeaseLost):
                self.do(complete, run_id=row.id, token=row.token)
                assert self.is_current(row)
                self.completions[row.id] += self.rows[row.id].state != "completed"

    def take_over(self):
        member = self.someone()
        self.do(processes.take_over, member=member, jobs=self.members[member])
        self.do(schedules.elect, jobs=self.members[member])

    def operate(self):
        name, job = self.random.choice(list(self.releases[0].items()))
        self.someone()
        named = {"name": name, "job": job}
        choices = [
            (actions.trigger, named),
            (actions.backfill, named | {"start": self.now - 25, "end": self.now, "dry_run": False}),
            (actions.pause, named),
            *[(actions.resume, named | {"reset": False})] * 3,
            (runs.enqueue, {"request": runs.Request(name, "default", 0, unique="u"), "arguments": [None]}),
        ]
        for run_id in self.random.sample(list(self.rows), min(3, len(self.rows))):
            choices += [(actions.retry, {"run_id": run_id}), (actions.cancel, {"run_id": run_id})]
        transition, arguments = self.random.choice(choices)
        self.do(transition, **arguments)

    def select(self, sql):
        return self.database.transact(lambda tx: tx(sql), "read")

    def read(self):
        found = self.select(f"SELECT {RUN_COLUMNS} FROM duly_runs WHERE app = :app ORDER BY id")
        return {row.id: row for row in (RunRow(*columns) for columns in found)}

    def check(self):
        before, self.rows = self.rows, self.read()
        rows = self.rows.values()
        for run_id, old in before.items():
            assert self.rows[run_id].state in {old.state, *NEXT_STATES[old.state]}
        assert all(row.attempt - row.forgiven <= 3 for row in rows)
        assert all(row.started >= row.due for row in rows if row.state == "running")
        assert max(self.completions.values(), default=0) <= 1
        unique = Counter(row.job for row in rows if row.origin == "enqueue" and row.finished is None)
        assert max(unique.values(), default=0) <= 1
        for name, busy in self.select("SELECT name, busy FROM duly_schedules WHERE app = :app"):
            mine = [row for row in rows if row.name == name]
            with_turn = [
                row.turn for row in mine if row.turn and row.state in ("delayed", "queued", *CLAIMED)
            ]
            assert with_turn == ([busy] if busy else [])
            ticks = [row for row in mine if row.origin == "tick" and row.state != "missed"]
            assert all(row.since < row.tick_at <= self.now for row in ticks)
            for earlier, later in pairwise(ticks):
                assert earlier.tick_at == later.since

    def drain(self):
        """With no more faults, nothing is left unfinished."""
        for name, job in self.releases[0].items():
            self.someone()
            self.do(actions.pause, name=name, job=job)
        while any(row.finished is None or row.state == "completed" for row in self.rows.values()):
            before = self.rows
            self.now += 100
            for action in (self.pass_time, self.take_over, self.tick, self.claim):
                action()
                self.check()
            while self.claims:
                self.finish(["succeeded"])
                self.check()
            assert self.rows != before, "stalled"


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_transitions_keeps_the_promises(url, seed):
    machine = Machine(url, seed)
    weights = {"join": 1, "die": 1, "pass_time": 3, "tick": 5, "claim": 6, "finish": 14}
    weights |= {"complete": 2, "take_over": 2, "operate": 4}
    with closing(machine.database):
        for name in machine.random.choices(list(weights), list(weights.values()), k=400):
            getattr(machine, name)()
            machine.check()
        machine.drain()
    assert {"succeeded", "missed"} <= {row.state for row in machine.rows.values()}
