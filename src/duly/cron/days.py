"""Which dates an expression matches."""

from datetime import date
from functools import cache
from itertools import compress

from duly.cron.fields import ALL_MONTH_DAYS, ALL_WEEK_DAYS, ALL_YEARS, MonthDays, WeekDays
from duly.cron.values import Values, from_mask, to_mask

_SUNDAY, _SATURDAY = 0, 6
_NO_DAYS = from_mask(0)


@cache  # There are 14 kinds of year.
def _month_shapes(first_weekday: int, length: int) -> tuple[int, ...]:
    shapes = [0]  # Months count from 1.
    for days in (31, length - 365 + 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31):
        shapes.append((days - 28) * 7 + first_weekday)
        first_weekday = (first_weekday + days) % 7
    return tuple(shapes)


# A month's matching days depend only on its shape: one of 4 lengths, starting on one of 7 weekdays.
# `_SHAPES[year][month]` numbers them 0-27. The calendar repeats every 400 years.
_SHAPES = [
    _month_shapes(date(year, 1, 1).isoweekday() % 7, (date(year + 1, 1, 1) - date(year, 1, 1)).days)
    for year in range(2000, 2400)
] * 25


class Days:
    """The day-of-month, month, day-of-week and year fields, taken together."""

    __slots__ = ("_by_shape", "either", "key", "month_days", "months", "week_days", "years")

    def __init__(
        self,
        month_days: MonthDays,
        months: Values,
        week_days: WeekDays,
        years: bytes = ALL_YEARS,
        *,
        either: bool = False,
    ) -> None:
        if either and (month_days.plain == ALL_MONTH_DAYS.plain or week_days.plain == ALL_WEEK_DAYS.plain):
            month_days, week_days, either = ALL_MONTH_DAYS, ALL_WEEK_DAYS, False
        self.month_days, self.months, self.week_days = month_days, months, week_days
        self.years, self.either = years, either
        self.key = (month_days, months.mask, week_days, years, either)
        self._by_shape: list[Values | None] = [None] * 28

    def in_month(self, year: int, month: int) -> Values:
        """The matching days of one month."""
        if self.months.at_least[month] != month or not self.years[year]:
            return _NO_DAYS
        shape = _SHAPES[year][month]
        return self._by_shape[shape] or self._learn(shape)

    def month_after(self, year: int, month: int) -> tuple[int, int, Values] | None:
        """The nearest later month that has matching days, as (year, month, days)."""
        while True:
            month = self.months.at_least[month + 1] or 0
            if not month:
                year, month = self.years.find(1, year + 1), self.months.first
                if year < 0:
                    return None
            days = self.in_month(year, month)
            if days.mask:
                return year, month, days

    def month_before(self, year: int, month: int) -> tuple[int, int, Values] | None:
        """The nearest earlier month that has matching days, as (year, month, days)."""
        while True:
            month = self.months.below[month] or 0
            if not month:
                year, month = self.years.rfind(1, 0, year), self.months.last
                if year < 0:
                    return None
            days = self.in_month(year, month)
            if days.mask:
                return year, month, days

    def has(self, day: date) -> bool:
        return self.in_month(day.year, day.month).at_least[day.day] == day.day

    def count(self, start: date, end: date) -> int:
        """The number of matching dates with `start <= date < end`."""
        year, month = start.year, start.month
        days = self.in_month(year, month)
        total = -days.rank[start.day]
        while month != end.month or year != end.year:
            total += len(days.members)
            year, month = (year, month + 1) if month < 12 else (year + 1, 1)
            days = self.in_month(year, month)
        return total + days.rank[end.day]

    def ever_match(self) -> bool:
        # Any 28 years within a century hold every kind of year.
        years = range(2000, 2028) if self.years == ALL_YEARS else self.listed_years()
        return any(self.in_month(year, month).mask for year in years for month in self.months.members)

    def listed_years(self) -> list[int]:
        return list(compress(range(len(self.years)), self.years))

    def _learn(self, shape: int) -> Values:
        extra_days, first_weekday = divmod(shape, 7)
        length = 28 + extra_days
        by_date = _month_day_mask(self.month_days, length, first_weekday)
        by_weekday = _week_day_mask(self.week_days, length, first_weekday)
        mask = by_date | by_weekday if self.either else by_date & by_weekday
        self._by_shape[shape] = days = from_mask(mask & ((2 << length) - 2))
        return days


def _month_day_mask(field: MonthDays, length: int, first_weekday: int) -> int:
    days = [length - offset for offset in field.before_last if offset < length]
    for day in (*field.nearest_weekday, *(length - offset for offset in field.weekday_before_last)):
        if not 1 <= day <= length:
            continue
        weekday = (first_weekday + day - 1) % 7
        if weekday == _SATURDAY:
            day += -1 if day > 1 else 2
        elif weekday == _SUNDAY:
            day += 1 if day < length else -2
        days.append(day)
    return field.plain | to_mask(days)


def _week_day_mask(field: WeekDays, length: int, first_weekday: int) -> int:
    def dates(weekday: int) -> range:
        return range(1 + (weekday - first_weekday) % 7, length + 1, 7)

    days = [day for weekday in range(7) if field.plain >> weekday & 1 for day in dates(weekday)]
    days += [day for weekday, n in field.nth for day in dates(weekday)[n - 1 : n]]
    days += [dates(weekday)[-1] for weekday in field.last]
    return to_mask(days)


EVERY_DAY = Days(ALL_MONTH_DAYS, from_mask(to_mask(range(1, 13))), ALL_WEEK_DAYS)
