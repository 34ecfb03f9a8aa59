"""Reads one field of an expression."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from duly.cron.errors import CronError
from duly.cron.values import Values, from_mask, to_mask

# Not the `calendar` module's, which follow the locale.
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_OTHER_SPELLINGS = {"Tuesday": "Tues", "Thursday": "Thurs"}


class Unit:
    """What one field counts: `size` values from `low`. Weekdays allow one more, as Sunday has two numbers.

    `every` is the unit's letter in an `@every` interval, if it has one. `star` is the first and last
    value of `*`, if not the usual ones; names stand for values between those two.
    """

    def __init__(
        self,
        name: str,
        low: int,
        high: int,
        names: tuple[str, ...] = (),
        every: str = "",
        star: tuple[int, int] | None = None,
    ) -> None:
        self.name, self.low, self.high = name, low, high
        self.size = len(names) or high - low + 1
        self.every = every
        self.star = star or (low, low + self.size - 1)
        self.hint = f"{low}-{high}" + (" or " + f"{names[0][:3]}-{names[-1][:3]}".upper() if names else "")
        self.numbers: Mapping[str, int] = {
            spelling.upper(): n if n >= self.star[0] else n + self.size
            for n, word in enumerate(names, low)
            for spelling in (word, word[:3], _OTHER_SPELLINGS.get(word, word))
        }


SECOND = Unit("second", 0, 59, every="s")
MINUTE = Unit("minute", 0, 59, every="m")
HOUR = Unit("hour", 0, 23, every="h")
DAY = Unit("day of month", 1, 31, every="d")
MONTH = Unit("month", 1, 12, MONTH_NAMES)
WEEKDAY = Unit("day of week", 0, 7, WEEKDAY_NAMES)
WEEKDAY_FROM_ONE = Unit("day of week", 1, 7, WEEKDAY_NAMES)
WEEKDAY_TO_SUNDAY = Unit("day of week", 0, 7, WEEKDAY_NAMES, star=(1, 7))
YEAR = Unit("year", 1970, 9999)


class MonthDays(NamedTuple):
    """The day-of-month field."""

    plain: int  # A mask.
    before_last: tuple[int, ...] = ()  # `L` is 0, `L-3` is 3.
    nearest_weekday: tuple[int, ...] = ()
    weekday_before_last: tuple[int, ...] = ()  # `LW` is 0, `L-3W` is 3.


class WeekDays(NamedTuple):
    """The day-of-week field, with Sunday as 0."""

    plain: int  # A mask.
    nth: tuple[tuple[int, int], ...] = ()  # (weekday, n)
    last: tuple[int, ...] = ()


ALL_MONTH_DAYS = MonthDays(to_mask(range(1, 32)))
ALL_WEEK_DAYS = WeekDays(to_mask(range(7)))
ALL_YEARS = b"\0" + b"\1" * YEAR.high


@lru_cache(maxsize=4096)
def read_values(text: str, unit: Unit) -> Values:
    """A field with no special items: second, minute, hour or month."""
    return from_mask(to_mask(n for item in _items(text, unit) for n in _expand(item, unit)))


@lru_cache(maxsize=64)
def read_years(text: str) -> bytes:
    """A byte for each year from 0 to 9999, which is 1 if the year matches."""
    if text == "*":
        return ALL_YEARS
    years = {year for item in _items(text, YEAR) for year in _expand(item, YEAR)}
    return bytes(year in years for year in range(YEAR.high + 1))


@lru_cache(maxsize=1024)
def read_month_days(text: str) -> MonthDays:
    plain: list[int] = []
    before_last, nearest_weekday, weekday_before_last = set(), set(), set()
    for item in _items(text, DAY):
        upper = item.upper()
        if upper == "L":
            before_last.add(0)
        elif upper == "LW":
            weekday_before_last.add(0)
        elif upper.startswith("L-"):
            offset = read_number(upper[2:].removesuffix("W"), 0, 30, f"day of month `{item}`: the offset")
            (weekday_before_last if upper.endswith("W") else before_last).add(offset)
        elif upper.endswith("W"):
            nearest_weekday.add(read_number(item[:-1], 1, 31, f"day of month `{item}`: the day"))
        else:
            plain += _expand(item, DAY)
    special = (tuple(sorted(days)) for days in (before_last, nearest_weekday, weekday_before_last))
    return MonthDays(to_mask(plain), *special)


@lru_cache(maxsize=1024)
def read_week_days(text: str, unit: Unit) -> WeekDays:
    plain: list[int] = []
    nth, last = set(), set()
    for item in _items(text, unit):
        if item in ("L", "l"):
            raise CronError(
                "day of week `L` needs a day: write `FRIL` for the month's last Friday, or `SAT` for Saturday"
            )
        if "#" in item:
            day, _, n = item.partition("#")
            weekday = (_value(day, item, unit) - unit.low) % 7
            nth.add((weekday, read_number(n, 1, 5, f"day of week `{item}`: the week")))
        elif item[-1] in "Ll":
            last.add((_value(item[:-1], item, unit) - unit.low) % 7)
        else:
            plain += (n - unit.low for n in _expand(item, unit))
    return WeekDays(to_mask(plain), tuple(sorted(nth)), tuple(sorted(last)))


def _items(text: str, unit: Unit) -> list[str]:
    if not text.isascii():
        stray = next(char for char in text if not char.isascii())
        raise CronError(f"{unit.name} `{text}` holds the character U+{ord(stray):04X}; retype it in ASCII")
    items = text.split(",")
    if "" in items:
        raise CronError(f"{unit.name} `{text}` has an empty item; write a list without spaces, as in `1,15`")
    return list(dict.fromkeys(items))


def _expand(item: str, unit: Unit) -> list[int]:
    """The values of `*`, `n` or `a-b`, each with an optional `/step`."""
    span, slash, step_text = item.partition("/")
    step = _step(step_text, item, unit) if slash else 1
    if span == "?" and not unit.name.startswith("day"):
        raise CronError(
            f"{unit.name} `?` is allowed only in the two day fields; write `*`, or if the fields are "
            'in another order name the dialect: "quartz", "spring" or "aws"'
        )
    if span in ("*", "?"):
        start, end = unit.star
    elif "-" in span:
        start, end = (_value(text, item, unit) for text in span.split("-", 1))
    else:
        start = _value(span, item, unit)
        end = max(start, unit.star[1]) if slash else start
    if unit is WEEKDAY_TO_SUNDAY and "-" in span and start == 7:
        start = 0  # As in Spring, where `SUN-SUN` is every day.
    if end < start and unit is YEAR:
        raise CronError(f"year `{item}` runs backward; put the earlier year first")
    if end < start:
        end += unit.size
    return [(n - unit.low) % unit.size + unit.low for n in range(start, end + 1, step)]


def _step(text: str, item: str, unit: Unit) -> int:
    try:
        return read_number(text, 1, unit.size, f"{unit.name} `{item}`: the step")
    except CronError as error:
        if unit.every and text.isdigit() and int(text):
            raise CronError(f"{error}; for an even interval use `@every {int(text)}{unit.every}`") from None
        raise


def _value(text: str, item: str, unit: Unit) -> int:
    if text.isdigit():
        return read_number(text, unit.low, unit.high, unit.name)
    if text.upper() in unit.numbers:
        return unit.numbers[text.upper()]
    if re.match(r"[Hh]($|[/(])|\d*~\d*($|/)", item):
        raise CronError(
            f"{unit.name} `{item}` asks for a hashed or random value; "
            "write a fixed one and spread the load with the `jitter` option"
        )
    raise CronError(f"{unit.name} `{item}` is not understood; values are {unit.hint}")


def read_number(text: str, low: int, high: int, subject: str) -> int:
    if not text.isdigit():
        raise CronError(f"{subject} must be a number in the range {low}-{high}")
    if not low <= int(text) <= high:
        raise CronError(f"{subject} `{text}` is out of range {low}-{high}")
    return int(text)
