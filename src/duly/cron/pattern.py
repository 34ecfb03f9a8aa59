"""The search: which readings of a wall clock match the fields.

A wall time here is a datetime labelled UTC, so that it differs from an instant by a plain offset.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from duly.cron.days import Days
from duly.cron.values import Values

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


class Pattern:
    """The fields of an expression, with no zone."""

    __slots__ = ("days", "hours", "minutes", "seconds")

    def __init__(self, seconds: Values, minutes: Values, hours: Values, days: Days) -> None:
        self.seconds = seconds
        self.minutes = minutes
        self.hours = hours
        self.days = days

    def after(self, wall: datetime) -> datetime | None:
        """The first match later than `wall`. As in an odometer, the smallest field that can advance does."""
        year, month, day = wall.year, wall.month, wall.day
        hours, minutes, seconds = self.hours, self.minutes, self.seconds
        days = self.days.in_month(year, month)
        if days.at_least[day] == day:
            hour = wall.hour
            if hours.at_least[hour] == hour:
                minute = wall.minute
                if minutes.at_least[minute] == minute and (to := seconds.at_least[wall.second + 1]):
                    return datetime(year, month, day, hour, minute, to, 0, UTC)
                if to := minutes.at_least[minute + 1]:
                    return datetime(year, month, day, hour, to, seconds.first, 0, UTC)
            if to := hours.at_least[hour + 1]:
                return datetime(year, month, day, to, minutes.first, seconds.first, 0, UTC)
        to = days.at_least[day + 1]
        if to is None:
            found = self.days.month_after(year, month)
            if found is None:
                return None
            year, month, days = found
            to = days.first
        return datetime(year, month, to, hours.first, minutes.first, seconds.first, 0, UTC)

    def before(self, wall: datetime) -> datetime | None:
        """The last match earlier than `wall`."""
        year, month, day = wall.year, wall.month, wall.day
        hours, minutes, seconds = self.hours, self.minutes, self.seconds
        days = self.days.in_month(year, month)
        if days.at_least[day] == day:
            hour = wall.hour
            if hours.at_least[hour] == hour:
                minute = wall.minute
                if minutes.at_least[minute] == minute:
                    to = seconds.below[wall.second + (wall.microsecond > 0)]
                    if to is not None:
                        return datetime(year, month, day, hour, minute, to, 0, UTC)
                if (to := minutes.below[minute]) is not None:
                    return datetime(year, month, day, hour, to, seconds.last, 0, UTC)
            if (to := hours.below[hour]) is not None:
                return datetime(year, month, day, to, minutes.last, seconds.last, 0, UTC)
        to = days.below[day]
        if to is None:
            found = self.days.month_before(year, month)
            if found is None:
                return None
            year, month, days = found
            to = days.last
        return datetime(year, month, to, hours.last, minutes.last, seconds.last, 0, UTC)

    def count(self, start: datetime, end: datetime) -> int:
        """The number of matches with `start < wall <= end`."""
        per_day = len(self.hours.members) * len(self.minutes.members) * len(self.seconds.members)
        return self.days.count(start, end) * per_day - self._so_far_today(start) + self._so_far_today(end)

    def walk(self, match: datetime, step: int) -> Iterator[datetime]:
        """Every match from `match` itself onward, or with a `step` of -1 backward.

        Each is an offset from its month's first match. Most offsets are zero, and those are not added.
        """
        hour0, minute0, second0 = self.hours.first, self.minutes.first, self.seconds.first
        hours = _offsets(self.hours, _HOUR)
        moments = _offsets_in_hour(self.minutes, self.seconds)
        moment = self.minutes.rank[match.minute] * len(self.seconds.members) + self.seconds.rank[match.second]
        year, month = match.year, match.month
        days = self.days.in_month(year, month)
        dates = _offsets(days, _DAY)
        dates_left, dates = dates[days.rank[match.day] :: step], dates[::step]
        hours_left, hours = hours[self.hours.rank[match.hour] :: step], hours[::step]
        moments_left, moments = moments[moment::step], moments[::step]
        next_month = self.days.month_after if step > 0 else self.days.month_before
        while True:
            in_month = datetime(year, month, days.first, hour0, minute0, second0, 0, UTC)
            for date in dates_left:
                in_day = in_month + date if date else in_month
                for hour in hours_left:
                    in_hour = in_day + hour if hour else in_day
                    for offset in moments_left:
                        yield in_hour + offset if offset else in_hour
                    moments_left = moments
                hours_left = hours
            found = next_month(year, month)
            if found is None:
                return
            if found[2] is not days:
                dates = _offsets(found[2], _DAY)[::step]
            year, month, days = found
            dates_left = dates

    def _so_far_today(self, wall: datetime) -> int:
        """The number of matches from midnight up to and including `wall`."""
        if not self.days.has(wall):
            return 0
        hours, minutes, seconds = self.hours, self.minutes, self.seconds
        hour, minute = wall.hour, wall.minute
        whole_minutes = hours.rank[hour] * len(minutes.members)
        in_this_minute = 0
        if hours.at_least[hour] == hour:
            whole_minutes += minutes.rank[minute]
            if minutes.at_least[minute] == minute:
                in_this_minute = seconds.rank[wall.second + 1]
        return whole_minutes * len(seconds.members) + in_this_minute


@lru_cache(maxsize=1024)
def _offsets(values: Values, unit: timedelta) -> tuple[timedelta, ...]:
    return tuple(unit * (n - values.first) for n in values.members)


@lru_cache(maxsize=128)
def _offsets_in_hour(minutes: Values, seconds: Values) -> tuple[timedelta, ...]:
    in_minute = _offsets(seconds, timedelta(seconds=1))
    return tuple(
        minute + second for minute in _offsets(minutes, timedelta(minutes=1)) for second in in_minute
    )
