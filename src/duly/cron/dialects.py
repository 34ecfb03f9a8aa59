"""How other schedulers write an expression, and its translation into the seven fields that we search."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Literal, NamedTuple

from duly.cron.errors import CronError
from duly.cron.fields import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    WEEKDAY,
    WEEKDAY_FROM_ONE,
    WEEKDAY_TO_SUNDAY,
    YEAR,
    Unit,
    read_month_days,
    read_values,
)

DialectName = Literal["standard", "quartz", "spring", "aws", "kubernetes", "systemd"]

_MONTH_LENGTHS = {2: (28, 29), 4: (30,), 6: (30,), 9: (30,), 11: (30,)}  # The others have 31 days.


class Dialect(NamedTuple):
    # For each accepted number of fields, what to put before and after them to make all seven.
    padding: dict[int, tuple[list[str], list[str]]]
    layout: str
    weekday: Unit
    both_day_fields: str  # When both are restricted: "either", "both" or "refused".
    respell: Callable[[str, Unit], str] | None = None  # Writes one of its fields as we would.

    @property
    def units(self) -> tuple[Unit, ...]:
        return SECOND, MINUTE, HOUR, DAY, MONTH, self.weekday, YEAR


def _without_long_step(item: str, unit: Unit) -> str:
    """A step that is longer than its field leaves only the first value."""
    span, _, step = item.partition("/")
    return f"{span}/{unit.size}" if step.isascii() and step.isdigit() and int(step) > unit.size else item


def _from_quartz(field: str, unit: Unit) -> str:
    def respell(item: str) -> str:
        span, slash, step = item.partition("/")
        if slash and not span:
            span, item = "*", "*" + item
        if step and not step.strip("0"):
            return "*" if span == "*" else f"{span}/{unit.size}"
        return _without_long_step(item, unit) if "-" in span else item

    return ",".join(map(respell, field.split(",")))


def _from_spring(field: str, unit: Unit) -> str:
    return ",".join(_without_long_step(item, unit) for item in field.split(","))


def _from_kubernetes(field: str, unit: Unit) -> str:
    """Only a star with no step leaves a day field open there, so other stars are written as ranges."""
    items = [_without_long_step(item, unit) for item in re.sub(r"(^|,)\?", r"\1*", field).split(",")]
    if any(re.fullmatch(r"\*(/0*1)?", item) for item in items):
        return ",".join(dict.fromkeys(["*", *items]))
    first, last = unit.star
    return ",".join(f"{first}-{last}{item[1:]}" if item.startswith("*/") else item for item in items)


DIALECTS = {
    "standard": Dialect(
        {5: (["0"], ["*"]), 6: ([], ["*"])},
        "5 fields (minute, hour, day of month, month, day of week), or 6 with seconds first",
        WEEKDAY,
        "either",
    ),
    "quartz": Dialect(
        {6: ([], ["*"]), 7: ([], [])},
        "6 fields (second, minute, hour, day of month, month, day of week), or 7 with the year last",
        WEEKDAY_FROM_ONE,
        "both",
        _from_quartz,
    ),
    "spring": Dialect(
        {6: ([], ["*"])},
        "6 fields (second, minute, hour, day of month, month, day of week)",
        WEEKDAY_TO_SUNDAY,
        "both",
        _from_spring,
    ),
    "aws": Dialect(
        {6: (["0"], [])},
        "6 fields (minute, hour, day of month, month, day of week, year)",
        WEEKDAY_FROM_ONE,
        "refused",
    ),
    "kubernetes": Dialect(
        {5: (["0"], ["*"])},
        "5 fields (minute, hour, day of month, month, day of week)",
        WEEKDAY,
        "either",
        _from_kubernetes,
    ),
    "systemd": Dialect({}, "a calendar event such as `Mon..Fri *-*-* 09:00`", WEEKDAY, "both"),
}


def is_one_time(words: list[str]) -> bool:
    """Whether the words are AWS's `at(...)`."""
    return bool(words) and words[0][:3].lower() == "at("


def one_time_fields(words: list[str]) -> list[str]:
    found = re.fullmatch(r"(?ai)at\( ?(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d) ?\)", " ".join(words))
    if not found:
        raise CronError("write one local time with no offset, as in `at(2027-11-20T13:00:00)`")
    try:
        at = datetime.fromisoformat(found[1])
    except ValueError as error:
        raise CronError(f"`{found[1]}` is not a time: {error}") from None
    return [*map(str, (at.second, at.minute, at.hour, at.day, at.month)), "?", str(at.year)]


def difference_at_home(fields: list[str], dialect: str) -> str | None:
    """Why valid fields would not give the times that their own scheduler gives, and what to write."""
    _, _, _, day, month, weekday, _ = fields
    if dialect == "quartz":
        return _step_after_a_name(month, MONTH) or _step_after_a_name(weekday, WEEKDAY_FROM_ONE)
    if dialect == "spring" and "W" in day.upper():
        return _weekday_near_the_end(day, month)
    return None


def _step_after_a_name(field: str, unit: Unit) -> str | None:
    for item in field.split(",") if "/" in field else ():
        span, _, step = item.partition("/")
        if step and span[:1].isalpha():
            if read_values(_from_quartz(item, unit), unit).mask == read_values(span, unit).mask:
                continue
            numbers = "-".join(str(unit.numbers.get(name.upper(), name)) for name in span.split("-"))
            return (
                f"Quartz ignores the step in `{item}`, though duly and Rust's cron crate would apply it; "
                f"write `{span}` for Quartz's times, or `{numbers}/{step}` for the step"
            )
    return None


def _weekday_near_the_end(day: str, month: str) -> str | None:
    months = read_values(_from_spring(month, MONTH), MONTH).members
    lengths = {length for number in months for length in _MONTH_LENGTHS.get(number, (31,))}
    for n in read_month_days(_from_spring(day, DAY)).nearest_weekday:
        if lengths & {n, n - 1}:
            return (
                f"Spring is irregular with `{n}W`: it skips a month whose last day is Sunday and day {n}, "
                "and may fire in one that is a day too short; write `LW` for the last weekday, "
                "or leave out the dialect for the nearest weekday within each month"
            )
    return None
