"""One transaction of a worker: record results, enqueue what is due, and claim what there is room for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from duly.store import claims, ticks
from duly.store.database import Tx
from duly.store.processes import Member
from duly.store.results import Recorded, Result, record
from duly.store.rows import RunRow
from duly.store.runs import Jobs


@dataclass(frozen=True)
class Appetite:
    """What a process can take on."""

    member: Member
    jobs: Jobs
    token: int
    free: int
    room: Mapping[str, int]  # for the jobs with a limit

    def lanes(self, waiting: list[str]) -> dict[str, int]:
        wanted = {}
        for lane in waiting:
            queue, _, job = lane.partition("/")
            served = self.member.queues is None or queue in self.member.queues
            if (
                served
                and (not job or job in self.jobs)
                and (room := min(self.free, self.room.get(job, self.free))) > 0
            ):
                wanted[lane] = room
        return wanted


@dataclass
class Step:
    recorded: Recorded | None = None
    ticked: ticks.Ticked | None = None
    claimed: list[tuple[RunRow, str | None]] = field(default_factory=list)
    offset: float = 0.0  # the database's clock, less this machine's
    next_due: float | None = None  # by the database's clock
    progress: bool = False  # whether ticks or delayed runs were dealt with
    contended: bool = False  # whether there were runs to claim, and none was got
    cancelling: frozenset[int] = frozenset()


def take_step(
    tx: Tx, results: list[Result], appetite: Appetite | None, local_now: Callable[[], float]
) -> Step:
    now = tx.now
    step = Step(offset=now - local_now())
    if results:
        step.recorded = record(tx, results)
    if appetite is None:
        return step
    process = appetite.member.id
    seen = claims.survey(tx, process)
    if seen.next_tick is not None and seen.next_tick <= now:
        step.ticked = ticks.advance(tx, appetite.jobs, process)
        step.progress = step.ticked is not None
    if seen.next_run is not None and seen.next_run <= now and claims.promote(tx, process):
        step.progress = True
    if step.progress:
        seen = claims.survey(tx, process)
        tx.announce()
    if lanes := appetite.lanes(seen.lanes):
        step.claimed = claims.claim(tx, process, appetite.token, lanes, appetite.free)
        step.contended = not step.claimed or len(lanes) > claims.MOST_LANES
    step.next_due = min((time for time in (seen.next_tick, seen.next_run) if time is not None), default=None)
    step.cancelling = seen.cancelling
    return step
