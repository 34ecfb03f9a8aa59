"""Pure decisions, shared by tasks and jobs: which ticks get a run, when it starts, and when it is retried.

Times are seconds since the Unix epoch.
"""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum, auto
from hashlib import blake2b
from typing import NamedTuple

from duly.cron import CronError
from duly.errors import DamagedRow, ScheduleError
from duly.options import Options, Retry
from duly.periods import Backlog, Period, Position, Span, instant, merged, without
from duly.schedule import Schedule

MOST_RUNS_PER_PLAN = 1000
PLANNING_ERRORS = (ScheduleError, CronError, DamagedRow)
RECHECK_BROKEN = 60  # Seconds until a schedule that could not be planned is tried again.


class Turn(StrEnum):
    """Which unfinished run keeps a schedule's other runs from starting."""

    FREE = auto()
    TAKEN = auto()
    TAKEN_BY_BACKFILL = auto()  # Live ticks wait for a backfill, and are never dropped for one.


class Plan(NamedTuple):
    position: Position  # after this plan
    wake: float | None  # when to plan again; None if there are no more ticks, or they wait for a run to end
    runs: tuple[Period, ...] = ()
    dropped: Period | None = None
    backlog: Backlog | None = None  # where the runs come from, if not from the present definition


def tick_after(schedule: Schedule, time: float) -> float | None:
    tick = schedule.next_after(datetime.fromtimestamp(time, UTC))
    return None if tick is None else tick.timestamp()


def _tick_before(schedule: Schedule, time: float) -> float:
    """The fire time before `time`. For the very first tick: the schedule's start, or a second earlier."""
    tick = schedule.prev_before(instant(time)) or schedule.start
    return tick.timestamp() if tick and tick.timestamp() < time else time - 1


def last_tick_in(schedule: Schedule, since: float, until: float) -> float | None:
    first = tick_after(schedule, since)
    return None if first is None or first > until else _newest_tick(schedule, first, until)[0]


def _period(schedule: Schedule, since: float, at: float, following: float | None = None) -> Period:
    return Period(at, since, schedule.count(instant(since), instant(at)), following and following - at)


def with_calendar(spec: str, declared: Schedule | None) -> Schedule:
    """A stored definition, with the calendar of the job as this process declares it."""
    return Schedule(spec).with_calendar_of(declared)


def plan(
    schedule: Schedule,
    options: Options,
    position: Position,
    now: float,
    turn: Turn,
    room: int = MOST_RUNS_PER_PLAN,
) -> Plan:
    """Decide about the ticks that are due, making at most about `room` runs."""
    if turn is not Turn.FREE and options.overlap != "allow":
        return _plan_while_busy(schedule, options, position, now, turn)
    if options.overlap == "wait":
        room = 1
    if position.backlog:
        found = _plan_backlog(schedule, options, position, now, room)
    else:
        found = _plan_ticks(schedule, options, position, now, now, room)
        if options.overlap == "skip" and found.wake is not None and found.wake <= now:
            # Left behind the cursor, the other due ticks would be dropped because of these runs.
            found = found._replace(position=set_aside(found.position, str(schedule), now))
            found = found._replace(wake=tick_after(schedule, now))
    more_is_due = found.wake is not None and found.wake <= now
    if not more_is_due and not found.position.backlog:
        return found
    if not found.runs or options.overlap == "allow":
        return found._replace(wake=now)
    waiting = found.position._replace(blocked="waiting")
    return found._replace(position=waiting, wake=None if more_is_due else found.wake)


def _plan_while_busy(
    schedule: Schedule, options: Options, position: Position, now: float, turn: Turn
) -> Plan:
    first = tick_after(schedule, position.cursor)
    if first is None or first > now:
        if position.blocked != "dropping":
            position = position._replace(blocked="waiting" if position.backlog else None)
        return Plan(position, first)
    if options.overlap == "wait" or turn is Turn.TAKEN_BY_BACKFILL:
        return Plan(position._replace(blocked="waiting"), None)
    newest, upcoming = _newest_tick(schedule, first, now)
    dropped = _period(schedule, _tick_before(schedule, first), newest)
    return Plan(position._replace(cursor=newest, blocked="dropping"), upcoming, dropped=dropped)


def _plan_backlog(schedule: Schedule, options: Options, position: Position, now: float, room: int) -> Plan:
    oldest, *others = position.backlog
    inside = Position(oldest.cursor, position.since, covered=position.covered)
    found = _plan_ticks(with_calendar(oldest.spec, schedule), options, inside, oldest.until, now, room)
    after = found.position._replace(cursor=position.cursor, backlog=tuple(others))
    if found.wake is not None and found.wake <= oldest.until:
        after = after._replace(backlog=(oldest._replace(cursor=found.position.cursor), *others))
    elif oldest.was_removed:
        after = after._replace(since=None)
    return found._replace(position=after, wake=tick_after(schedule, position.cursor), backlog=oldest)


def _newest_tick(schedule: Schedule, first: float, until: float) -> tuple[float, float | None]:
    """The last tick up to `until`, and the one after it."""
    second = tick_after(schedule, first)
    if second is None or second > until:
        return first, second
    return _tick_before(schedule, math.floor(until) + 1), tick_after(schedule, until)


def _plan_ticks(
    schedule: Schedule, options: Options, position: Position, until: float, now: float, room: int
) -> Plan:
    """The runs for the ticks in `(position.cursor, until]`. Its `wake` is the first tick that is left."""
    cursor, since, _, covered, _ = position
    first = tick_after(schedule, cursor)
    if first is None or first > until:
        return Plan(Position(cursor, since, covered=covered), first)
    newest, upcoming = _newest_tick(schedule, first, until)
    oldest_allowed = -math.inf if options.max_delay is None else now - options.max_delay - options.jitter
    if newest < oldest_allowed:
        too_old = _period(schedule, _tick_before(schedule, first), newest)
        return Plan(Position(newest, since, covered=covered), upcoming, dropped=too_old)

    dropped = None
    at: float | None = newest
    if options.missed == "all" and first < newest:
        if first < oldest_allowed:
            dropped = _period(schedule, _tick_before(schedule, first), _tick_before(schedule, oldest_allowed))
            first = tick_after(schedule, dropped.at) or newest
        at = first
    if since is None:
        since = _tick_before(schedule, first)

    runs: list[Period] = []
    while at is not None and at <= newest and len(runs) < room:
        following = upcoming if at == newest else tick_after(schedule, at)
        if runs or (since == cursor and at == first and not dropped):  # no tick lies between them
            runs.append(Period(at, since, 1, following and following - at))
        else:
            runs.append(_period(schedule, since, at, following))
        since = cursor = at
        at = following
    if covered:
        runs = [part for period in runs for part in _uncovered_parts(schedule, period, covered)]
        covered = tuple(span for span in covered if span[1] > since)
    return Plan(Position(cursor, since, (), covered), at, tuple(runs), dropped)


def _uncovered_parts(schedule: Schedule, period: Period, covered: Iterable[Span]) -> Iterator[Period]:
    for since, at in without((period.since, period.at), covered):
        # An earlier definition's tick may end it.
        ticks = max(schedule.count(instant(since), instant(at)), 1)
        yield Period(at, since, ticks, period.to_next, period.at)


def why_broken(error: Exception) -> tuple[str, float]:
    """For an error in planning: the reason to show, and the seconds until the next try."""
    is_known = isinstance(error, PLANNING_ERRORS)
    reason = str(error) if is_known else f"duly has a bug, which this schedule brings out: {error!r}"
    return reason[:500].encode("ascii", "backslashreplace").decode(), getattr(error, "wait", RECHECK_BROKEN)


def set_aside(position: Position, spec: str, now: float) -> Position:
    """Move the ticks that `spec` has due into the backlog, so that the cursor can go on from now."""
    if position.cursor >= now:
        return position
    return position._replace(cursor=now, backlog=(*position.backlog, Backlog(spec, position.cursor, now)))


def at_pause(schedule: Schedule, options: Options, position: Position, now: float) -> Position:
    """Keep the ticks that are already due apart from those of the pause, which `resume` may pass over."""
    first = tick_after(schedule, position.cursor)
    if first is None or first > now:
        return position
    if options.missed == "all":
        return set_aside(position, str(schedule), now)
    return position if position.since is not None else position._replace(since=_tick_before(schedule, first))


def pause_is_skipped(options: Options, skip: bool) -> bool:
    """Whether the ticks of a pause get no runs of their own. The next run's period then covers them."""
    return skip or options.missed != "all"


def rewound(position: Position, now: float) -> Position:
    """For a schedule that a wrong clock has left in the future."""
    if position.cursor <= now:
        return position
    return Position(now, position.since if position.since is not None and position.since <= now else None)


def pass_on(dropped: Period, position: Position, heir: Period | None) -> tuple[Position, Period | None]:
    """Give the period of a run that was dropped to the next run, so that the periods still join up.

    `heir` is the period of that run if it has already been made.
    """
    if heir is not None:
        return position, heir._replace(since=dropped.since, ticks=heir.ticks + dropped.ticks)
    if position.since is None:  # The schedule has started afresh.
        return position, None
    if position.since < dropped.at:  # An earlier period is already being passed on.
        left = (part for span in position.covered for part in without(span, [(dropped.since, dropped.at)]))
        return position._replace(covered=tuple(left)), None
    covered = merged([*position.covered, (dropped.at, position.since)])
    return position._replace(since=dropped.since, covered=covered), None


def backfill_spans(options: Options, position: Position, span: Span) -> list[Span]:
    """The parts of `span` to backfill. With `missed="all"`, ticks still to come get their own run."""
    if options.missed != "all":
        return [span]
    to_come = [(backlog.cursor, backlog.until) for backlog in position.backlog]
    return without(span, [*to_come, (position.cursor, math.inf)])


def after_backfill(position: Position, spans: Iterable[Span]) -> Position:
    """Note the spans that a backfill covers, so that no coming run covers them again."""
    start = min([position.cursor, *(backlog.cursor for backlog in position.backlog)])
    start = start if position.since is None else position.since
    return position._replace(covered=merged([*position.covered, *(s for s in spans if s[1] > start)]))


def coming_spans(schedule: Schedule, position: Position) -> list[Span]:
    """The time that the runs of ticks still to come will cover."""
    start = min([position.cursor, *(backlog.cursor for backlog in position.backlog)])
    has_more = tick_after(schedule, position.cursor) is not None
    end = math.inf if has_more else max((backlog.until for backlog in position.backlog), default=-math.inf)
    return without((start if position.since is None else position.since, end), position.covered)


def gap_periods(schedule: Schedule, gap: Span, start: float) -> Iterator[Period]:
    """For the gap's ticks after `start`. If its end is a tick of an earlier definition, that gets one too."""
    since = last_tick_in(schedule, gap[0], start) or gap[0]
    for period in past_periods(schedule, since, gap[1]):
        yield period._replace(since=since)
        since = period.at
    if since < gap[1]:
        yield Period(gap[1], since, 1)


def past_periods(schedule: Schedule, start: float, end: float) -> Iterator[Period]:
    """One period for each tick in `(start, end]`."""
    at = tick_after(schedule, start)
    since = at and _tick_before(schedule, at)
    while at is not None and since is not None and at <= end:
        following = tick_after(schedule, at)
        yield Period(at, since, 1, following and following - at)
        since, at = at, following


def start_time(options: Options, name: str, period: Period) -> float:
    """When a tick's first attempt is due. Jitter is the same everywhere, and ends before the next tick."""
    at = period.fired_at or period.at
    if not options.jitter:
        return at
    fraction = int.from_bytes(blake2b(f"{name}@{at:.0f}".encode(), digest_size=6).digest()) / 2**48
    return at + math.floor(fraction * min(options.jitter, period.to_next or math.inf) * 1000) / 1000


def start_deadline(options: Options, due: float) -> float | None:
    """After this, a tick that has not started is dropped."""
    return None if options.max_delay is None else due + options.max_delay


def backoff(retry: Retry | None, failures: int, to_next: float | None) -> float | None:
    """The wait after this many failed attempts, or None when they are used up."""
    if retry is None or failures >= retry.attempts:
        return None
    try:
        wait = retry.delay * retry.factor ** (failures - 1)
    except OverflowError:
        wait = retry.delay and math.inf
    return min(wait, retry.cap, to_next or math.inf)
