"""Says what a pattern means, in one sentence.

cron-descriptor words some fields, but from its values and never from the text as written: given `*/7`
it says "every 7 minutes", which is false at the top of the hour. It is also loose about hours and about
how the fields combine, so those words are ours.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import groupby

from duly.cron.days import Days
from duly.cron.fields import (
    ALL_MONTH_DAYS,
    ALL_WEEK_DAYS,
    ALL_YEARS,
    MONTH_NAMES,
    WEEKDAY_NAMES,
    MonthDays,
    WeekDays,
)
from duly.cron.pattern import Pattern
from duly.cron.values import from_mask
from duly.cron.zones import UTC_ZONE, Zone

_MOST_TIMES_LISTED = 8

# Each field's place in a six-field expression, and the library's name for it.
_SECOND = 0, "SECONDS"
_MINUTE = 1, "MINUTES"
_DAY = 3, "DAYOFMONTH"
_WEEKDAY = 5, "DAYOFWEEK"


def describe(pattern: Pattern, zone: Zone) -> str:
    times = time_phrases(pattern.hours.members, pattern.minutes.members, pattern.seconds.members)
    sentence = ", ".join([*times, *_date_phrases(pattern.days)])
    return sentence[0].upper() + sentence[1:] + in_zone(zone)


def in_zone(zone: Zone) -> str:
    """What ends a sentence about local times."""
    return "" if zone is UTC_ZONE else f" ({'UTC' if zone.name[0] in '+-' else ''}{zone.name})"


def local_time(wall: datetime) -> str:
    return wall.replace(tzinfo=None).isoformat(" ", "seconds" if wall.second else "minutes")


def listed(phrases: Sequence[str]) -> str:
    return " and ".join(phrases) if len(phrases) < 3 else f"{', '.join(phrases[:-1])}, and {phrases[-1]}"


def time_phrases(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> list[str]:
    if len(seconds) * len(minutes) * len(hours) <= _MOST_TIMES_LISTED:
        clock = "{:02}:{:02}" if seconds == (0,) else "{:02}:{:02}:{:02}"
        return ["at " + listed([clock.format(h, m, s) for h in hours for m in minutes for s in seconds])]
    if seconds == minutes == (0,):
        if step := _even_step(hours, 24):
            return ["every hour" if step == 1 else f"every {step} hours from 00:00"]
        return ["on the hour", listed([_on_the_hour(run) for run in _runs(hours)])]
    phrases = [] if seconds == (0,) else [_sixtieths(_SECOND, seconds)]
    if len(minutes) == 60:
        phrases = phrases or ["every minute"]
    elif len(seconds) == 1:
        phrases.append(_sixtieths(_MINUTE, minutes))
    else:
        phrases.append(f"during {counted('minute', minutes)} of the hour")
    if hours[-1] - hours[0] >= len(hours):
        phrases.append(f"during {counted('hour', hours)} of the day")
    elif len(hours) < 24:
        phrases.append(f"between {hours[0]:02}:00 and {hours[-1]:02}:59")
    return phrases


def _on_the_hour(run: list[int]) -> str:
    return f"at {run[0]:02}:00" if len(run) == 1 else f"from {run[0]:02}:00 through {run[-1]:02}:00"


def _date_phrases(days: Days) -> list[str]:
    by_date, by_weekday = _month_day_phrase(days.month_days), _week_day_phrase(days.week_days)
    if not by_date or not by_weekday:
        phrases = [by_date or by_weekday]
    elif days.either:
        phrases = [f"{by_date} or {by_weekday}"]
    else:
        phrases = [by_date, f"but only when that falls {by_weekday}"]
    if len(days.months.members) < 12:
        # After an "or", a bare "in June" would seem to belong to the weekday alone.
        lead = "in both cases only in " if days.either else "only in "
        phrases.append(lead + month_names(days.months.members))
    if days.years != ALL_YEARS:
        phrases.append("in " + _years(days.listed_years()))
    return [phrase for phrase in phrases if phrase]


def _month_day_phrase(field: MonthDays) -> str:
    if field.plain == ALL_MONTH_DAYS.plain:
        return ""
    plain = from_mask(field.plain).members
    phrases = [f"on {counted('day', plain)} of the month"] if plain else []
    for offset in field.before_last:
        phrase = _wording(_DAY, f"L-{offset}" if offset else "L")
        phrases.append(phrase.replace("1 days", "1 day") if offset == 1 else phrase)
    phrases += [_wording(_DAY, f"{day}W") for day in field.nearest_weekday]
    for offset in field.weekday_before_last:
        before_last = f"{offset} day{'s' * (offset > 1)} before the last day of the month"
        phrases.append(f"on the weekday nearest {before_last}" if offset else _wording(_DAY, "LW"))
    return listed(phrases)


def _week_day_phrase(field: WeekDays) -> str:
    if field.plain == ALL_WEEK_DAYS.plain:
        return ""
    monday_first = sorted(day or 7 for day in from_mask(field.plain).members)
    phrases = ["on " + weekday_names(monday_first)] if field.plain else []
    phrases += [_wording(_WEEKDAY, f"{day}#{n}") for day, n in field.nth]
    phrases += [_wording(_WEEKDAY, f"{day}L") for day in field.last]
    return listed(phrases)


def _years(years: list[int]) -> str:
    step = years[1] - years[0] if len(years) > _MOST_TIMES_LISTED else 1
    if step > 1 and years == list(range(years[0], years[-1] + 1, step)):
        return f"years {step} apart from {years[0]} through {years[-1]}"
    return _numbers(years)


def month_names(months: Sequence[int]) -> str:
    return _names(MONTH_NAMES, months)


def weekday_names(from_monday_as_1: Sequence[int]) -> str:
    return _names((*WEEKDAY_NAMES[1:], WEEKDAY_NAMES[0]), from_monday_as_1)


def _names(names: Sequence[str], from_1: Sequence[int]) -> str:
    return listed([" through ".join(names[n - 1] for n in _ends(run)) for run in _runs(from_1)])


def _numbers(numbers: Sequence[int]) -> str:
    return listed([" through ".join(map(str, _ends(run))) for run in _runs(numbers)])


def counted(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' * (len(numbers) > 1)} {_numbers(numbers)}"


def _sixtieths(field: tuple[int, str], numbers: Sequence[int]) -> str:
    """Seconds or minutes, with "every" only for a step that is even all the way round."""
    if step := _even_step(numbers, 60):
        return _wording(field, "*" if step == 1 else f"*/{step}")
    phrase = _wording(field, ",".join("-".join(map(str, _ends(run))) for run in _runs(numbers)))
    return "at " + phrase.removeprefix("at ")


def _even_step(numbers: Sequence[int], size: int) -> int | None:
    step = numbers[1] if len(numbers) > 1 else 0
    return step if step and size % step == 0 and list(numbers) == list(range(0, size, step)) else None


def _runs(numbers: Sequence[int]) -> list[list[int]]:
    """Groups consecutive numbers. A pair reads better as two numbers than as a range."""
    runs = []
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs += [run] if len(run) > 2 else [[number] for number in run]
    return runs


def _ends(run: list[int]) -> list[int]:
    return [run[0], run[-1]] if len(run) > 1 else run


@lru_cache(maxsize=1024)
def _wording(field: tuple[int, str], text: str) -> str:
    # Slow to load, and most sentences do not need it.
    from cron_descriptor import DescriptionTypeEnum, ExpressionDescriptor  # type: ignore[import-untyped]

    place, kind = field
    # Not zeros or stars in the time fields: the library words those differently beside one another.
    fields = ["1", "1", "1", "*", "*", "*"]
    fields[place] = text
    descriptor = ExpressionDescriptor(
        " ".join(fields), locale_code="en_US", six_field_expression_has_seconds=True
    )
    return str(descriptor.get_description(DescriptionTypeEnum[kind])).removeprefix(", ")
