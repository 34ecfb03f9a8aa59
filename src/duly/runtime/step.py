"""One transaction of a worker: any of recording results, enqueueing what is due, and claiming."""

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
    dealt_with: int = 0  # schedules and delayed runs that had come due
    claimed: list[RunRow] = field(default_factory=list)
    offset: float = 0.0  # the database's clock, less this machine's
    next_due: float | None = None  # by the database's clock
    contended: bool = False  # whether there were runs to claim, and none was got
    cancelling: frozenset[int] = frozenset()


def take_step(
    tx: Tx,
    process: str,
    results: list[Result],
    to_tick: Jobs | None,
    appetite: Appetite | None,
    local_now: Callable[[], float],
) -> Step:
    step = Step(offset=tx.now - local_now())
    if results:
        step.recorded = record(tx, results)
    if to_tick is not None:
        rows = ticks.lock_due(tx, to_tick, process)
        step.ticked = ticks.tick_rows(tx, to_tick, rows)
        step.dealt_with = len(rows) + claims.promote(tx, process)
        if step.dealt_with:
            tx.announce()
    if appetite is not None:
        seen = claims.survey(tx, process)
        if lanes := appetite.lanes(seen.lanes):
            step.claimed = claims.claim(tx, process, appetite.token, lanes, appetite.free)
            step.contended = not step.claimed or len(lanes) > claims.MOST_LANES
        step.next_due, step.cancelling = seen.next_due, seen.cancelling
    return step
