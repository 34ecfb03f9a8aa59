"""Remarks for a person reading a schedule: what it does that they may not expect."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from duly.cron.days import Days
from duly.cron.dialects import difference_at_home, is_one_time
from duly.cron.expression import Cron
from duly.cron.fields import ALL_MONTH_DAYS, ALL_WEEK_DAYS, DAY, HOUR, MINUTE, MONTH, SECOND, Unit
from duly.cron.parser import all_fields
from duly.cron.pattern import Pattern
from duly.cron.timeline import require_aware
from duly.cron.values import Values, from_mask
from duly.cron.zoned import Zoned
from duly.cron.zones import Span

_SHORTEST_MONTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_ONE_SECOND = timedelta(seconds=1)


def surprises(cron: Cron) -> list[str]:
    """A sentence for each classic misreading that applies to `cron`; none for an ordinary expression."""
    pattern, words = cron._walls, cron.expression.split()
    if is_one_time(words):
        return []
    second, minute, hour, day, month, _, _ = fields = all_fields(words, cron.dialect)
    difference = difference_at_home(fields, cron.dialect)
    is_systemd = cron.dialect == "systemd"  # There a weekday with a date is the usual way to say "both".
    return [
        *([f"{difference}."] if difference else []),
        *([] if is_systemd else _both_day_fields(pattern.days)),
        *_uneven_step(second, pattern.seconds, SECOND, "minute"),
        *_uneven_step(minute, pattern.minutes, MINUTE, "hour"),
        *_uneven_step(hour, pattern.hours, HOUR, "day"),
        *_uneven_step(day, from_mask(pattern.days.month_days.plain), DAY, "month"),
        *_uneven_step(month, pattern.days.months, MONTH, "year"),
        *_missing_days(day, pattern.days, "*-*~01" if is_systemd else "L"),
        *_bursts(pattern),
    ]


def shortest_month(months: Iterable[int]) -> int:
    return min(_SHORTEST_MONTHS[month - 1] for month in months)


def short_months(day: int, last_day: str) -> str:
    return f"Day {day} is skipped in months too short to have it; `{last_day}` is the last day of any month."


def clock_change(ticks: Zoned, fire_time: datetime) -> str | None:
    """A short note if a clock change has moved, merged or repeated the tick at `fire_time`."""
    instant = require_aware(fire_time).astimezone(UTC)
    span = ticks._zone.span_at(instant)
    wall = instant + span.offset
    if span.skipped and instant == span.start:
        before_jump = wall - span.skipped - _ONE_SECOND
        first = ticks._walls.after(before_jump)
        if first and first < wall:
            return skipped_times(span, first, ticks._walls.count(before_jump, wall))
    if span.repeated:
        return f"repeated: the clock went back, and this is the second {_clock(wall)}"
    return first_pass(instant.astimezone(ticks._zone.tzinfo), fires_again=ticks._fires_on_both_passes())


def skipped_times(span: Span, first: datetime, ticks: int) -> str:
    """For so many ticks that came together when the clock jumped over `first`."""
    landing = span.start + span.offset
    jump = f"the clock jumps from {_clock(landing - span.skipped)} to {_clock(landing)}"
    if span.skipped.days:
        jump = "the clock skips a whole day"
    return f"moved from {_clock(first)}: {jump}" if ticks == 1 else f"{ticks} ticks merged: {jump}"


def first_pass(local: datetime, *, fires_again: bool) -> str | None:
    """A note if the clock will show this time again."""
    if local.replace(fold=1).utcoffset() == local.utcoffset():
        return None
    passes = "both passes" if fires_again else "the first pass only"
    return f"{_clock(local)} is repeated when the clock goes back; it fires on {passes}"


def _clock(wall: datetime) -> str:
    return f"{wall:%H:%M:%S}".removesuffix(":00")


def _both_day_fields(days: Days) -> Iterator[str]:
    if days.either:
        yield "Both day fields are restricted, so it fires when either one matches, not only when both do."
    elif days.month_days.plain != ALL_MONTH_DAYS.plain and days.week_days.plain != ALL_WEEK_DAYS.plain:
        yield "Both day fields are restricted, and here it fires only on the days that match both."


def _uneven_step(text: str, values: Values, unit: Unit, cycle: str) -> Iterator[str]:
    """For a step that runs to the end of its field, and so looks like an interval."""
    start, slash, step = text.partition("/")
    if not slash or not step.isdigit() or int(step) <= 1 or not (start in ("*", "?", "") or start.isdigit()):
        return
    members = values.members
    gaps = {later - earlier for earlier, later in pairwise((*members, members[0] + unit.size))}
    if unit is DAY or gaps != {int(step)}:
        noun = unit.name.split()[0]
        remedy = f"; for an even interval use `@every {int(step)}{unit.every}`" if unit.every else ""
        yield (
            f"`{text}` is not an even {int(step)} {noun}s apart: it starts again "
            f"from {noun} {values.first} each {cycle}{remedy}."
        )


def _missing_days(text: str, days: Days, last_day: str) -> Iterator[str]:
    field = days.month_days
    named = (*from_mask(field.plain).members, *field.nearest_weekday)
    shortest = shortest_month(days.months.members)
    # `*/2` and `25-31` only run out at the month's end, and `L` covers it.
    late = [day for day in named if day > shortest and {str(day), f"{day}W"} & set(text.upper().split(","))]
    if named and min(named) > shortest:
        late = list(named)
    if late and 0 not in field.before_last and field.plain != ALL_MONTH_DAYS.plain:
        yield short_months(min(late), last_day)
    if any(n == 5 for _, n in days.week_days.nth):
        yield "Months with no fifth such weekday are skipped; `FRIL` is the last Friday of any month."


def _bursts(pattern: Pattern) -> Iterator[str]:
    """A star left in a small field, beneath a field that picks out separate hours or minutes."""
    seconds, minutes, hours = pattern.seconds.members, pattern.minutes.members, pattern.hours.members
    if len(seconds) == 60 and _scattered(minutes):
        yield "Seconds is `*`, so it fires 60 times in each matching minute; write `0` for just one."
    if len(minutes) == 60 and _scattered(hours):
        times = 60 * len(seconds)
        yield f"Minutes is `*`, so it fires {times} times in each matching hour; write `0` for just one."


def _scattered(members: tuple[int, ...]) -> bool:
    return all(later - earlier > 1 for earlier, later in pairwise(members))
