"""Why a run or a schedule waits, in the words that the log, the command line and the console all use."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from duly.options import Limit
from duly.periods import Blocked
from duly.store.lifecycle.rows import NO_GROUP, RunRow, time_of
from duly.store.lifecycle.states import CLAIMED, READY, WAITING, State
from duly.values import Value

UNDECLARED = "no live process declares it; start one"
BLOCKED: dict[Blocked | None, str] = {
    "waiting": "its next tick is held by an earlier run, which is running, or waiting for a slot or a retry",
    "dropping": "its ticks are being dropped, because an earlier run has not finished",
}
LOCKED = (
    "it cannot end or be taken over, because an open transaction has locked it; that is usually one "
    "that called tick.complete() or enqueued a child, and has neither committed nor rolled back"
)


class Server(Value, frozen=True):
    """A live process."""

    id: str
    concurrency: int
    queues: Sequence[str] | None
    last_claim: float
    limit: int | None = None  # the most slots that it gives to the job in question

    def serves(self, queue: str) -> bool:
        return self.concurrency > 0 and (self.queues is None or queue in self.queues)


class Claim(Value, frozen=True):
    run_id: int
    job: str
    process: str
    started: float
    state: State


class Awaited(Value, frozen=True):
    """One of the runs that another comes after."""

    run_id: int
    failed_id: int | None  # that run, or one that it waits for


class Cluster(NamedTuple):
    """What the processes are doing."""

    now: float
    lease: float
    live: frozenset[str]
    servers: Mapping[str, Sequence[Server]]  # by the job that they declare
    claims: Mapping[int, Claim]  # by run
    locked: frozenset[int]  # the runs whose claims an open transaction holds
    full_limits: Mapping[str, str]  # by job, why a limit with no `by` lets none of its runs start


def clock(time: float) -> str:
    return f"{time_of(time):%Y-%m-%d %H:%M:%S} UTC"


def in_the_future(cursor: float) -> str:
    return (
        f"its cursor is in the future ({clock(cursor)}), because the database's clock went back; "
        "it waits until then, unless you resume it with reset"
    )


def not_due(due: float, attempts: int) -> str:
    return f"{'its next attempt' if attempts else 'it'} is not due until {clock(due)}"


def why_behind_gate(run: RunRow, awaited: Awaited | None) -> str:
    if run.state == State.WAITING_PARENT:
        return f"it waits for its parent, run {run.parent_id}, to succeed"
    if run.state == State.WAITING_DEBOUNCE:
        return "it waits for an earlier run with the same `debounce` key to end"
    if run.state == State.WAITING_RUNS:
        return (
            awaiting(awaited) if awaited else "the runs that it comes after are done, so it is about to start"
        )
    if run.state == State.WAITING_TURN:
        return "it waits for its turn, behind another run of its schedule"
    if run.state == State.WAITING_LIMIT:
        limit, _, value = (run.bucket or "").partition("/")
        return f"it waits for room under the limit `{limit}`, for {value}"
    return run.reason or "it waits for the jobs that it comes after"


def awaiting(awaited: Awaited) -> str:
    if awaited.failed_id is None:
        return f"it waits for run {awaited.run_id} to succeed, with any children"
    failed = awaited.failed_id
    which = "" if failed == awaited.run_id else f", for which run {awaited.run_id} waits,"
    return f"it is blocked, because run {failed}{which} has failed; to mend that: `duly retry APP {failed}`"


def limit_is_full(limit: Limit, *, slots: bool) -> str:
    if slots:
        return f"it waits for the limit `{limit.name}`, all of whose slots ({limit.slots}) are taken"
    return f"it waits for the limit `{limit.name}`, which lets runs start at {limit.rate}"


def why_waiting(run: RunRow, cluster: Cluster, awaited: Awaited | None = None) -> str | None:
    """None for a run that is under way or has ended."""
    if run.state in CLAIMED:
        if run.id in cluster.locked:
            return LOCKED
        if run.process in cluster.live or run.state == State.COMPLETED:
            return None
        then = "it waits to be taken over" if run.job in cluster.servers else UNDECLARED
        return f"process {run.process} has stopped renewing its lease; {then}"
    if run.state not in WAITING:
        return None
    if run.due > cluster.now and run.state in (*READY, State.WAITING_DEBOUNCE):
        return not_due(run.due, run.attempt)
    if run.state == State.WAITING_TURN:
        return why_unserved(run.job, run.queue, cluster) or why_behind_gate(run, awaited)
    if run.state != State.QUEUED:
        return "; ".join(
            filter(None, [why_behind_gate(run, awaited), why_unserved(run.job, run.queue, cluster)])
        )
    slot = "it waits for a free slot"
    if run.suspect_group != NO_GROUP:
        slot += ", apart from the other runs that were under way when its process died"
    return (
        why_unserved(run.job, run.queue, cluster)
        or cluster.full_limits.get(run.job)
        or why_no_slot(run.job, run.queue, run.due, cluster)
        or slot
    )


def why_unserved(job: str, queue: str | None, cluster: Cluster) -> str | None:
    if job not in cluster.servers:
        return UNDECLARED
    if queue is not None and not any(server.serves(queue) for server in cluster.servers[job]):
        return f"no live process that declares it serves its queue, `{queue}`"
    return None


def why_no_slot(job: str, queue: str, due: float, cluster: Cluster) -> str | None:
    """For a run that has been due for a whole lease, in which nothing that is in its way has moved."""
    servers = [server for server in cluster.servers.get(job, ()) if server.serves(queue)]
    # A process tells of its claims only when it renews its lease.
    long_ago = cluster.now - cluster.lease * 4 / 3
    if not servers or due > long_ago or job in cluster.full_limits:
        return None
    ids = {server.id for server in servers}
    holders = [claim for claim in cluster.claims.values() if claim.process in ids]
    own = [claim.started for claim in holders if claim.job == job]
    if len(own) >= sum(server.limit or math.inf for server in servers) and max(own) < long_ago:
        return f"its `limit` is reached, and none of its own runs has ended since {clock(max(own))}"
    since = max(server.last_claim for server in servers)
    if since > long_ago:
        return None
    # To the minute, so that the reason stays the same from one look to the next.
    stalled = f"no run has started since {clock(since)[:16]} UTC"
    if len(holders) >= sum(server.concurrency for server in servers):
        names = ", ".join(f"`{name}`" for name in sorted({claim.job for claim in holders})[:5])
        return f"{stalled}, because every slot is taken by runs of {names} that have not ended"
    if own:
        return f"{stalled}; its own runs have not ended"
    return (
        f"{stalled} although a slot is free; an open transaction holds its run, or an event loop is blocked"
    )
