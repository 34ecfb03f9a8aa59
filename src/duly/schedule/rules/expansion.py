"""The wall times of an RRULE.

Nothing walks from DTSTART. The days of any year are one mask: those that the `BY` parts allow, within the
periods that the rule steps through. A search reads the masks of the years that it needs.
"""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime

from duly.schedule.rules.days import DayFilter, day_filter, year_of
from duly.schedule.rules.parts import FREQUENCIES, Parts
from duly.schedule.rules.periods import DayCycle, Periods, whole_day_periods
from duly.schedule.rules.times import STEP_SECONDS, allowed_units, steps, times_of_day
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


class _Expansion(RuleWalls):
    """The search for days. A subclass says what times a day has."""

    __slots__ = ("_filter", "_first_day", "_first_wall", "_last_day", "_last_wall", "_periods", "_recent")

    def __init__(
        self, days: DayFilter, periods: Periods, start: datetime, last_wall: int, count: int
    ) -> None:
        self._filter, self._periods = days, periods
        self._first_wall, self._first_day = to_wall(start), start.toordinal()
        self._recent = (0, 0, 0)
        self._last_wall = self._wall_number(count) if count else last_wall
        self._last_day = self._last_wall // DAY

    def times(self, day: int) -> Sequence[int]:
        if self._first_day < day < self._last_day:
            return self._uncut_times(day)
        if day != self._first_day and day != self._last_day:
            return ()
        times, midnight = self._uncut_times(day), day * DAY
        return times[
            bisect_left(times, self._first_wall - midnight) : bisect_right(times, self._last_wall - midnight)
        ]

    def nearest_day(self, day: int, step: int, limit: int | None = None) -> int | None:
        if step > 0:
            last = limit if limit and limit < self._last_day else self._last_day
            day = day if day > self._first_day else self._first_day
            while day <= last:
                first_day, next_year, mask = self._year(day)
                if mask := mask >> (day - first_day):
                    day += (mask & -mask).bit_length() - 1
                    return day if day <= last else None
                day = next_year
            return None
        first = limit if limit and limit > self._first_day else self._first_day
        day = day if day < self._last_day else self._last_day
        while day >= first:
            first_day, _, mask = self._year(day)
            if mask := mask & ((2 << (day - first_day)) - 1):
                day = first_day + mask.bit_length() - 1
                return day if day >= first else None
            day = first_day - 1
        return None

    def count(self, start: int, stop: int) -> int:
        start = start if start > self._first_wall else self._first_wall
        last = stop - 1 if stop <= self._last_wall else self._last_wall
        if start > last:
            return 0
        day, last_day = start // DAY, last // DAY
        total = 0
        while day <= last_day:
            first_day, next_year, mask = self._year(day)
            if last_day < next_year:
                mask &= (2 << (last_day - first_day)) - 1
            if mask := mask >> (day - first_day):
                total += self._total(day, mask)
                if mask & 1:  # Leave out the times before `start`, and then those after `last`.
                    total -= bisect_left(self._matching_day_times(day), start - day * DAY)
                if mask.bit_length() > last_day - day:
                    times = self._matching_day_times(last_day)
                    total -= len(times) - bisect_right(times, last % DAY)
            day = next_year
        return total

    @abstractmethod
    def _matching_day_times(self, day: int) -> Sequence[int]:
        """The times of a day that is in its year's mask."""

    @abstractmethod
    def _total(self, day: int, mask: int) -> int:
        """The number of times on the days of a mask whose bit 0 is `day`, all in one year."""

    def _uncut_times(self, day: int) -> Sequence[int]:
        """As if the rule had no start or end."""
        first_day, _, mask = self._year(day)
        return self._matching_day_times(day) if mask >> (day - first_day) & 1 else ()

    def _year(self, day: int) -> tuple[int, int, int]:
        """The year that holds a day: its first day, the day after it, and its mask."""
        year = self._recent
        if not year[0] <= day < year[1]:
            number, kind, first_day, next_year = year_of(day)
            mask = self._periods.in_year(number, kind, first_day)
            self._recent = year = first_day, next_year, mask and mask & self._filter.in_year(kind).mask
        return year

    def _wall_number(self, count: int) -> int:
        """The wall time at which COUNT runs out: found by whole years, and then by halves of the last."""
        day = self._first_day
        count += bisect_left(self._uncut_times(day), self._first_wall % DAY)
        while day * DAY < LAST_WALL:
            first_day, next_year, mask = self._year(day)
            mask >>= day - first_day
            if (in_year := mask and self._total(day, mask)) >= count:
                break
            day, count = next_year, count - in_year
        else:
            return LAST_WALL
        for width in (256, 128, 64, 32, 16, 8, 4, 2, 1):
            if (in_half := self._total(day, mask & ((1 << width) - 1))) < count:
                day, mask, count = day + width, mask >> width, count - in_half
        return day * DAY + self._matching_day_times(day)[count - 1]


def _filter_for(parts: Parts, positions: tuple[int, ...] = (), times_a_day: int = 0) -> DayFilter:
    days = parts.bymonth, parts.byweekno, parts.byyearday, parts.bymonthday, parts.byday
    return day_filter(parts.freq, *days, parts.wkst, positions, times_a_day)


class _SameEachDay(_Expansion):
    __slots__ = ("_times",)

    def __init__(self, parts: Parts, start: datetime, last_wall: int) -> None:
        self._times = times_of_day(parts.byhour, parts.byminute, parts.bysecond, parts.bysetpos)
        periods = whole_day_periods(parts, start) if self._times else _NEVER
        super().__init__(_filter_for(parts), periods, start, last_wall, parts.count)

    def _matching_day_times(self, day: int) -> Sequence[int]:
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

    def _matching_day_times(self, day: int) -> Sequence[int]:
        _, kind, first_day, _ = year_of(day)
        return [self._times[index] for index in self._filter.in_year(kind).picks[day - first_day]]

    def _total(self, day: int, mask: int) -> int:
        _, kind, first_day, _ = year_of(day)
        total, mask = 0, mask << (day - first_day)
        for n, days in self._filter.in_year(kind).days_by_picks.items():
            total += n * (mask & days).bit_count()
        return total


class _WithinDays(_Expansion):
    """An hourly, minutely or secondly rule. Its step need not divide the day."""

    __slots__ = ("_inside", "_steps")

    def __init__(self, parts: Parts, start: datetime, last_wall: int) -> None:
        # The parts down to the rule's own unit limit it. The smaller ones give the times inside each unit.
        clock = parts.byhour, parts.byminute, parts.bysecond
        limits = FREQUENCIES.index(parts.freq) - FREQUENCIES.index("DAILY")
        hours, minutes, seconds = [(0,) if n < limits else values for n, values in enumerate(clock)]
        self._inside = tuple(times_of_day(hours, minutes, seconds, parts.bysetpos))
        remainder = to_wall(start) // STEP_SECONDS[parts.freq] % parts.interval
        self._steps = steps(allowed_units(*clock[:limits]), parts.interval, remainder)
        periods = self._steps.days if self._inside else _NEVER
        super().__init__(_filter_for(parts), periods, start, last_wall, parts.count)

    def _matching_day_times(self, day: int) -> Sequence[int]:
        return self._steps.times(day, self._inside)

    def _total(self, day: int, mask: int) -> int:
        units = 0
        for n, days in self._steps.days_by_units:
            units += n * (mask & days.from_day(day)).bit_count()
        return units * len(self._inside)


_NEVER = DayCycle(0, 1, 0)
