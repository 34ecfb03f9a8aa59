"""Pure decisions, shared by tasks and jobs: which ticks are due, jitter and backoff.

Times are seconds since the Unix epoch.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from typing import NamedTuple

from duly.options import Options, Retry
from duly.schedule import Schedule

# Seconds until a schedule whose calendar or row failed is tried again.
RECHECK_BROKEN = 60
# While a schedule catches up, the other ticks wait behind the cursor. With "skip" they cannot, because
# the run of the first would then drop them.
_RUNS_PER_PLAN = {"wait": 1, "allow": 1000, "skip": math.inf}


class Period(NamedTuple):
    """The `ticks` fire times in `(since, at]`, and the `gap` to the tick after `at`, if any."""

    at: float
    since: float
    ticks: int
    gap: float | None = None


class Plan(NamedTuple):
    """What to do now, and the schedule's state afterwards."""

    runs: tuple[Period, ...]
    dropped: Period | None
    cursor: float  # every tick up to here has been dealt with
    since: float | None  # where the next run's period begins; None before the first run
    next_at: float | None  # the first tick after `cursor`; in the past if it has to wait


def instant(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def tick_after(schedule: Schedule, time: float) -> float | None:
    tick = schedule.next_after(datetime.fromtimestamp(time, UTC))
    return None if tick is None else tick.timestamp()


def _tick_before(schedule: Schedule, time: float) -> float:
    """The fire time before `time`, or the second before it for a schedule's very first."""
    tick = schedule.prev_before(instant(time))
    return tick.timestamp() if tick else time - 1


def _period(schedule: Schedule, since: float, at: float, following: float | None) -> Period:
    return Period(at, since, schedule.count(instant(since), instant(at)), following and following - at)


def plan(
    schedule: Schedule,
    options: Options,
    cursor: float,
    since: float | None,
    now: float,
    busy: bool,
    last_chance: bool = False,
) -> Plan:
    """Decide about the ticks in `(cursor, now]`.

    `busy`: the schedule's last run is unfinished. `last_chance`: the schedule is about to be
    redefined, so no tick can be left waiting behind the cursor.
    """
    first = tick_after(schedule, cursor)
    if first is None or first > now or (busy and options.overlap == "wait" and not last_chance):
        return Plan((), None, cursor, since, first)
    second = tick_after(schedule, first)
    if second is None or second > now:
        newest, upcoming = first, second
    else:
        newest, upcoming = _tick_before(schedule, math.floor(now) + 1), tick_after(schedule, now)

    oldest_allowed = -math.inf if options.max_delay is None else now - options.max_delay - options.jitter
    if (busy and options.overlap == "skip") or newest < oldest_allowed:
        return Plan(
            (), _period(schedule, _tick_before(schedule, first), newest, None), newest, since, upcoming
        )

    dropped = None
    at: float | None = newest
    following = upcoming
    if options.missed == "all" and first < newest:
        if first < oldest_allowed:
            stale = _tick_before(schedule, oldest_allowed)
            dropped = _period(schedule, _tick_before(schedule, first), stale, None)
            first = tick_after(schedule, stale) or newest
        at, following = first, tick_after(schedule, first)
    if since is None:
        since = _tick_before(schedule, first)

    room = math.inf if last_chance else _RUNS_PER_PLAN[options.overlap]
    runs: list[Period] = []
    while at is not None and at <= newest and len(runs) < room:
        if runs:
            following = tick_after(schedule, at)
        if runs or (since == cursor and at == first and not dropped):  # nothing between them to count
            runs.append(Period(at, since, 1, following and following - at))
        else:
            runs.append(_period(schedule, since, at, following))
        since = cursor = at
        at = following
    return Plan(tuple(runs), dropped, cursor, since, at)


def past_periods(schedule: Schedule, start: float, end: float) -> Iterator[Period]:
    """One period for each tick in `(start, end]`."""
    at = tick_after(schedule, start)
    since = at and _tick_before(schedule, at)
    while at is not None and since is not None and at <= end:
        following = tick_after(schedule, at)
        yield Period(at, since, 1, following and following - at)
        since, at = at, following


def spread(key: str, span: float) -> float:
    """A whole number of milliseconds in `[0, span)`, the same for `key` on every machine."""
    fraction = int.from_bytes(blake2b(key.encode(), digest_size=6).digest()) / 2**48
    return math.floor(fraction * span * 1000) / 1000


def start_time(options: Options, name: str, period: Period) -> float:
    """When a tick's first attempt is due: jittered, but before the next tick."""
    if not options.jitter:
        return period.at
    return period.at + spread(f"{name}@{period.at:.0f}", min(options.jitter, period.gap or math.inf))


def start_deadline(options: Options, due: float) -> float | None:
    """After this, a tick that has not started is dropped."""
    return None if options.max_delay is None else due + options.max_delay


def backoff(retry: Retry | None, failures: int, gap: float | None) -> float | None:
    """The wait after this many failed attempts, or None when they are used up."""
    if retry is None or failures >= retry.attempts:
        return None
    try:
        wait = retry.delay * retry.factor ** (failures - 1)
    except OverflowError:
        wait = retry.delay and math.inf
    return min(wait, retry.cap, gap or math.inf)
