"""Writes a line's time fields as the engine reads them. Crons accept some that it refuses."""

import re
from datetime import date
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from duly.cron import Cron, CronError
from duly.cron.fields import DAY, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, Unit, read_years
from duly.errors import ConfigError

_UNITS = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY)
_RANDOM = re.compile(r"(\w*)~(\w*)(?:/([0-9]+))?", re.ASCII)
_RANGE = re.compile(r"(\*|\w+)(?:-(\w+))?(?:/([0-9]+))?", re.ASCII)


class Times(NamedTuple):
    spec: str
    warnings: tuple[str, ...] = ()
    start: date | None = None
    end: date | None = None


def read_times(when: str, seed: str) -> Times:
    """`seed` picks the values for `~`, so that every machine picks the same."""
    fields = when.split()
    if len(fields) < 5 or when[0] == "@":
        return Times(when)
    start = end = None
    if len(fields) == 7:
        start, end = _year_bounds(fields.pop())
        fields = _from_supercronic(fields)
    warnings: tuple[str, ...] = ()
    for n, unit in enumerate(_UNITS[-len(fields) :]):
        if "~" in fields[n]:
            fields[n] = ",".join(_pick(item, unit, seed) for item in fields[n].split(","))
        if not fields[n].isdigit():
            fields[n], found = _respell(fields[n], unit)
            warnings += found
    return Times(" ".join(fields), warnings, start, end)


def never_matches(spec: str) -> bool:
    """Whether each field is right, but they ask for a date such as 31 February."""
    fields = spec.split()
    if len(fields) < 5 or spec[0] == "@":
        return False
    *times, day, month, weekday = fields
    halves = " ".join([*times, day, "*", "*"]), " ".join([*times, "*", month, weekday])
    return all(map(_is_valid, halves)) and not _is_valid(spec)


def _is_valid(spec: str) -> bool:
    try:
        Cron(spec)
    except CronError:
        return False
    return True


def _year_bounds(field: str) -> tuple[date | None, date | None]:
    if field == "*":
        return None, None
    years = read_years(field)
    first, last = years.index(1), years.rindex(1)
    if 0 in years[first:last]:
        raise ConfigError(f"the years `{field}` do not follow each other; write a line for each of them")
    return date(first, 1, 1), date(last, 12, 31)


def _from_supercronic(fields: list[str]) -> list[str]:
    """There `*/2` restricts a day field, so that either of the two may match."""
    *times, day, month, weekday = fields
    if day not in "*?" and weekday not in "*?":
        day, weekday = day.replace("*/", "1-31/"), weekday.replace("*/", "0-6/")
    return [*times, day, month, weekday]


def _number(text: str, unit: Unit) -> int | None:
    number = int(text) if text.isdigit() and len(text) < 10 else unit.numbers.get(text.upper())
    return number if number is not None and unit.low <= number <= unit.high else None


def _pick(item: str, unit: Unit, seed: str) -> str:
    """`0~30` is one value in that range. `0~59/10` is every tenth value, from one of the first ten."""
    if "~" not in item:
        return item
    found = _RANDOM.fullmatch(item)
    if found:
        low = _number(found[1], unit) if found[1] else unit.star[0]
        high = _number(found[2], unit) if found[2] else unit.star[1]
        step = int(found[3][:9]) if found[3] else None
    if not found or low is None or high is None or low > high or step == 0:
        raise ConfigError(
            f"{unit.name} `{item}` is not a random range such as `1~5`; its values are {unit.hint}"
        )
    chance = int.from_bytes(sha256(f"{seed} {unit.name} {item}".encode()).digest())
    first = low + chance % min(high - low + 1, step or unit.size)
    return ",".join(map(str, range(first, high + 1, step))) if step else str(first)


@lru_cache(maxsize=4096)
def _respell(field: str, unit: Unit) -> tuple[str, tuple[str, ...]]:
    items, warnings = field.split(","), []
    for n, item in enumerate(items):
        if not (found := _RANGE.fullmatch(item)):
            continue
        first = unit.low if found[1] == "*" else _number(found[1], unit)
        last = _number(found[2], unit) if found[2] else first
        if first is None or last is None:
            continue
        if first > last:
            warnings.append(
                f"{unit.name} `{item}` goes past the end of its field and starts again, as in BusyBox; "
                "Debian's cron never fires for it. Write it as a list of two ranges"
            )
        if found[3] and (step := int(found[3].lstrip("0")[:9] or 0)) > unit.size:
            # A day field that starts with a star changes how the two day fields combine.
            items[n] = f"*/{unit.size}" if item[0] == "*" and unit in (DAY, WEEKDAY) else str(first)
            remedy = f"; for an even interval use `@every {step}{unit.every}`" if unit.every else ""
            warnings.append(
                f"{unit.name} `{item}` has a step longer than its field, so as in cron it means only "
                f"{unit.name} {first}{remedy}"
            )
    return ",".join(items), tuple(warnings)
