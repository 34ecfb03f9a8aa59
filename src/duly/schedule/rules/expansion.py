"""The wall times of an RRULE.

Nothing walks from DTSTART. The days of any year are one mask: those that the `BY` parts allow, within the
periods that the rule steps through. A search reads the masks of the years that it needs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import NamedTuple

from duly.schedule.rules.days import DayFilter, day_filter, new_year
from duly.schedule.rules.parts import FREQUENCIES, Parts
from duly.schedule.rules.periods import DayCycle, Periods, whole_day_periods
from duly.schedule.rules.times import (
    STEP_SECONDS,
    Steps,
    allowed_units,
    stepped_times,
    times_of_day,
    units_by_day,
)
from duly.schedule.rules.walls import DAY, RuleWalls, to_wall

LAST_WALL = to_wall(datetime.max)


def with_defaults(parts: Parts, start: datetime) -> Parts:
    """What a rule does not say, it takes from DTSTART."""
    freq, interval, months, weeks, year_days, month_days, weekdays, hours, minutes, seconds, *rest = parts
    if not (weeks or year_days or month_days or weekdays):
        if freq == "WEEKLY":
            weekdays = ((0, start.weekday()),)
        elif freq == "MONTHLY":
            month_days = (start.day,)
        elif freq == "YEARLY":
            months, month_days = months or (start.month,), (start.day,)
    step = STEP_SECONDS.get(freq, DAY)
    if step > 3600:
        hours = hours or (start.hour,)
    if step > 60:
        minutes = minutes or (start.minute,)
    if step > 1:
        seconds = seconds or (start.second,)
    days = months, weeks, year_days, month_days, weekdays
    return Parts._make((freq, interval, *days, hours, minutes, seconds, *rest))


def expand(parts: Parts, start: datetime, last_wall: int) -> RuleWalls:
    parts = with_defaults(parts, start)
    if parts.freq in STEP_SECONDS:
        return _WithinDays(parts, start, last_wall)
    if parts.bysetpos and parts.freq != "DAILY":
        return _Picked(parts, start, last_wall)
    return _SameEachDay(parts, start, last_wall)


class _Year(NamedTuple):
    first_day: int
    stop_day: int
    mask: int
    picks: dict[int, list[int]]


class _Expansion(RuleWalls):
    """The search for days. A subclass says what times a day has."""

    __slots__ = ("_filter", "_first_day", "_first_wall", "_last_day", "_last_wall", "_periods", "_recent")

    def __init__(
        self, days: DayFilter, periods: Periods, start: datetime, last_wall: int, count: int
    ) -> None:
        self._filter, self._periods = days, periods
        self._first_wall, self._first_day = to_wall(start), start.toordinal()
        self._recent = _NO_YEAR
        self._last_wall = self._wall_number(count) if count else last_wall
        self._last_day = self._last_wall // DAY

    def times(self, day: int) -> Sequence[int]:
        if not self._first_day <= day <= self._last_day:
            return ()
        first_day, _, mask, _ = self._year(day)
        if not mask >> (day - first_day) & 1:
            return ()
        times = self._whole_day(day)
        if self._first_day < day < self._last_day:
            return times
        first, last = self._first_wall - day * DAY, self._last_wall - day * DAY
        return times[bisect_left(times, first) : bisect_right(times, last)]

    def nearest_day(self, day: int, step: int, limit: int | None = None) -> int | None:
        if step > 0:
            last = limit if limit and limit < self._last_day else self._last_day
            day = day if day > self._first_day else self._first_day
            while day <= last:
                first_day, stop_day, mask, _ = self._year(day)
                if mask := mask >> (day - first_day):
                    day += (mask & -mask).bit_length() - 1
                    return day if day <= last else None
                day = stop_day
            return None
        first = limit if limit and limit > self._first_day else self._first_day
        day = day if day < self._last_day else self._last_day
        while day >= first:
            first_day, _, mask, _ = self._year(day)
            if mask := mask & ((2 << (day - first_day)) - 1):
                day = first_day + mask.bit_length() - 1
                return day if day >= first else None
            day = first_day - 1
        return None

    def total(self, first_day: int, stop_day: int) -> int:
        total = 0
        if first_day <= self._first_day < stop_day:  # The rule's first and last days may be cut short.
            total += len(self.times(self._first_day))
        if first_day <= self._last_day < stop_day and self._last_day > self._first_day:
            total += len(self.times(self._last_day))
        for day, mask in self._masks(max(first_day, self._first_day + 1), min(stop_day, self._last_day)):
            total += self._total(day, mask)
        return total

    def _whole_day(self, day: int) -> Sequence[int]:
        """The times of a day that matches, as if the rule had no start or end."""
        raise NotImplementedError

    def _size(self, day: int) -> int:
        return len(self._whole_day(day))

    def _total(self, day: int, mask: int) -> int:
        """The number of times on the days of a mask whose bit 0 is `day`."""
        return sum(map(self._size, _days_in(day, mask)))

    def _year(self, day: int) -> _Year:
        year = self._recent
        if not year[0] <= day < year[1]:
            number = date.fromordinal(day).year
            first_day = new_year(number)
            mask, picks = self._filter.in_year(number)
            mask = mask and mask & self._periods.in_year(number, first_day)
            self._recent = year = _Year(first_day, new_year(number + 1), mask, picks)
        return year

    def _masks(self, day: int, stop_day: int) -> Iterator[tuple[int, int]]:
        """For each year's share of these days: its first day, and a mask that starts there."""
        while day < stop_day:
            first_day, next_year, mask, _ = self._year(day)
            if stop_day < next_year:
                mask &= (1 << (stop_day - first_day)) - 1
            yield day, mask >> (day - first_day)
            day = next_year

    def _wall_number(self, count: int) -> int:
        """The wall time at which COUNT runs out. Whole years are counted at once."""
        for first_day, mask in self._masks(self._first_day, LAST_WALL // DAY + 1):
            if first_day == self._first_day and mask & 1:  # Its times before DTSTART do not count.
                count += bisect_left(self._whole_day(first_day), self._first_wall % DAY)
            if (in_year := self._total(first_day, mask)) < count:
                count -= in_year
                continue
            for day in _days_in(first_day, mask):
                if (size := self._size(day)) >= count:
                    return day * DAY + self._whole_day(day)[count - 1]
                count -= size
        return LAST_WALL


_NO_YEAR = _Year(0, 0, 0, {})


def _days_in(first_day: int, mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield first_day + lowest.bit_length() - 1
        mask ^= lowest


def _filter_for(parts: Parts, positions: tuple[int, ...] = (), times_a_day: int = 0) -> DayFilter:
    days = parts.bymonth, parts.byweekno, parts.byyearday, parts.bymonthday, parts.byday
    return day_filter(parts.freq, *days, parts.wkst, positions, times_a_day)


class _SameEachDay(_Expansion):
    __slots__ = ("_times",)

    def __init__(self, parts: Parts, start: datetime, last_wall: int) -> None:
        self._times = times_of_day(parts.byhour, parts.byminute, parts.bysecond, parts.bysetpos)
        periods = whole_day_periods(parts, start) if self._times else _NEVER
        super().__init__(_filter_for(parts), periods, start, last_wall, parts.count)

    def _whole_day(self, day: int) -> Sequence[int]:
        return self._times

    def _total(self, day: int, mask: int) -> int:
        return mask.bit_count() * len(self._times)


class _Picked(_Expansion):
    """BYSETPOS picks from all the times of a week, month or year."""

    __slots__ = ("_times",)

    def __init__(self, parts: Parts, start: datetime, last_wall: int) -> None:
        self._times = times_of_day(parts.byhour, parts.byminute, parts.bysecond, ())
        days = _filter_for(parts, parts.bysetpos, len(self._times))
        super().__init__(days, whole_day_periods(parts, start), start, last_wall, parts.count)

    def _whole_day(self, day: int) -> Sequence[int]:
        first_day, _, _, picks = self._year(day)
        return [self._times[index] for index in picks[day - first_day]]


class _WithinDays(_Expansion):
    """An hourly, minutely or secondly rule. Its step need not divide the day."""

    __slots__ = ("_inside", "_steps", "_units")

    def __init__(self, parts: Parts, start: datetime, last_wall: int) -> None:
        # The parts down to the rule's own unit limit it. The smaller ones give the times inside each unit.
        clock = parts.byhour, parts.byminute, parts.bysecond
        limits = FREQUENCIES.index(parts.freq) - FREQUENCIES.index("DAILY")
        self._inside = tuple(times_of_day(*[(0,)] * limits, *clock[limits:], parts.bysetpos))
        remainder = to_wall(start) // STEP_SECONDS[parts.freq] % parts.interval
        self._steps = Steps(allowed_units(*clock[:limits]), parts.interval, remainder)
        self._units, mask = units_by_day(self._steps)
        periods = DayCycle(mask, len(self._units), 0) if self._inside else _NEVER
        super().__init__(_filter_for(parts), periods, start, last_wall, parts.count)

    def _whole_day(self, day: int) -> Sequence[int]:
        steps = self._steps
        return stepped_times(steps.allowed, steps.interval, steps.first_unit(day), self._inside)

    def _size(self, day: int) -> int:
        return self._units[day % len(self._units)] * len(self._inside)


_NEVER = DayCycle(0, 1, 0)
