"""Limits. A claim is what keeps a limit from being passed, under a lock on the limit's name.

The runs of a limit with no `by` wait in the queue, and a claim passes over their lanes. With `by`, they wait
outside the queue, in a line for each bucket, and are let in as their bucket has room.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from duly.options import Limit
from duly.store.backends.transaction import Lock, Take, Topic, Transaction
from duly.store.conditions import Conditions, bucket_prefix
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.rows import RunRow, read_or_empty, read_runs, split_buckets
from duly.store.lifecycle.states import State
from duly.store.lifecycle.writer import InLine
from duly.values import Value, replace

_MOST_AT_ONCE = 1000
_ROUNDING = 1e-6  # of times near the present
# With a rate that is faster than this, a few starts are gathered for each claim. The burst makes up for it.
_GATHER_SECONDS = 0.01


class _Bucket(Value, frozen=True):
    bucket: str
    count: int = 0


class _Rate(Value, frozen=True):
    bucket: str
    used_until: float


class Usage:
    """What is in use of some limits. Slots are counted from the claims, so none can leak."""

    def __init__(self, tx: Transaction, conditions: Conditions, limits: Collection[Limit]) -> None:
        self._tx = tx
        self._conditions = conditions
        self._used_until: dict[str, float] = {}  # by bucket: the time up to which its rate is used up
        self._changed: set[str] = set()
        self.held: Counter[str] = Counter()  # slots, by bucket
        self.unannounced: set[str] = set()  # buckets with a run that will leave no note when it ends
        with_slots = {limit.name for limit in limits if limit.slots}
        jobs = {j for j, its in conditions.jobs.items() if any(x.name in with_slots for x in its.limits)}
        if jobs:
            self._count_claims(jobs)
        self.read_rates([limit.name for limit in limits if not limit.by])

    def _count_claims(self, jobs: set[str]) -> None:
        tx, conditions = self._tx, self._conditions
        for job, count in tx.run("SELECT job, COUNT(*) FROM duly_claims WHERE app = :app GROUP BY job"):
            if job in jobs:
                self.held.update({limit.name: count for limit in conditions.of(job).limits if not limit.by})
                if conditions.of(job).keyed_limits:
                    self._count_keyed_claims(job)

    def _count_keyed_claims(self, job: str) -> None:
        its, stale = self._conditions.of(job), []
        prefixes = [*map(bucket_prefix, its.keyed_limits)]
        for run_id, stored in self._tx.run(
            """SELECT run_id, (SELECT buckets FROM duly_runs WHERE id = run_id) FROM duly_claims
               WHERE app = :app AND job = :job""",
            job=job,
        ):
            buckets = split_buckets(stored)
            if len(buckets) == len(prefixes) and all(map(str.startswith, buckets, prefixes)):
                self.held.update(buckets)
            else:  # It started before these limits came into force.
                stale.append(run_id)
        for run in read_runs(self._tx, stale).values():
            self.held.update(buckets := its.buckets(read_or_empty(run.kwargs)))
            self.unannounced.update(buckets)

    def _limit(self, bucket: str) -> Limit:
        return self._conditions.limits[bucket.partition("/")[0]]

    def read_rates(self, buckets: Iterable[str]) -> None:
        select = "SELECT bucket, used_until FROM duly_rates WHERE app = :app AND bucket = :bucket LIMIT 1"
        wanted = [_Bucket(bucket) for bucket in {*buckets} if self._limit(bucket).rate]
        for bucket, used_until in self._tx.select_each(select, wanted):
            # It can only be further ahead if the rate has been raised, or the clock has gone back.
            latest = self._tx.now + self._limit(bucket).burst * self._limit(bucket).interval
            self._used_until[bucket] = min(used_until, latest)
            if used_until > latest + _ROUNDING:
                self._changed.add(bucket)

    def free_slots(self, bucket: str) -> float:
        return (self._limit(bucket).slots or math.inf) - self.held[bucket]

    def room(self, bucket: str) -> float:
        """How many runs may start now."""
        limit, room = self._limit(bucket), self.free_slots(bucket)
        if limit.rate:
            ahead = max(self._used_until.get(bucket, 0) - self._tx.now - _ROUNDING, 0)
            room = min(room, math.floor(limit.burst - ahead / limit.interval))
        return max(room, 0)

    def rate_opens_at(self, bucket: str) -> float | None:
        """For a bucket with no room. None if it is the slots that are taken."""
        limit = self._limit(bucket)
        if self.free_slots(bucket) <= 0:
            return None
        spare = (limit.burst - 1) * limit.interval
        gather = min(_GATHER_SECONDS, spare / 2) if limit.interval < _GATHER_SECONDS else 0
        return self._used_until[bucket] - spare + gather

    def use(self, bucket: str) -> None:
        self.held[bucket] += 1
        if interval := self._limit(bucket).interval:
            self._used_until[bucket] = max(self._used_until.get(bucket, 0), self._tx.now) + interval
            self._changed.add(bucket)

    def write(self) -> None:
        self._tx.insert_each(
            """INSERT INTO duly_rates (app, bucket, used_until) VALUES (:app, :bucket, :used_until)
               ON CONFLICT (app, bucket) DO UPDATE SET used_until = excluded.used_until""",
            [_Rate(bucket, self._used_until[bucket]) for bucket in self._changed],
        )


def _lock(tx: Transaction, limits: Iterable[Limit]) -> bool:
    return tx.lock_names_briefly([f"duly limit {tx.app} {limit.name}" for limit in limits])


class Claimed(NamedTuple):
    takes: list[Take]  # what was asked of the queue, which may be less than the claimer wanted
    taken: list[RunRow]  # what the queue gave
    runs: list[RunRow]  # those of them that may start
    full_jobs: Collection[str] = ()  # no more of their runs may start until one ends, or until `opens_at`
    opens_at: float | None = None
    is_deferred: bool = False  # nothing was tried


def claim(tx: Transaction, conditions: Conditions, takes: list[Take], process: str, token: int) -> Claimed:
    """Claim for jobs of which some have limits. A run takes all of its limits or none."""
    limits = {limit for take in takes for limit in conditions.of(take.job).limits}
    if not _lock(tx, limits):
        return Claimed([], [], [], {t.job for t in takes if conditions.of(t.job).limits}, tx.now + notes.SOON)
    usage = Usage(tx, conditions, limits)
    shared = {t.job: [limit.name for limit in conditions.of(t.job).limits if not limit.by] for t in takes}
    allowed = _within_room(takes, shared, usage)
    taken = writer.claim(tx, allowed, process, token) if allowed else []
    runs = _admit(tx, conditions, taken, shared, usage)
    usage.write()
    full = {job: [name for name in names if not usage.room(name)] for job, names in shared.items()}
    times = [usage.rate_opens_at(name) for names in full.values() for name in names]
    return Claimed(
        allowed, taken, runs, {job for job in full if full[job]}, min(filter(None, times), default=None)
    )


def _within_room(takes: list[Take], shared: dict[str, list[str]], usage: Usage) -> list[Take]:
    """Jobs of one priority get the room of a limit that they share in turns."""
    room = {name: usage.room(name) for names in shared.values() for name in names}
    counts: Counter[Take] = Counter()
    for _, tier in groupby(takes, attrgetter("priority")):
        wanting = list(tier)
        while wanting:
            take = wanting.pop(0)
            rooms = [room[name] for name in shared[take.job]]
            most = min([take.count - counts[take], *rooms])
            if count := int(min(most, 1) if wanting and rooms else most):
                counts[take] += count
                room.update({name: room[name] - count for name in shared[take.job]})
                wanting.append(take)
    return [replace(take, count=count) for take, count in counts.items()]


def _admit(
    tx: Transaction, conditions: Conditions, taken: list[RunRow], shared: dict[str, list[str]], usage: Usage
) -> list[RunRow]:
    """Gives the runs whose buckets have room. The others go to the line of a bucket that has none."""
    keyed = {job for job in shared if conditions.of(job).keyed_limits}
    buckets = {r.id: conditions.of(r.job).buckets(read_or_empty(r.kwargs)) for r in taken if r.job in keyed}
    usage.read_rates(bucket for its in buckets.values() for bucket in its)
    admitted, refused, to_look_at, new_to_lines = [], [], [], set()
    for run in sorted(taken, key=lambda run: (-run.priority, run.due, run.id)) if keyed else taken:
        if its := buckets.get(run.id, []):
            full = [bucket for bucket in its if not usage.room(bucket)]
            if split_buckets(run.buckets) != its:  # It has not stood in line, so it might overtake others.
                full = its
                new_to_lines.add(run.job)
            if full:
                refused.append(InLine.at(run.id, full[0], its))
                to_look_at += its
                continue
            to_look_at += [bucket for bucket in its if _may_have_room_before_an_end(conditions, bucket)]
        for bucket in (*shared[run.job], *its):
            usage.use(bucket)
        admitted.append(run)
    writer.unclaim_to_lines(tx, refused)
    notes.about_buckets(tx, [(bucket, None) for bucket in to_look_at])
    for job in new_to_lines:
        _move_to_lines(tx, conditions, job)
    return admitted


def _may_have_room_before_an_end(conditions: Conditions, bucket: str) -> bool:
    limit = conditions.limit_of(bucket)
    return limit is None or limit.slots is None or bool(limit.rate) or limit.slots > _MOST_AT_ONCE


def _move_to_lines(tx: Transaction, conditions: Conditions, job: str) -> None:
    """For runs that were queued without their buckets. A long backlog of them would delay other keys."""
    found = tx.lock(
        f"""SELECT run_id FROM duly_queue WHERE app = :app AND job = :job AND bucket IS NULL
            ORDER BY queue, priority, suspect_group, due LIMIT {_MOST_AT_ONCE}""",
        Lock.SKIP_TO_DELETE,
        job=job,
    )
    runs = read_runs(tx, [run_id for (run_id,) in found]).values()
    places = {run: conditions.of(job).buckets(read_or_empty(run.kwargs)) for run in runs}
    writer.dequeue_to_lines(tx, [(run, InLine.at(run.id, its[0], its)) for run, its in places.items()])
    notes.about_buckets(tx, [(its[0], max(run.due, tx.now)) for run, its in places.items()])


def let_in(tx: Transaction, conditions: Conditions, buckets: Collection[str]) -> None:
    """Queue the first runs of these lines, as many as each bucket has room for."""
    limits = {bucket: limit for bucket in buckets if (limit := conditions.limit_of(bucket))}
    if not _lock(tx, {*limits.values()}):
        return notes.about_buckets(tx, [(bucket, tx.now + notes.SOON) for bucket in buckets])
    usage = Usage(tx, conditions, {*limits.values()})
    usage.read_rates(limits)
    queued: dict[str, int] = dict(
        tx.select_each(
            "SELECT :bucket, COUNT(*) FROM duly_queue WHERE app = :app AND bucket = :bucket LIMIT 1",
            [*map(_Bucket, limits)],
        )
    )
    wanted, again = [], list[tuple[str, float | None]]()
    for bucket in buckets:
        room = usage.room(bucket) - queued[bucket] if bucket in limits else math.inf
        if room > 0:
            wanted.append(_Bucket(bucket, int(min(room, _MOST_AT_ONCE))))
        if bucket in usage.unannounced:
            again.append((bucket, tx.now + 1))
        elif room <= 0 and not queued[bucket] and (time := usage.rate_opens_at(bucket)):
            again.append((bucket, time))
    usage.write()
    first = _first_in_lines(tx, wanted)
    locked = writer.lock_waiting(tx, [*first], State.WAITING_LIMIT)
    writer.queue(tx, locked)
    again += [(first[run_id], tx.now + notes.SOON) for run_id in first.keys() - set(locked)]
    # The line of a limit that has gone is emptied a part at a time.
    again += [(bucket, None) for bucket in {*first.values()} - limits.keys()]
    return notes.about_buckets(tx, again)


def _first_in_lines(tx: Transaction, wanted: Sequence[_Bucket]) -> dict[int, str]:
    select = """SELECT id, bucket FROM duly_runs WHERE app = :app AND bucket = :bucket
                AND indexed_state = 'waiting_limit' AND due <= :now
                ORDER BY priority DESC, due, id LIMIT :count"""
    return dict(tx.select_each(select, wanted))


def after_change(tx: Transaction, old: Conditions, new: Conditions) -> None:
    """New limits apply to the runs that already wait."""
    for job, before in old.jobs.items():
        if {*map(bucket_prefix, before.keyed_limits)} - {*map(bucket_prefix, new.of(job).keyed_limits)}:
            select = (
                "SELECT id FROM duly_runs WHERE app = :app AND job = :job AND indexed_state = 'waiting_limit'"
            )
            writer.queue(tx, [i for (i,) in tx.lock(select, Lock.SKIP, job=job)], forget_buckets=True)
    lines = tx.run(
        """SELECT DISTINCT bucket FROM duly_runs
           WHERE app = :app AND bucket IS NOT NULL AND indexed_state = 'waiting_limit'"""
    )
    notes.about_buckets(tx, [(bucket, None) for (bucket,) in lines])
    tx.notify(Topic.QUEUE)


def prune_rates(tx: Transaction) -> None:
    """A bucket with no row has its whole burst."""
    select = "SELECT bucket FROM duly_rates WHERE app = :app AND used_until < :now"
    old = [_Bucket(bucket) for (bucket,) in tx.lock(f"{select} LIMIT 50000", Lock.SKIP_TO_DELETE)]
    tx.delete_each("DELETE FROM duly_rates WHERE app = :app AND bucket = :bucket", old)
