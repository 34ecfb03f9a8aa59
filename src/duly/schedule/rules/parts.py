"""Reads the value of an `RRULE` line: `FREQ=WEEKLY;BYDAY=TU`."""

import re
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from duly.cron import CronError
from duly.errors import did_you_mean

MAX_COUNT = 100_000
MAX_INTERVAL = 100_000
FREQUENCIES = ("YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY")
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")

# A range that starts below zero counts back from the end, and has no zero.
_RANGES = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 60),
    "BYSETPOS": (-366, 366),
}
_TIME = re.compile(r"(?a)\d{8}(T\d{4}(\d\d)?Z?)?|\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d)?Z?)?")


class Parts(NamedTuple):
    """A rule's parts, under their own names. Lists are sorted, and weekdays count from Monday as 0."""

    freq: str = ""
    interval: int = 1
    bymonth: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byday: tuple[tuple[int, int], ...] = ()  # (n, weekday), where n is 0 for every such weekday.
    byhour: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    bysecond: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()
    wkst: int = 0
    count: int = 0  # type: ignore[assignment]  # It hides `tuple.count`.
    until: date | None = None

    @property
    def lists(self) -> tuple[tuple[Any, ...], ...]:
        """The `BY` parts, in the order above."""
        return self[2:11]

    @property
    def week_start_matters(self) -> bool:
        return bool(self.byweekno or (self.freq == "WEEKLY" and (self.interval > 1 or self.bysetpos)))


_LISTS = [name.upper() for name in Parts._fields if name.startswith("by")]


@lru_cache(maxsize=4096)
def write_parts(parts: Parts) -> str:
    """In one order, and without what has no effect."""
    words = [f"FREQ={parts.freq}"]
    if parts.interval > 1:
        words.append(f"INTERVAL={parts.interval}")
    for name, values in zip(_LISTS, parts.lists, strict=True):
        if values:
            words.append(f"{name}={','.join(map(_write_weekday if name == 'BYDAY' else str, values))}")
    if parts.wkst and parts.week_start_matters:
        words.append(f"WKST={WEEKDAYS[parts.wkst]}")
    if parts.count:
        words.append(f"COUNT={parts.count}")
    if parts.until:
        words.append(f"UNTIL={write_time(parts.until)}")
    return ";".join(words)


def _write_weekday(item: Any) -> str:
    n, weekday = item
    return f"{n or ''}{WEEKDAYS[weekday]}"


@lru_cache(maxsize=4096)  # Many rules differ only in DTSTART.
def read_parts(text: str) -> Parts:
    pairs = list(map(_read_part, filter(None, text.split(";"))))
    values = dict(pairs)
    if len(values) < len(pairs):
        names = [name for name, _ in pairs]
        raise CronError(f"`{max(values, key=names.count).upper()}` is given twice; give it once")
    parts = Parts(**values)
    if reason := _contradiction(parts):
        raise CronError(reason)
    return parts


def read_time(text: str, name: str) -> date:
    """A date, a naive datetime, or one in UTC."""
    if not _TIME.fullmatch(text):
        raise CronError(
            f"{name} `{text[:100]}` is not a date or time; write one such as "
            "`20270302`, `20270302T090000` or, in UTC, `20270302T090000Z`"
        )
    try:
        return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)
    except ValueError as error:
        raise CronError(f"{name} `{text}` does not exist: {error}") from None


def write_time(time: date) -> str:
    digits = time.isoformat()[:19].replace("-", "").replace(":", "")
    return digits + "Z" * (isinstance(time, datetime) and time.tzinfo is UTC)


@lru_cache(maxsize=2048)
def _read_part(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if name.lower() not in Parts._fields:
        known = [field.upper() for field in Parts._fields]
        raise CronError(f"unknown part `{text[:100]}`{did_you_mean(name[:100], known)}")
    if not equals or not value:
        raise CronError(f"`{name}` has no value")
    return name.lower(), _read_value(name, value)


def _read_value(name: str, value: str) -> object:
    match name:
        case "FREQ":
            return FREQUENCIES[_choose(name, value, FREQUENCIES)]
        case "WKST":
            return _choose(name, value, WEEKDAYS)
        case "INTERVAL":
            return _number(name, value, 1, MAX_INTERVAL)
        case "COUNT":
            return _number(name, value, 1, MAX_COUNT)
        case "UNTIL":
            return read_time(value, name)
    items = dict.fromkeys(value.removesuffix(",").split(","))
    if name == "BYDAY":
        return tuple(sorted(set(map(_weekday, items))))
    return tuple(sorted({_number(name, item, *_RANGES[name]) for item in items}))


def _weekday(item: str) -> tuple[int, int]:
    name = item.lstrip("+-0123456789")
    n = item.removesuffix(name)
    day = _choose("BYDAY", name or item, WEEKDAYS)
    return _number(f"BYDAY `{item[:100]}`: the number", n, -53, 53) if n else 0, day


def _choose(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise CronError(f"{name} `{value[:100]}` is not understood; use one of {', '.join(choices)}")
    return choices.index(value)


def _number(subject: str, text: str, low: int, high: int) -> int:
    if re.fullmatch(r"[+-]?[0-9]{1,9}", text) and low <= int(text) <= high and (int(text) or low == 0):
        return int(text)
    allowed = f"1 to {high}, or -1 to {low} from the end" if low < 0 else f"{low} to {high:,}"
    raise CronError(f"{subject} `{text[:100]}` must be a whole number from {allowed}")


def _contradiction(parts: Parts) -> str | None:
    """What RFC 5545 forbids."""
    freq = parts.freq
    if not freq:
        return "`FREQ` is missing; begin with one such as `FREQ=WEEKLY`"
    if parts.count and parts.until:
        return "`COUNT` and `UNTIL` both end the rule; give only one"
    if parts.byweekno and freq != "YEARLY":
        return f"`BYWEEKNO` needs `FREQ=YEARLY`, not `FREQ={freq}`"
    if parts.byyearday and freq in ("MONTHLY", "WEEKLY", "DAILY"):
        return f"`BYYEARDAY` cannot be used with `FREQ={freq}`; use `FREQ=YEARLY`"
    if parts.bymonthday and freq == "WEEKLY":
        return "`BYMONTHDAY` cannot be used with `FREQ=WEEKLY`; use `FREQ=MONTHLY`"
    if parts.byday and (parts.byday[0][0] or parts.byday[-1][0]):
        if freq not in ("MONTHLY", "YEARLY"):
            return f"a number in `BYDAY` needs `FREQ=MONTHLY` or `FREQ=YEARLY`, not `FREQ={freq}`"
        if parts.byweekno:
            return "a number in `BYDAY` cannot be used with `BYWEEKNO`; give only one"
    if parts.bysetpos and not any(parts.lists[:-1]):
        return "`BYSETPOS` picks from the times that other `BY` parts give; add one, such as `BYDAY`"
    return None
