"""Values as a person reads them."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from markupsafe import Markup

from duly.cron import CronError
from duly.records import ScheduleInfo
from duly.schedule import Schedule


def _parsed(info: ScheduleInfo) -> Schedule | None:
    try:
        return Schedule(info.schedule) if info.schedule else None
    except CronError:  # A damaged row: `blocked` says what is wrong with it.
        return None


def meaning(info: ScheduleInfo) -> str:
    if schedule := _parsed(info):
        return schedule.describe() + (", subject to its calendar" if info.calendar else "")
    return "Cannot be read" if info.schedule or info.kind == "stored" else "On demand"


def expression(info: ScheduleInfo) -> str | None:
    """Without the zone, which is shown by itself."""
    return info.schedule and info.schedule.removeprefix(f"CRON_TZ={info.timezone} ")


def in_zone(time: datetime, info: ScheduleInfo) -> datetime:
    schedule = _parsed(info)
    return time.astimezone(schedule.tz) if schedule else time


def clock(time: datetime, now: datetime | None = None) -> str:
    """With `now`, the date is left out if it is today's."""
    today = now and now.astimezone(time.tzinfo).date() == time.date()
    return f"{time.isoformat(' ')[11 if today else 0 : 19]} {time.tzname()}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if not 0 < seconds < 0.01 else f"{seconds * 1000:.1f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def prose(message: str) -> Markup:
    """One of duly's own messages, with what it puts in backquotes set as code."""
    parts = (message[:1].upper() + message[1:]).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def arguments(kwargs: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps(dict(kwargs), indent=indent, ensure_ascii=False)


FILTERS: dict[str, Callable[..., object]] = {
    function.__name__: function
    for function in (arguments, clock, counted, duration, expression, in_zone, meaning, prose)
}
