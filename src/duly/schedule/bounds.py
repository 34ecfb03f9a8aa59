"""`start`, `end` and `times`: keeping only some of a timeline's ticks."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from duly.cron import CronError
from duly.cron.timeline import Timeline, require_aware
from duly.cron.zones import END_OF_TIME, SECOND, START_OF_TIME, Zone
from duly.schedule.intervals import EPOCH

_DAY = timedelta(days=1)
_YEAR = timedelta(days=366)
_LAST_SECOND = END_OF_TIME.replace(microsecond=0)
# A bound outside these moves in to them, so that the days on both sides of it exist in every zone.
_EARLIEST, _LATEST = START_OF_TIME + 3 * _DAY, _LAST_SECOND - 3 * _DAY


class Bounds(NamedTuple):
    """The first and the last second at which there may be a tick, in UTC, and how many there may be."""

    start: datetime | None = None
    end: datetime | None = None
    times: int | None = None

    def as_local(self, zone: Zone) -> Iterator[tuple[str, date]]:
        """The start and the end by name, each as a date if it is the edge of a local day."""
        for name, bound, read in (("start", self.start, first_second), ("end", self.end, last_second)):
            if bound:
                day = bound.astimezone(zone.tzinfo).date()
                yield name, day if read(day, zone) == bound else bound


NO_BOUNDS = Bounds()


def first_second(start: date, zone: Zone) -> datetime:
    return _instant(start if isinstance(start, datetime) else datetime.combine(start, time.min), zone)


def last_second(end: date, zone: Zone) -> datetime:
    if isinstance(end, datetime):
        return _instant(end, zone)
    return _LATEST if end >= _LATEST.date() else max(first_second(end + _DAY, zone) - SECOND, _EARLIEST)


def _instant(bound: datetime, zone: Zone) -> datetime:
    if bound.tzinfo is None:
        bound = datetime.combine(bound, bound.time(), zone.tzinfo)
    instant = EPOCH + min(max(bound - EPOCH, _EARLIEST - EPOCH), _LATEST - EPOCH)
    return instant.replace(microsecond=0) if instant.microsecond else instant


def check_bounds(start: datetime | None, end: datetime | None, times: int | None) -> None:
    if start and end and end < start:
        raise CronError(f"the end, {end.isoformat()}, is before the start, {start.isoformat()}")
    if times and not start:
        raise CronError("`times` counts from the start, so give `start` too")
    if times and start and start < EPOCH - _DAY:
        raise CronError("`times` needs a start in 1970 or later")


class Bounded(Timeline):
    """The ticks within some bounds.

    The tick at which `times` runs out may be centuries away, so ticks are counted only as far as a look-up
    needs. The count is kept for the next look-up unless the ticks `can_change`, as a calendar function's can.
    """

    __slots__ = ("_before", "_can_change", "_counted", "_end", "_ticks")

    def __init__(self, ticks: Timeline, bounds: Bounds, *, can_change: bool) -> None:
        self._ticks, self._can_change = ticks, can_change
        self._before = bounds.start - SECOND if bounds.start else None
        self._end = bounds.end or END_OF_TIME
        # An instant, and how many ticks are allowed after it.
        self._counted = (self._before, bounds.times) if self._before and bounds.times else None

    def next_after(self, t: datetime) -> datetime | None:
        if require_aware(t) >= self._end:
            return None
        fire = self._ticks.next_after(self._before if self._before and t < self._before else t)
        return fire if fire and self._limit(fire) is fire else None

    def prev_before(self, t: datetime) -> datetime | None:
        if self._before and require_aware(t) <= self._before:
            return None
        limit = self._limit(require_aware(t))
        fire = self._ticks.prev_before(t if limit is t else min(limit, _LAST_SECOND) + timedelta.resolution)
        return fire if fire and (not self._before or fire > self._before) else None

    def count(self, a: datetime, b: datetime) -> int:
        if self._before and require_aware(a) < self._before:
            a = self._before
        return self._ticks.count(a, self._limit(require_aware(b)))

    def _limit(self, t: datetime) -> datetime:
        """`t` itself if the schedule lasts that long, or else the instant at which it is over."""
        if t > self._end:
            t = self._end
        if not self._counted:
            return t
        reached, left = self._counted
        stride = _YEAR
        while left and reached < t:
            # Aim at `t`, and halve the stride whenever that passes the last tick.
            stride = min(stride, t - reached)
            found = self._ticks.count(reached, reached + stride)
            if found > left:
                stride /= 2
            else:
                reached, left = reached + stride, left - found
        if not self._can_change:
            self._counted = reached, left
        return t if left or t <= reached else reached
