"""Sharing free slots between the lanes of the queue. Nothing here touches the database."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from duly.store.backends.transaction import LaneHead, Take
from duly.store.lifecycle.rows import NO_GROUP, RunRow
from duly.values import replace

_LaneKey = tuple[str, str, int]  # job, queue and suspect group, within one priority


class Capacity(NamedTuple):
    """What a process can take on."""

    free: int
    held: Mapping[str, int]  # slots, by job
    limits: Mapping[str, int]  # the most slots, for the jobs that have a `limit`
    suspect_group: int  # the one that is under way, if any


class _Lane(NamedTuple):
    head: LaneHead
    has_several: bool


class Survey:
    """The lanes with due runs that this process may take, best first, as last seen.

    It is kept from one claim to the next, so that a busy worker needs one statement for each claim.
    """

    def __init__(
        self,
        heads: Iterable[LaneHead],
        now: float,
        served_at: Mapping[str, int],
        wanted: Callable[[LaneHead], bool],
    ) -> None:
        ours = [head for head in heads if wanted(head)]
        self.size = len(ours)
        self.next_due = min((t for h in ours for t in (h.due, h.second_due) if t and t > now), default=None)
        self.has_claimed = False
        self.has_come_up_short = False
        due = [head for head in ours if head.due <= now]
        due.sort(key=lambda head: (-head.priority, served_at.get(head.job, 0), head.due, head.run_id))
        # Which of a job's queues has the oldest run changes with each claim.
        self.compares_queues = len({(head.job, head.priority) for head in due}) < len(due)
        self._jobs = {head.job for head in due}
        self._tiers: dict[int, dict[_LaneKey, _Lane]] = {}
        for head in due:
            has_several = head.second_due is not None and head.second_due <= now
            self._tiers.setdefault(head.priority, {})[head.job, head.queue, head.suspect_group] = _Lane(
                head, has_several
            )

    def share(self, capacity: Capacity) -> list[Take]:
        """A higher priority goes first. Among equals, each slot goes to the job that holds fewest."""
        takes: list[Take] = []
        free, group, held = capacity.free, capacity.suspect_group, Counter(capacity.held)
        for tier in self._tiers.values():
            if not free:
                break
            lanes, jobs = [], set()
            for lane in tier.values():
                job, its_group = lane.head.job, lane.head.suspect_group
                if its_group != NO_GROUP:
                    if group not in (NO_GROUP, its_group):
                        continue
                    group = its_group
                if (job not in jobs or not lane.has_several) and held[job] < capacity.limits.get(
                    job, held[job] + 1
                ):
                    lanes.append(lane)
                    if lane.has_several:
                        jobs.add(job)
                    if len(lanes) >= free + len(held):  # Enough of them are of jobs that hold nothing.
                        break
            for lane, count in _deal(lanes, free, held, capacity.limits):
                head = lane.head
                takes.append(
                    Take(
                        head.job, head.queue, head.priority, head.suspect_group, head.due, head.run_id, count
                    )
                )
                free -= count
        return takes

    def note(self, takes: Sequence[Take], claimed: Sequence[RunRow]) -> None:
        """A lane that gave all that was asked goes to the back of its priority. Any other is dropped."""
        self.has_claimed |= bool(claimed)
        by_lane: dict[tuple[str, str, int, int], list[RunRow]] = {}
        for run in claimed:
            by_lane.setdefault((run.job, run.queue, run.priority, run.suspect_group), []).append(run)
        for take in takes:
            tier, key, runs = (
                self._tiers[take.priority],
                (take.job, take.queue, take.suspect_group),
                by_lane.get((take.job, take.queue, take.priority, take.suspect_group), []),
            )
            lane = tier.pop(key)
            if len(runs) < take.count:
                self.has_come_up_short = True
            elif lane.has_several:
                tier[key] = _Lane(replace(lane.head, due=runs[-1].due, run_id=runs[-1].id), True)
            if not tier:
                del self._tiers[take.priority]

    def has_lanes_of(self, job: str) -> bool:
        return job in self._jobs

    def drop(self, jobs: Collection[str]) -> None:
        """Jobs whose limits are full. There is news when a limit has room again."""
        if jobs:
            self._jobs.difference_update(jobs)
            tiers = {
                p: {k: lane for k, lane in t.items() if k[0] not in jobs} for p, t in self._tiers.items()
            }
            self._tiers = {priority: tier for priority, tier in tiers.items() if tier}

    def __bool__(self) -> bool:
        return bool(self._tiers)


def _deal(
    lanes: list[_Lane], free: int, held: Counter[str], limits: Mapping[str, int]
) -> list[tuple[_Lane, int]]:
    """Adds what it gives out to `held`."""
    counts: Counter[int] = Counter()
    heap = [(held[lane.head.job], place) for place, lane in enumerate(lanes)]
    heapq.heapify(heap)
    while free and heap:
        was_held, place = heapq.heappop(heap)
        lane, job = lanes[place], lanes[place].head.job
        room = min(free, limits[job] - held[job]) if job in limits else free
        if room > 0 and was_held == held[job]:
            count = room if lane.has_several and not heap else 1
            counts[place] += count
            held[job] += count
            free -= count
        if room > 0 and (lane.has_several or place not in counts):
            heapq.heappush(heap, (held[job], place))
    return [(lanes[place], count) for place, count in counts.items()]
