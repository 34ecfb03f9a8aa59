"""Translates a systemd calendar event, the value of `OnCalendar=`, into seven fields."""

import re
from datetime import UTC, datetime, timedelta

from duly.cron.errors import CronError
from duly.cron.fields import DAY, HOUR, MINUTE, MONTH, SECOND, WEEKDAY_TO_SUNDAY, Unit, read_number

SHORTHANDS = {
    "minutely": "*:*",
    "hourly": "*:0",
    "daily": "0:0",
    "weekly": "Mon",
    "monthly": "*-1",
    "quarterly": "1,4,7,10-1",
    **dict.fromkeys(["semiannually", "semi-annually", "biannually", "bi-annually"], "1,7-1"),
    **dict.fromkeys(["yearly", "annually", "anually"], "1-1"),
}

_YEAR = Unit("year", 1970, 2199)
_DAY_FROM_END = Unit("day from the month's end", 1, 28)
_DATE = r"(?:([^-~]+)-)?([^-~]+)([-~])([^-~]+)"
_ITEM = r"(?a)(\d+)(?:\.\.(\d+))?(?:/(\d+))?"


def event_fields(words: list[str]) -> list[str]:
    if not words:
        raise CronError("expected a calendar event such as `Mon..Fri *-*-* 09:00`")
    words = [SHORTHANDS.get(words[0].lower(), words[0])] if len(words) == 1 else list(words)
    weekday = _weekdays(words.pop(0)) if words[0][0].isalpha() else "*"
    if len(words) == 1 and words[0].startswith("@"):
        words = _date_and_time_of(words[0])
    year, month, day = _date(words.pop(0) if words and ":" not in words[0] else "*-*")
    hour, minute, second = _time(words.pop(0) if words else "0:0")
    if words:
        raise CronError(f"`{words[0]}` is out of place; the order is weekdays, date, time and zone")
    return [second, minute, hour, day, month, weekday, year]


def _weekdays(word: str) -> str:
    numbers = WEEKDAY_TO_SUNDAY.numbers
    days: list[int] = []
    for item in word.removesuffix(",").split(","):
        names = re.split(r"\.\.|-", item.upper(), maxsplit=1)
        if not all(name in numbers for name in names):
            raise CronError(
                f"`{item}` is not a weekday such as `Mon` or `Mon..Fri`, nor a lone word such as `daily`"
            )
        first, last = numbers[names[0]], numbers[names[-1]]
        if last < first:
            raise CronError(f"weekdays `{item}` run backward; systemd's week is `Mon..Sun`")
        days += range(first, last + 1)
    return _field(days)


def _date_and_time_of(word: str) -> list[str]:
    if not re.fullmatch(r"@[0-9]{1,10}", word):
        raise CronError(f"`{word}` is not a Unix time; systemd's shorthands have no `@`, as in `daily`")
    at = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(word[1:]))
    return f"{at:%Y-%m-%d %H:%M:%S}".split()


def _date(word: str) -> tuple[str, str, str]:
    if not (found := re.fullmatch(_DATE, word)):
        raise CronError(f"`{word}` is not a date such as `*-*-01`, nor a time such as `09:00`")
    year, month, mark, day = found.groups("*")
    year = re.sub(r"(?a)(?<![\d/])0*(\d\d?)(?!\d)", _full_year, year)
    if mark == "~" and day != "*":
        day = ",".join(f"L-{n - 1}" for n in _values(day, _DAY_FROM_END))
    else:
        day = _read(day, DAY)
    return _read(year, _YEAR), _read(month, MONTH), day


def _full_year(digits: re.Match[str]) -> str:
    year = int(digits[1])
    return str(year + (2000 if year < 70 else 1900))


def _time(word: str) -> tuple[str, str, str]:
    parts = word.split(":")
    if len(parts) not in (2, 3):
        raise CronError(f"`{word}` is not a time such as `09:00` or `09:00:30`")
    hour, minute, second = [*parts, "0"][:3]
    second = re.sub(r"(?<=\d)\.0+(?!\d)", "", second)
    if re.search(r"\d\.\d", second):
        raise CronError(f"second `{second}` has a fraction, but ticks are whole seconds")
    return _read(hour, HOUR), _read(minute, MINUTE), _read(second, SECOND)


def _read(text: str, unit: Unit) -> str:
    if text == "*":
        return text
    values = _values(text, unit)
    # An endless step is kept as one, so that `duly next` can say when it is uneven.
    return text if unit is not _YEAR and re.fullmatch(r"\d+/\d+", text) else _field(values)


def _values(text: str, unit: Unit) -> list[int]:
    values: list[int] = []
    for item in text.split(","):
        if not (found := re.fullmatch(_ITEM, item)):
            raise CronError(
                f"{unit.name} `{item}` is not understood; write `*` alone, or items such as "
                f"`{unit.low}`, `{unit.low}..{unit.low + 4}` and `{unit.low}/5`"
            )
        first = read_number(found[1], unit.low, unit.high, unit.name)
        step = read_number(found[3] or "1", 1, 2**31 - 1, f"{unit.name} `{item}`: the step")
        if found[2]:
            span = range(first, int(found[2]) + 1, step)
            if not span:
                raise CronError(f"{unit.name} `{item}` runs backward; put the smaller number first")
            read_number(str(span[-1]), unit.low, unit.high, unit.name)  # A step may stop short of the end.
        elif found[3]:
            span = range(first, 0, -step) if unit is _DAY_FROM_END else range(first, unit.high + 1, step)
            if len(span) == 1:
                raise CronError(f"{unit.name} `{item}` never repeats within {unit.hint}; use a smaller step")
        else:
            span = range(first, first + 1)
        values += span
    return values


def _field(values: list[int]) -> str:
    return ",".join(map(str, sorted(set(values))))
