"""Which days of a year lie in the periods that FREQ and INTERVAL step through, as masks."""

from datetime import date
from functools import lru_cache
from typing import Protocol

from duly.schedule.rules.days import months_of, week_start
from duly.schedule.rules.parts import Parts

_WIDTHS = {"DAILY": 1, "WEEKLY": 7, "MONTHLY": 1, "YEARLY": 12}  # In days, or else in months.


class Periods(Protocol):
    def in_year(self, year: int, kind: int, first_day: int) -> int:
        """A mask, which may run on past the year's end."""


class DayCycle:
    """A mask of `length` days, repeated for ever before and after the day `origin`."""

    __slots__ = ("_length", "_origin", "_repeated")

    def __init__(self, mask: int, length: int, origin: int) -> None:
        covered = length
        while covered < length + 366:  # So that a year may start anywhere in the first cycle.
            mask |= mask << covered
            covered *= 2
        self._repeated, self._length, self._origin = mask, length, origin

    def in_year(self, year: int, kind: int, first_day: int) -> int:
        return self._repeated >> (first_day - self._origin) % self._length

    def from_day(self, day: int) -> int:
        """A mask of at least a year, with `day` as bit 0."""
        return self.in_year(0, 0, day)


class _MonthCycle:
    """`width` months out of every `length`, from the month `origin`, counted from January of year 0."""

    __slots__ = ("_length", "_origin", "_width")

    def __init__(self, width: int, length: int, origin: int) -> None:
        self._width, self._length, self._origin = width, length, origin

    def in_year(self, year: int, kind: int, first_day: int) -> int:
        first = (self._origin - year * 12) % self._length
        return _months(kind, first, self._length, self._width) if first < 12 else 0


@lru_cache(maxsize=8192)
def _months(year: int, first: int, step: int, width: int) -> int:
    months = months_of(year)
    chosen = [month for start in range(first, 12, step) for month in months[start : start + width]]
    return sum(((1 << len(month)) - 1) << (month.start - months[0].start) for month in chosen)


def whole_day_periods(parts: Parts, start: date) -> Periods:
    """For a frequency of a day or longer."""
    if parts.freq == "DAILY":
        first = start.toordinal()
    elif parts.freq == "WEEKLY":
        first = week_start(start.toordinal(), parts.wkst)
    else:
        first = start.year * 12 + (start.month - 1 if parts.freq == "MONTHLY" else 0)
    width = _WIDTHS[parts.freq]
    length = width * parts.interval
    return _cycle(parts.freq, width, length, first % length)


@lru_cache(maxsize=256)  # Shared, as the rules of one interval have few ways to be in step.
def _cycle(freq: str, width: int, length: int, origin: int) -> Periods:
    if freq in ("DAILY", "WEEKLY"):
        return DayCycle((1 << width) - 1, length, origin)
    return _MonthCycle(width, length, origin)
