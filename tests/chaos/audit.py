"""Checks the promises against what the handlers themselves reported."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

from duly import DatabaseError
from tests.chaos.worker import CHILDREN, SLOTS
from tests.support.databases import sql


@dataclass
class Call:
    pid: int
    name: str
    since: float
    at: float
    key: str
    detail: int | None
    began: float
    ended: float | None = None  # None if its process was killed
    returned: bool = False


def calls_from(reports):
    calls, unfinished = [], {}
    for event, when, pid, name, since, at, key, detail, identity in reports:
        if event == "start":
            unfinished[pid, identity] = call = Call(pid, name, since, at, key, detail, when)
            calls.append(call)
        else:
            call = unfinished.pop((pid, identity))
            call.ended, call.returned = when, event == "return"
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
        if call.since < call.at and call.name != "invoice":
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
        for earlier, later in pairwise(
            sorted(awake, key=lambda call: call.began) if name != "invoice_all" else []
        ):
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
        f"""SELECT name, state FROM duly_runs
            WHERE tick_at <= {last} AND state <> 'succeeded' AND job <> 'poison'""",
    ):
        yield f"unfinished: a run of {name} is {state}"


def most_at_once(calls):
    events = sorted([(call.began, 1) for call in calls] + [(call.ended, -1) for call in calls])
    return max(accumulate(change for _, change in events), default=0)


def audit_pipeline(url, calls, first, last, freezes, last_version):
    """Limits, children, waiters and debounced calls."""
    awake = [call for call in calls if call.ended and not any(freeze.covers(call) for freeze in freezes)]
    invoices = [call for call in awake if call.name == "invoice"]
    if (most := most_at_once(invoices)) > SLOTS:
        yield f"over the limit: {most} invoices at once"
    for customer in range(CHILDREN):
        if most_at_once([call for call in invoices if call.detail == customer]) > 1:
            yield f"over the limit: two invoices at once for customer {customer}"
    families = (
        f"SELECT tick_at, COUNT(*) FROM duly_runs WHERE job = 'invoice' AND tick_at <= {last} GROUP BY 1"
    )
    if wrong := [at for at, count in sql(url, families) if count != CHILDREN]:
        yield f"children lost or doubled: at {wrong[:5]}"

    done = defaultdict(dict)  # by tick and customer, when it first succeeded
    for call in sorted(calls, key=lambda call: call.began):
        if call.name == "invoice" and call.returned:
            done[call.at].setdefault(call.detail, call.ended)
    summaries = [call for call in calls if call.name == "summary"]
    for call in summaries:
        if sum(ended <= call.began for ended in done[call.at].values()) < CHILDREN:
            yield f"too early: {call.key} started before its invoices were done"
    if stranded := set(range(first, last + 1)) - {call.at for call in summaries}:
        yield f"stranded: summary never ran for {len(stranded)} ticks, from {min(stranded)}"

    versions = [call.detail for call in sorted(awake, key=lambda call: call.began) if call.name == "reindex"]
    if versions != sorted(versions) or most_at_once([call for call in awake if call.name == "reindex"]) > 1:
        yield f"overtaken: the debounced versions ran as {versions}"
    if not any(call.name == "reindex" and call.returned and call.detail == last_version for call in calls):
        yield "lost: the last debounced call was not served"
