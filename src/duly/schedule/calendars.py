"""Business calendars: dropping or moving the ticks that fall on closed days."""

from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import takewhile

from duly.cron import CronError
from duly.cron.days import EVERY_DAY
from duly.cron.pattern import Pattern
from duly.cron.timeline import Timeline
from duly.cron.zones import SECOND, Span, Zone
from duly.schedule.intervals import EPOCH, Interval, epoch_second, last_second_before

# Which way each `if_closed` moves a tick, in days.
SHIFTS = {"skip": 0, "next": 1, "previous": -1}

# How far a search goes: longer than the 40 years that a 29 February can take to fall on a given weekday.
_HORIZON_YEARS = 50
_HORIZON_DAYS = _HORIZON_YEARS * 366
_DAY_SECONDS = 86400
_EPOCH_DAY = EPOCH.toordinal()
_LAST_DAY = date.max.toordinal()

# Gives the nearest day that has ticks before the calendar moves any, from a day on in a direction.
_DaySearch = Callable[[int, int], int | None]


def _never_opens(day: int) -> CronError:
    return CronError(
        f"the calendar never opens for this schedule: `open_on` allows no tick within {_HORIZON_YEARS} "
        f"years of {date.fromordinal(min(max(day, 1), _LAST_DAY))}; it must return true for an open day"
    )


class Calendar:
    """The user's predicate and the way ticks move. Days are ordinals, and answers are never cached."""

    __slots__ = ("_open_on", "shift")

    def __init__(self, open_on: Callable[[date], object], if_closed: str) -> None:
        self._open_on = open_on
        self.shift = SHIFTS[if_closed]

    def is_open(self, day: int) -> bool:
        return 1 <= day <= _LAST_DAY and bool(self._open_on(date.fromordinal(day)))

    def nearest_open(self, day: int, step: int) -> int | None:
        return next(filter(self.is_open, _days_from(day, step)), None)

    def moved_onto(self, day: int) -> Iterator[int]:
        """The closed days whose ticks move to the open `day`."""
        neighbours = _days_from(day - self.shift, -self.shift) if self.shift else ()
        return takewhile(lambda other: not self.is_open(other), neighbours)

    def firing_day(self, matching_day: _DaySearch, start: int, step: int) -> int | None:
        """The nearest day, from `start` on in the direction of `step`, on which ticks land."""
        day = self._landing_day(matching_day, start, step)
        # A calendar may begin or end. Only one that lets nothing through, either way, is a mistake.
        if day is None and matching_day(start, step) and not self._landing_day(matching_day, start, -step):
            raise _never_opens(start)
        return day

    def _landing_day(self, matching_day: _DaySearch, start: int, step: int) -> int | None:
        if not self.shift:
            first = day = matching_day(start, step)
            while first and day and abs(day - first) < _HORIZON_DAYS:
                if self.is_open(day):
                    return day
                day = matching_day(day + step, step)
            return None
        if self.shift == step:  # Ticks of the closed days just behind `start` are still to come.
            source: int | None = start - step * sum(1 for _ in self.moved_onto(start))
        else:  # Ticks of the closed days just ahead have moved behind it.
            source = self.nearest_open(start, step)
        source = source and matching_day(source, step)
        return source and self.nearest_open(source, self.shift)


def _days_from(day: int, step: int) -> range:
    return range(day, min(max(day + step * _HORIZON_DAYS, 0), _LAST_DAY + 1), step)


class OpenPattern:
    """A pattern seen through a calendar. Its times are the same every day, so only the dates change."""

    __slots__ = ("_calendar", "_daily", "_pattern", "hours")

    def __init__(self, pattern: Pattern, calendar: Calendar) -> None:
        self._pattern, self._calendar, self.hours = pattern, calendar, pattern.hours
        self._daily = Pattern(pattern.seconds, pattern.minutes, pattern.hours, EVERY_DAY)

    def after(self, wall: datetime) -> datetime | None:
        return self._on_firing_day(self._daily.after(wall), 1)

    def before(self, wall: datetime) -> datetime | None:
        return self._on_firing_day(self._daily.before(wall), -1)

    def count(self, start: datetime, end: datetime) -> int:
        total = 0
        for day in filter(self._fires_on, range(start.toordinal(), end.toordinal() + 1)):
            since = start if day == start.toordinal() else _last_moment(day - 1)
            total += self._daily.count(since, min(end, _last_moment(day)))
        return total

    def walk(self, match: datetime, step: int) -> Iterator[datetime]:
        nearest = self.after if step > 0 else self.before
        wall: datetime | None = match
        while wall:
            yield wall
            wall = nearest(wall)

    def _fires_on(self, day: int) -> bool:
        def matches(day: int) -> bool:
            return self._pattern.days.has(date.fromordinal(day))

        calendar = self._calendar
        return calendar.is_open(day) and (matches(day) or any(map(matches, calendar.moved_onto(day))))

    def _on_firing_day(self, wall: datetime | None, step: int) -> datetime | None:
        """`wall` if its day fires, or else the nearest time on the nearest day that does."""
        if wall is None:
            return None
        today = wall.toordinal()
        day = self._calendar.firing_day(self._matching_day, today, step)
        if day is None:
            return None
        if day == today:
            return wall
        return self._daily.after(_last_moment(day - 1)) if step > 0 else self._daily.before(_last_moment(day))

    def _matching_day(self, start: int, step: int) -> int | None:
        if not 1 <= start <= _LAST_DAY:
            return None
        if self._pattern.days.has(date.fromordinal(start)):
            return start
        wall = (self._pattern.after if step > 0 else self._pattern.before)(_last_moment(start))
        return wall.toordinal() if wall else None


def _last_moment(day: int) -> datetime:
    return datetime.combine(date.fromordinal(day), time.max, UTC)


class OpenInterval(Timeline):
    """An interval seen through a calendar.

    Its times differ from day to day, so it is worked out one stretch at a time: a run of
    instants, in seconds from the epoch, that share a local date and an offset.
    """

    __slots__ = ("_calendar", "_origin", "_period", "_zone")

    # A margin at each end of time keeps every neighbouring date representable.
    _FIRST = (4 - _EPOCH_DAY) * _DAY_SECONDS
    _LAST = (_LAST_DAY - 3 - _EPOCH_DAY) * _DAY_SECONDS

    def __init__(self, interval: Interval, zone: Zone, calendar: Calendar) -> None:
        self._period, self._origin = interval.seconds, interval.origin
        self._zone, self._calendar = zone, calendar

    def next_after(self, t: datetime) -> datetime | None:
        return self._nearest(max(epoch_second(t) + 1, self._FIRST), 1)

    def prev_before(self, t: datetime) -> datetime | None:
        return self._nearest(min(last_second_before(t), self._LAST), -1)

    def count(self, a: datetime, b: datetime) -> int:
        total = 0
        for runs in self._stretches(max(epoch_second(a) + 1, self._FIRST), epoch_second(b), 1):
            total += len(runs.pop()) if len(runs) == 1 else len(set().union(*runs))
        return total

    def _nearest(self, start: int, step: int) -> datetime | None:
        reach = step * (_HORIZON_DAYS * _DAY_SECONDS + self._period)
        for runs in self._stretches(start, start + reach, step):
            second = min(run[0] for run in runs) if step > 0 else max(run[-1] for run in runs)
            return EPOCH + timedelta(seconds=second)
        if self._FIRST <= start <= self._LAST and not any(self._stretches(start, start - reach, -step)):
            raise _never_opens(start // _DAY_SECONDS + _EPOCH_DAY)
        return None

    def _stretches(self, start: int, end: int, step: int) -> Iterator[set[range]]:
        """The ticks of each stretch that has any, from `start` to `end` inclusive. Runs may overlap."""
        lowest, highest = (start, end) if step > 0 else (end, start)
        lowest, highest = max(lowest, self._FIRST), min(highest, self._LAST)
        while lowest <= start <= highest:
            span = self._zone.span_at(EPOCH + timedelta(seconds=start))
            day = (start + span.offset // SECOND) // _DAY_SECONDS + _EPOCH_DAY
            stretch = _stretch(span, day)
            wanted = range(max(stretch.start, lowest), min(stretch.stop, highest + 1))
            if runs := {run for ticks in self._ticks(span, day, stretch) if (run := _within(ticks, wanted))}:
                yield runs
            start = stretch.stop if step > 0 else stretch.start - 1

    def _ticks(self, span: Span, day: int, stretch: range) -> Iterator[range]:
        offset = span.offset // SECOND
        if self._calendar.is_open(day):
            yield self._multiples(stretch)
            if not span.repeated:
                yield from (_shifted(walls, -offset) for walls in self._moved_walls(day))
        if span.skipped and (jump := epoch_second(span.start)) == stretch.start:
            skipped = range(jump + offset - span.skipped // SECOND, jump + offset)
            days = {wall // _DAY_SECONDS + _EPOCH_DAY for wall in (skipped[0], skipped[-1])}
            moved = (
                walls for day in filter(self._calendar.is_open, days) for walls in self._moved_walls(day)
            )
            if any(_within(walls, skipped) for walls in moved):
                yield range(jump, jump + 1)

    def _moved_walls(self, day: int) -> Iterator[range]:
        """The wall times, on the open `day`, of the ticks that move there."""
        for closed in self._calendar.moved_onto(day):
            if not 2 < closed < _LAST_DAY - 1:
                return
            for span in self._zone.spans(_last_moment(closed - 2), _last_moment(closed + 1)):
                distance = span.offset // SECOND + (day - closed) * _DAY_SECONDS
                yield _shifted(self._multiples(_stretch(span, closed)), distance)

    def _multiples(self, seconds: range) -> range:
        first = seconds.start + (self._origin - seconds.start) % self._period
        return range(first, seconds.stop, self._period)


def _stretch(span: Span, day: int) -> range:
    midnight = (day - _EPOCH_DAY) * _DAY_SECONDS - span.offset // SECOND
    return range(
        max(midnight, epoch_second(span.start)), min(midnight + _DAY_SECONDS, epoch_second(span.end))
    )


def _shifted(run: range, by: int) -> range:
    return range(run.start + by, run.stop + by, run.step)


def _within(run: range, bounds: range) -> range:
    start = max(run.start, bounds.start + (run.start - bounds.start) % run.step)
    return range(start, min(run.stop, bounds.stop), run.step)
