"""Turns a rule's wall times into instants, as RFC 5545 says with its erratum 4271.

A skipped time keeps the offset from before the jump, so 02:30 is 03:30. A repeated time is its first pass.
Instants here are seconds from the Unix epoch, and an instant plus a `shift` is a wall time.
"""

from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple

from duly.cron.timeline import Timeline
from duly.cron.zones import SECOND, Zone
from duly.schedule.intervals import EPOCH, epoch_second, last_second_before
from duly.schedule.rules.walls import DAY, Walls, to_wall

_EPOCH_WALL = to_wall(EPOCH)
_BEYOND_ANY_SHIFT = 2 * DAY
_BLOCK = 1 << 25  # A zone's stretches are listed about a year at a time.


class Stretch(NamedTuple):
    """The instants `start <= t < stop`, and the shifts that give the wall times which fire in them.

    There is none in a second pass. Just after a jump there are two: the clock's own, then the skipped times'.
    """

    start: int
    stop: int
    shifts: tuple[int, ...]


def stretch_at(zone: Zone, second: int) -> Stretch:
    for stretch in _stretches(zone, second // _BLOCK):
        if second < stretch[1]:
            break
    return stretch


@lru_cache(maxsize=4096)
def _stretches(zone: Zone, block: int) -> tuple[Stretch, ...]:
    first, last = _ends_of_time(zone)
    if isinstance(zone.tzinfo, timezone):
        return (Stretch(first, last + 1, (_EPOCH_WALL + zone.tzinfo.utcoffset(None) // SECOND,)),)
    ends = (EPOCH + SECOND * min(max(n * _BLOCK, first), last) for n in (block, block + 1))
    stretches: list[Stretch] = []
    for span in zone.spans(*ends):
        start, stop = max(epoch_second(span.start), first), min(last_second_before(span.end), last) + 1
        shift, skipped = _EPOCH_WALL + span.offset // SECOND, span.skipped // SECOND
        if skipped:
            stretches.append(Stretch(start, start := min(start + skipped, stop), (shift, shift - skipped)))
        shifts = () if span.repeated else (shift,)
        if stretches and stretches[-1].shifts == shifts:  # Spans also end at each new year.
            start = stretches.pop().start
        stretches.append(Stretch(start, stop, shifts))
    return tuple(stretches)


@lru_cache(maxsize=1024)
def _ends_of_time(zone: Zone) -> tuple[int, int]:
    return epoch_second(zone.first), epoch_second(zone.last)


class RuleClock(Timeline):
    """The instants of some wall times in one zone. Two that come to the same instant are one tick."""

    __slots__ = ("_first", "_last", "_walls", "_zone")

    def __init__(self, walls: Walls, zone: Zone) -> None:
        self._walls, self._zone = walls, zone
        self._first, self._last = _ends_of_time(zone)

    def next_after(self, t: datetime) -> datetime | None:
        second = max(epoch_second(t) + 1, self._first)
        while second <= self._last:
            _, stop, shifts = stretch_at(self._zone, second)
            nearest = None if shifts else stop
            for shift in shifts:
                wall = self._walls.at_or_after(second + shift)
                if wall and (nearest is None or wall - shift < nearest):
                    nearest = wall - shift
            if nearest is None:
                return None
            if nearest < stop:
                return EPOCH + timedelta(0, nearest)
            second = max(stop, nearest - _BEYOND_ANY_SHIFT)
        return None

    def prev_before(self, t: datetime) -> datetime | None:
        second = min(last_second_before(t), self._last)
        while second >= self._first:
            start, _, shifts = stretch_at(self._zone, second)
            nearest = None if shifts else start - 1
            for shift in shifts:
                wall = self._walls.at_or_before(second + shift)
                if wall and (nearest is None or wall - shift > nearest):
                    nearest = wall - shift
            if nearest is None:
                return None
            if nearest >= start:
                return EPOCH + timedelta(0, nearest)
            second = min(start - 1, nearest + _BEYOND_ANY_SHIFT)
        return None

    def count(self, a: datetime, b: datetime) -> int:
        start, end = max(epoch_second(a) + 1, self._first), min(epoch_second(b), self._last) + 1
        walls, total = self._walls, 0
        while start < end:
            _, stop, shifts = stretch_at(self._zone, start)
            stop = min(stop, end)
            if len(shifts) == 1:
                total += walls.count(start + shifts[0], stop + shifts[0])
            else:
                total += len({wall - by for by in shifts for wall in walls.between(start + by, stop + by)})
            start = stop
        return total

    def walls_at(self, fire_time: datetime) -> list[int]:
        """The wall times that come to this instant, a skipped one last."""
        second = epoch_second(fire_time)
        walls = (second + shift for shift in stretch_at(self._zone, second).shifts)
        return [wall for wall in walls if self._walls.count(wall, wall + 1)]
