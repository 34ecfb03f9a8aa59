"""Explaining an expression: its meaning, its fields and its next ticks."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from duly.console.inputs import MOST_TICKS
from duly.console.visit import Visit
from duly.cron.notes import clock_change, surprises
from duly.cron.parser import all_fields
from duly.schedule import Schedule

_FIELDS = ("second", "minute", "hour", "day of month", "month", "day of week", "year")


@dataclass(frozen=True)
class FireTime:
    at: datetime
    local: datetime
    note: str | None  # about a clock change


@dataclass(frozen=True)
class Explanation:
    schedule: str
    description: str
    timezone: str
    fields: dict[str, str]
    warnings: list[str]
    ticks: list[FireTime]


def explain(visit: Visit, expression: str, *, from_form: bool = False) -> Explanation:
    inputs = visit.inputs
    count = inputs.count("count", 10, MOST_TICKS)
    start = inputs.time("from", from_form=from_form) if inputs.text("from") else visit.app.now()
    zone = (inputs.text("tz") or "").strip() or None
    schedule = Schedule(expression, tz=zone, dialect=inputs.text("dialect") or "standard")
    cron = schedule.cron
    fields = all_fields(cron.expression.split(), cron.dialect) if cron else ()
    return Explanation(
        schedule=str(schedule),
        description=schedule.describe(),
        timezone=str(schedule.tz),
        fields={
            name: text for name, text in zip(_FIELDS, fields, strict=False) if (name, text) != ("year", "*")
        },
        warnings=surprises(cron) if cron else [],
        ticks=[
            FireTime(at, at.astimezone(schedule.tz), clock_change(cron, at) if cron else None)
            for at in islice(schedule.upcoming(start), count)
        ],
    )
