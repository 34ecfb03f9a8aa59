"""Which days of a year a rule's `BY` parts allow.

Days are ordinals. A mask has a bit for each day of one year, with 1 January as bit 0.
"""

from calendar import isleap
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

from duly.cron.values import to_mask

T = TypeVar("T")


def new_year(year: int) -> int:
    """The ordinal of 1 January, also for the year after 9999."""
    past = year - 1
    return past * 365 + past // 4 - past // 100 + past // 400 + 1


@cache  # Asked only about one year of each kind.
def months_of(year: int) -> tuple[range, ...]:
    starts = [date(year, month, 1).toordinal() for month in range(1, 13)]
    return tuple(range(*ends) for ends in pairwise([*starts, new_year(year + 1)]))


def week_start(day: int, first_weekday: int) -> int:
    return day - (day - 1 - first_weekday) % 7  # Day 1 was a Monday.


def pick(items: Sequence[T], positions: Iterable[int]) -> list[T]:
    """Those at the positions that exist, where 1 is the first and -1 the last."""
    return [items[n - (n > 0)] for n in positions if abs(n) <= len(items)]


def _kind(year: int) -> tuple[int, bool, bool, bool]:
    return new_year(year) % 7, isleap(year - 1), isleap(year), isleap(year + 1)


# Years of one kind have the same days, weekdays and week numbers. These 28 years hold one of each kind,
# and the calendar repeats every 400 years.
_BY_KIND = {_kind(year): year for year in range(2002, 2030)}
_ALIKE = [_BY_KIND[_kind(year)] for year in range(2000, 2400)]


@lru_cache(maxsize=8192)
def year_of(day: int) -> tuple[int, int, int, int]:
    """The year that holds a day: its number, a year of the same kind, its first day and the day after it."""
    year = date.fromordinal(day).year
    return year, _ALIKE[year % 400], new_year(year), new_year(year + 1)


class Selection(NamedTuple):
    """The allowed days of a year, and what BYSETPOS has picked on them."""

    mask: int
    picks: dict[int, list[int]]  # By a day's bit, the indexes of its times.
    days_by_picks: dict[int, int]  # By a number of times, a mask of the days that have so many.


class DayFilter:
    """The parts that choose days, with the gaps filled from DTSTART. Get one from `day_filter`."""

    def __init__(
        self,
        freq: str,
        months: tuple[int, ...],
        weeks: tuple[int, ...],
        year_days: tuple[int, ...],
        month_days: tuple[int, ...],
        weekdays: tuple[tuple[int, int], ...],
        first_weekday: int,
        positions: tuple[int, ...],
        times_a_day: int,
    ) -> None:
        self._freq, self._first_weekday = freq, first_weekday
        self._months, self._weeks, self._year_days = months, weeks, year_days
        self._month_days, self._weekdays = month_days, weekdays
        self._positions, self._times_a_day = positions, times_a_day
        self._by_kind: dict[int, Selection] = {}

    def in_year(self, kind: int) -> Selection:
        return self._by_kind.get(kind) or self._learn(kind)

    def _learn(self, year: int) -> Selection:
        whole, months = range(new_year(year), new_year(year + 1)), months_of(year)
        days = self._allowed(year, whole, months)
        picks: dict[int, list[int]] = {}
        if self._positions:
            for period in self._periods(whole, months):
                chosen = sorted(days.intersection(period))
                for place in sorted(set(pick(range(len(chosen) * self._times_a_day), self._positions))):
                    day, time = divmod(place, self._times_a_day)
                    picks.setdefault(chosen[day] - whole.start, []).append(time)
            days = {whole.start + bit for bit in picks}
        bits = [day - whole.start for day in days if day in whole]
        days_by_picks: dict[int, int] = {}
        for bit in bits if picks else ():
            days_by_picks[len(picks[bit])] = days_by_picks.get(len(picks[bit]), 0) | 1 << bit
        self._by_kind[year] = selection = Selection(to_mask(bits), picks, days_by_picks)
        return selection

    def _allowed(self, year: int, whole: range, months: Sequence[range]) -> set[int]:
        # A week can reach into the years on either side.
        numbered = [(12, range(whole.start - 31, whole.start)), (1, range(whole.stop, whole.stop + 31))]
        numbered += enumerate(months, 1)
        chosen = [days for number, days in numbered if not self._months or number in self._months]
        allowed = set(chain.from_iterable(chosen))
        if self._month_days:
            allowed &= {day for month in chosen for day in pick(month, self._month_days)}
        if self._year_days:
            allowed &= set(pick(whole, self._year_days))
        if self._weeks:
            allowed &= {first + n for first in self._numbered_weeks(year) for n in range(7)}
        if self._weekdays:
            scopes = [whole] if self._freq == "YEARLY" and not self._months else chosen
            allowed &= {day for scope in scopes for day in self._on_weekdays(scope)}
        return allowed

    def _numbered_weeks(self, year: int) -> Iterable[int]:
        """The first days of the chosen weeks. Week 1 is the one that holds 4 January."""
        firsts = [week_start(new_year(near) + 3, self._first_weekday) for near in range(year - 1, year + 3)]
        for first, stop in pairwise(firsts):
            yield from pick(range(first, stop, 7), self._weeks)

    def _on_weekdays(self, scope: range) -> Iterable[int]:
        for n, weekday in self._weekdays:
            days = range(week_start(scope.start + 6, weekday), scope.stop, 7)
            yield from pick(days, [n]) if n else days

    def _periods(self, whole: range, months: Sequence[range]) -> Sequence[range]:
        if self._freq == "WEEKLY":
            firsts = range(week_start(whole.start, self._first_weekday), whole.stop, 7)
            return [range(first, first + 7) for first in firsts]
        return months if self._freq == "MONTHLY" else [whole]


day_filter = lru_cache(maxsize=4096)(DayFilter)  # Shared, as many rules differ only in DTSTART.
