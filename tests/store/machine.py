"""Drives the store as workers and operators would, one random transaction at a time."""

import json
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random

from duly import ConfigError, LeaseLost, Limit, NotFound, Retry, Schedule, policy
from duly.outcomes import Ending, Failure, Outcome
from duly.runtime.calling.handler import Handler
from duly.runtime.jobs.sharing import Capacity, Survey
from duly.store import processes, pruning
from duly.store.backends.database import Mode, Settings
from duly.store.backends.urls import open_database, read_url
from duly.store.conditions import JobConditions, read_conditions
from duly.store.lifecycle import notes, requests, writer
from duly.store.lifecycle.decide import Result
from duly.store.lifecycle.gates import keeper, limits
from duly.store.lifecycle.recording import record
from duly.store.lifecycle.rows import join_buckets, read_runs
from duly.store.lifecycle.states import CLAIMED
from duly.store.lifecycle.writer import Parent, Payload, Request
from duly.store.processes import Member
from duly.store.schedules import actions, defining, electing
from duly.store.schedules.ticking import tick_due

START = 1_800_000_000.0
LEASE = 30
ATTEMPTS = 3
SHARED = Limit("shared", slots=3)
KEYED = Limit("keyed", slots=1, rate="1/2s", by="key")
OPTIONS = {
    "wait": {},
    "every": {"missed": "all"},
    "skip": {"overlap": "skip"},
    "allow": {"overlap": "allow", "missed": "all"},
    "prompt": {"max_delay": 12, "jitter": 5, "missed": "all"},
    "follower": {"after": ["every", "skip"], "limit": SHARED},
    "keyed": {"limit": [KEYED, SHARED]},
}
STORED = ["wait/a", "every/a", "skip/a"]
ENDINGS = [Ending.SUCCEEDED] * 4 + [Ending.FAILED] * 2 + [Ending.HANDED_BACK, Ending.NOT_STARTED]


def release(seconds):
    given = {name: {"name": name, "retry": Retry(ATTEMPTS), **options} for name, options in OPTIONS.items()}
    schedule = Schedule(f"@every {seconds}s")
    return {name: Handler("test", "job", lambda key=0, call=0: None, schedule, given[name]) for name in given}


class Machine:
    def __init__(self, url, seed):
        self.random, self.now = Random(seed), START
        self.database = open_database(read_url(url, "url"), Settings("test", LEASE, clock=lambda: self.now))
        self.releases = [release(10), release(15)]
        self.jobs = self.releases[0]
        self.members = {}  # to the jobs that each declares
        self.claims = []  # including those that have been taken over
        self.completions = Counter()
        self.tokens = count(1)
        self.rows = {}  # the runs as last read
        self.history = {}  # the same, with those that have been pruned
        self.awaited = {}  # by run, the ids that it was enqueued `after`
        self.children = {}  # to the claim that enqueued each
        self.calls = []  # the ids of the debounced calls
        self.merged = {}
        self.last_call_started = 0
        self.retried = set()
        self.removals = {name: [] for name in STORED}  # when each was unscheduled

    def do(self, work, **arguments):
        with suppress(ConfigError, NotFound):
            return self.database.transact(partial(work, **arguments))

    def select(self, sql):
        return self.database.transact(lambda tx: tx.run(sql), Mode.READ)

    def read(self):
        ids = [run_id for (run_id,) in self.select("SELECT id FROM duly_runs ORDER BY id")]
        return dict(sorted(self.database.transact(partial(read_runs, ids=ids), Mode.READ).items()))

    # What workers do.

    def someone(self):
        if not self.members:
            self.join()
        return self.random.choice(list(self.members))

    def join(self):
        member = Member(4, None, LEASE)
        self.members[member] = self.random.choice(self.releases)
        self.renew(member)

    def renew(self, member):
        if self.do(processes.renew, member=member, idle_for=0, leaving=False).has_joined:
            self.do(electing.declare, process=member.id, jobs=self.members[member])
            self.do(electing.elect, jobs=self.members[member])

    def die(self):
        del self.members[self.someone()]

    def pass_time(self):
        self.now += self.random.choice([1, 3, 10, 40])
        for member in self.members:
            self.renew(member)

    def tick(self):
        for member, jobs in self.members.items():
            self.do(tick_due, jobs=jobs, process=member.id)

    def claim(self):
        def work(tx):
            takes = Survey(tx.lane_heads(), tx.now, {}, bool).share(Capacity(free, {}, {}, 0))
            return limits.claim(tx, read_conditions(tx), takes, member.id, next(self.tokens)).runs

        member, free = self.someone(), self.random.randint(1, 8)
        self.claims += self.do(work)

    def open_gates(self):
        self.do(keeper.open_gates, jobs=self.members[self.someone()])

    def is_current(self, run):
        stored = self.rows.get(run.id)
        return stored is not None and stored.token == run.token and stored.state in CLAIMED

    def finish(self, endings=ENDINGS):
        if not self.claims:
            return
        run = self.random.choice(self.claims)
        if self.random.random() < 0.9:  # Otherwise it is sent again, as after a lost reply.
            self.claims.remove(run)
        is_late = run.start_by is not None and run.started > run.start_by
        ending = Ending.TOO_LATE if is_late else self.random.choice(endings)
        outcome = Outcome(ending, 0, Failure("oops") if ending is Ending.FAILED else None)
        self.do(record, results=[Result(run, self.jobs[run.job].options, outcome)])
        assert self.is_current(run) or self.read() == self.rows, "a claim that was over changed something"

    def complete(self):
        for run in self.random.sample(self.claims, min(1, len(self.claims))):
            with suppress(LeaseLost):
                self.do(
                    lambda tx, run=run: (
                        writer.complete(tx, run.id, run.token),
                        notes.about_runs(tx, [run.id]),
                    )
                )
                assert self.is_current(run)
                self.completions[run.id] += self.rows[run.id].state != "completed"

    def take_over(self):
        member = self.someone()
        self.do(processes.take_over, member=member, jobs=self.members[member], has_watched_a_lease=True)
        self.do(electing.elect, jobs=self.members[member])

    def prune(self):
        self.do(pruning.prune_runs, jobs=self.jobs, keep=20, after=0)
        self.do(pruning.prune_schedules, jobs=self.jobs, after=0)

    # What programs and operators do.

    def some_schedule(self):
        self.someone()
        name = self.random.choice([*self.jobs, *STORED])
        return {"name": name, "job": self.jobs[name.partition("/")[0]]}

    def trigger(self):
        self.do(actions.trigger, **self.some_schedule())

    def pause(self):
        self.do(actions.pause, **self.some_schedule())

    def resume(self):
        self.do(actions.resume, **self.some_schedule(), reset=False, skip=self.random.random() < 0.3)

    def backfill(self):
        named = self.some_schedule()
        start = self.now - self.random.choice([15, 40, 80])
        if found := self.do(actions.spec_and_spans, **named, span=(start, start + 35)):
            periods = [p for span in found[1] for p in policy.past_periods(Schedule(found[0]), *span)]
            self.do(actions.backfill, **named, periods=periods)

    def store(self):
        name, spec = self.random.choice(STORED), self.random.choice(["@every 10s", "@every 15s"])
        entries = {name: (Schedule(spec), None)}
        self.do(defining.store, job=self.jobs[name.partition("/")[0]], entries=entries)

    def unstore(self):
        name = self.random.choice(STORED)
        if self.do(defining.unstore, job=self.jobs[name.partition("/")[0]], name=name):
            self.removals[name].append(self.now)

    def enqueue(self):
        request = Request(self.random.choice(list(self.jobs)), "default", 0, unique="u")
        self.do(requests.enqueue, request=request, payloads=[Payload(None)])

    def enqueue_keyed(self, count=1, call=0, **options):
        payloads = []
        for _ in range(count):
            kwargs = {"key": self.random.randrange(3), "call": call}
            buckets = JobConditions.declared_by(self.jobs["keyed"]).buckets(kwargs)
            payloads.append(Payload(json.dumps(kwargs), None, None, buckets[0], join_buckets(buckets)))
        request = Request("keyed", "default", 0, **options)
        return self.do(requests.enqueue, request=request, payloads=payloads) or []

    def enqueue_waiter(self, **options):
        after = tuple(self.random.sample(list(self.rows)[-12:], min(2, len(self.rows))))
        ids = self.enqueue_keyed(after=after, **options)
        self.awaited |= dict.fromkeys(ids, after)
        return ids

    def enqueue_children(self):
        for run in self.random.sample(self.claims, min(1, len(self.claims))):
            parent = Parent(run.id, run.token, run.tick_at, run.since, run.ticks, "UTC")
            enqueue = self.random.choice([partial(self.enqueue_keyed, 2), self.enqueue_waiter])
            with suppress(LeaseLost):
                self.children |= dict.fromkeys(enqueue(parent=parent), (run.id, run.token))
                assert self.is_current(run)

    def debounce(self):
        self.calls += self.enqueue_keyed(call=len(self.calls) + 1, debounce="key", delay=5)

    def some_run(self):
        return self.random.choice([run.id for run in self.rows.values() if run.state != "succeeded"] or [0])

    def retry(self):
        self.retried.add(run_id := self.some_run())
        self.do(requests.retry, run_id=run_id)

    def cancel(self):
        self.do(requests.cancel, run_id=self.some_run())
