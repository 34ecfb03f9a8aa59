"""Sets of wall times, seen a day at a time.

A day is an ordinal, and a wall time is `day * DAY` plus the seconds from midnight. Unlike those of a cron
expression, the times may differ from one day to the next.
"""

from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from duly.schedule.calendars import Calendar

DAY = 86400


def to_wall(local: datetime) -> int:
    return local.toordinal() * DAY + local.hour * 3600 + local.minute * 60 + local.second


def from_wall(wall: int) -> datetime:
    return datetime.min + timedelta(seconds=wall - DAY)


class Walls(ABC):
    __slots__ = ()

    @abstractmethod
    def times(self, day: int) -> Sequence[int]:
        """The sorted seconds from midnight, for any day."""

    @abstractmethod
    def nearest_day(self, day: int, step: int) -> int | None:
        """The nearest day that may have times, from `day` on in the direction of `step`."""

    @abstractmethod
    def count(self, start: int, stop: int) -> int:
        """The number with `start <= wall < stop`."""

    def at_or_after(self, wall: int) -> int | None:
        day = self.nearest_day(wall // DAY, 1)
        while day:
            times = self.times(day)
            if (index := bisect_left(times, wall - day * DAY)) < len(times):
                return day * DAY + times[index]
            day = self.nearest_day(day + 1, 1)
        return None

    def at_or_before(self, wall: int) -> int | None:
        day = self.nearest_day(wall // DAY, -1)
        while day:
            times = self.times(day)
            if index := bisect_right(times, wall - day * DAY):
                return day * DAY + times[index - 1]
            day = self.nearest_day(day - 1, -1)
        return None

    def on_day(self, day: int, start: int, stop: int) -> Sequence[int]:
        """The day's times with `start <= wall < stop`."""
        times, midnight = self.times(day), day * DAY
        return times[bisect_left(times, start - midnight) : bisect_left(times, stop - midnight)]

    def between(self, start: int, stop: int) -> Iterator[int]:
        for day in range(start // DAY, stop // DAY + 1):
            yield from map((day * DAY).__add__, self.on_day(day, start, stop))


class RuleWalls(Walls):
    """Wall times whose search can be told where to give up."""

    __slots__ = ()

    @abstractmethod
    def nearest_day(self, day: int, step: int, limit: int | None = None) -> int | None:
        """With a `limit`, it may give None instead of a day beyond that one."""


class NoRule(RuleWalls):
    __slots__ = ()

    def times(self, day: int) -> Sequence[int]:
        return ()

    def nearest_day(self, day: int, step: int, limit: int | None = None) -> None:
        return None

    def count(self, start: int, stop: int) -> int:
        return 0


class Amended(Walls):
    """A rule's wall times, less the spans `removed` and with the times `added`."""

    __slots__ = ("_added", "_added_days", "_changed_days", "_removed", "_rule")

    def __init__(self, rule: RuleWalls, removed: Iterable[range], added: Iterable[int]) -> None:
        self._rule = rule
        self._removed: dict[int, list[range]] = {}
        self._added: dict[int, list[int]] = {}
        for span in removed:
            for day in range(span.start // DAY, (span.stop - 1) // DAY + 1):
                self._removed.setdefault(day, []).append(span)
        for wall in added:
            self._added.setdefault(wall // DAY, []).append(wall % DAY)
        self._added_days = sorted(self._added)
        self._changed_days = sorted(self._added.keys() | self._removed.keys())

    def times(self, day: int) -> Sequence[int]:
        unchanged = self._rule.times(day)
        if day not in self._removed and day not in self._added:
            return unchanged
        times, midnight = array("i", unchanged), day * DAY
        for span in self._removed.get(day, ()):
            del times[bisect_left(times, span.start - midnight) : bisect_left(times, span.stop - midnight)]
        for time in self._added.get(day, ()):
            times[bisect_left(times, time) : bisect_right(times, time)] = array("i", [time])
        return times

    def nearest_day(self, day: int, step: int) -> int | None:
        days = self._added_days
        index = bisect_left(days, day) if step > 0 else bisect_right(days, day) - 1
        added = days[index] if 0 <= index < len(days) else None
        ruled = self._rule.nearest_day(day, step, added)
        return (min if step > 0 else max)(added, ruled) if added and ruled else added or ruled

    def count(self, start: int, stop: int) -> int:
        days, total = self._changed_days, self._rule.count(start, stop)
        for day in days[bisect_left(days, start // DAY) : bisect_right(days, stop // DAY)]:
            total += len(self.on_day(day, start, stop)) - len(self._rule.on_day(day, start, stop))
        return total


class OpenWalls(Walls):
    """Wall times seen through a calendar."""

    __slots__ = ("_calendar", "_walls")

    def __init__(self, walls: Walls, calendar: Calendar) -> None:
        self._walls, self._calendar = walls, calendar

    def times(self, day: int) -> Sequence[int]:
        if not self._calendar.is_open(day):
            return ()
        times = self._walls.times(day)
        for moved in map(self._walls.times, self._calendar.moved_onto(day)):
            if moved and moved != times:
                times = sorted({*times, *moved}) if times else moved
        return times

    def nearest_day(self, day: int, step: int) -> int | None:
        return self._calendar.firing_day(self._walls.nearest_day, day, step)

    def count(self, start: int, stop: int) -> int:
        return sum(len(self.on_day(day, start, stop)) for day in range(start // DAY, (stop - 1) // DAY + 1))
