"""Checks the promises against what the handlers themselves reported."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from duly import DatabaseError
from tests.support.databases import sql


@dataclass
class Call:
    pid: int
    name: str
    since: float
    at: float
    key: str
    began: float
    ended: float | None = None  # None if its process was killed


def calls_from(reports):
    calls, unfinished = [], {}
    for event, when, pid, name, since, at, key, identity in reports:
        if event == "start":
            unfinished[pid, identity] = call = Call(pid, name, since, at, key, when)
            calls.append(call)
        else:
            unfinished.pop((pid, identity)).ended = when
    return calls


class Liveness:
    """Every unfinished run is under way in a live process, or says why it waits."""

    PATIENCE = 45  # seconds: no fault lasts as long

    def __init__(self, app):
        self._app = app
        self._since = {}  # by run and attempt
        self.problems = set()

    def look(self):
        try:
            runs = [*self._app.runs(state="running", limit=1000), *self._app.runs(state="queued", limit=1000)]
        except DatabaseError:
            return
        now = time.monotonic()
        self._since = {(run.id, run.attempt): self._since.get((run.id, run.attempt), now) for run in runs}
        for run in runs:
            if run.state == "queued" and not run.waiting_for:
                self.problems.add(f"silent: run {run.id} of {run.name} waits, and gives no reason")
            if (
                run.state == "running"
                and not run.waiting_for
                and now - self._since[run.id, run.attempt] > self.PATIENCE
            ):
                self.problems.add(f"silent: run {run.id} of {run.name} does not end, and gives no reason")


def audit(url, calls, every_second, first, last, freezes):
    """Gives the broken promises. Each of `every_second` had a tick in each second from `first` to `last`."""
    by_name = defaultdict(list)
    for call in calls:
        if call.since < call.at:
            by_name[call.name].append(call)
    for name in every_second:
        if lost := set(range(first, last + 1)) - {call.at for call in by_name[name]}:
            yield f"lost: {name} never ran for {len(lost)} ticks, from {min(lost)}"
    for name, made in by_name.items():
        spans = sorted({(call.at, call.since) for call in made})
        if any(since != at for (at, _), (_, since) in pairwise(spans)):
            yield f"untiled: {name}"
        # A frozen process cannot be stopped from finishing its call when it wakes.
        awake = [call for call in made if not any(freeze.covers(call) for freeze in freezes)]
        for earlier, later in pairwise(sorted(awake, key=lambda call: call.began)):
            if earlier.ended is not None and later.began < earlier.ended:
                yield f"overlap: {earlier.key} and {later.key}"
    twice = "SELECT name, tick_at FROM duly_runs WHERE origin = 'tick' GROUP BY 1, 2 HAVING COUNT(*) > 1"
    for name, at in sql(url, twice):
        yield f"enqueued twice: {name} at {at}"
    rows = Counter(key for (key,) in sql(url, "SELECT key FROM ledger"))
    for key in {call.key for call in calls if call.name.startswith("ledger") and call.at <= last}:
        if rows[key] != 1:
            yield f"not exactly once: {key} has {rows[key]} rows"
    for name, state in sql(
        url,
        url,
        f"""SELECT name, state FROM duly_runs
            WHERE tick_at <= {last} AND state <> 'succeeded' AND job <> 'poison'""",
    ):
        yield f"unfinished: a run of {name} is {state}"
