"""Explaining an expression: its meaning, its fields and its next ticks."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import get_args

from duly.console.inputs import MOST_TICKS
from duly.console.visit import Visit
from duly.cron import Cron
from duly.cron.dialects import DIALECTS, DialectName
from duly.schedule import Schedule
from duly.schedule.notes import clock_change, coming_clock_changes, surprises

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


def _fields(cron: Cron) -> dict[str, str]:
    """The words by the name of their field. A macro has none."""
    words = cron.expression.split()
    padding = DIALECTS[cron.dialect].padding.get(len(words))
    return dict(zip(_FIELDS[len(padding[0]) :], words, strict=False)) if padding else {}


def _start(visit: Visit, schedule: Schedule, from_form: bool) -> datetime:
    """As in `duly next`, a time with no offset is in the schedule's zone."""
    if not visit.inputs.text("from"):
        return visit.app.now()
    start = visit.inputs.time("from", from_form=from_form)
    is_local = datetime.fromisoformat(visit.inputs.required("from")).tzinfo is None
    return start.replace(tzinfo=schedule.tz).astimezone(UTC) if is_local else start


def _unfolded(expression: str) -> str:
    """A browser pastes each line break as a space, so a calendar's folded line arrives with two in it."""
    if "BEGIN:" not in expression.upper():
        return expression
    return re.sub(r"(?<=\S)  (?=\S)(?![A-Z-]{3,}:)", "", expression)


def explain(visit: Visit, expression: str, *, from_form: bool = False) -> Explanation:
    inputs = visit.inputs
    count = inputs.count("count", 10, MOST_TICKS)
    zone = (inputs.text("tz") or "").strip() or None
    schedule = Schedule(
        _unfolded(expression), tz=zone, dialect=inputs.choice("dialect", get_args(DialectName)) or "standard"
    )
    cron, start = schedule.cron, _start(visit, schedule, from_form)
    return Explanation(
        schedule=str(schedule),
        description=schedule.describe(),
        timezone=str(schedule.tz),
        fields=_fields(cron) if cron else {},
        warnings=[*surprises(schedule), *coming_clock_changes(schedule, start)],
        ticks=[
            FireTime(at, at.astimezone(schedule.tz), clock_change(schedule, at))
            for at in islice(schedule.upcoming(start), count)
        ],
    )
