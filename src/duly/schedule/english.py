"""Says what a schedule means, in one sentence: its timing, then its calendar and its bounds."""

from collections.abc import Iterator
from datetime import datetime

from duly.cron.english import in_zone, local_time
from duly.schedule.bounds import NO_BOUNDS
from duly.schedule.intervals import Interval
from duly.schedule.schedule import Schedule

_ON_CLOSED_DAYS = {
    "skip": "except on closed days",
    "next": "moved from a closed day to the next open one",
    "previous": "moved from a closed day to the previous open one",
}


def describe(schedule: Schedule) -> str:
    timing, open_on = schedule._timing, schedule.open_on
    phrases = [timing.describe()]
    if open_on is not None and schedule.enabled:
        phrases.append(
            _ON_CLOSED_DAYS[schedule.if_closed] + (f" (calendar {open_on})" * isinstance(open_on, str))
        )
    sentence = ", ".join([*phrases, *_bound_phrases(schedule)])
    has_dates = schedule._bounds != NO_BOUNDS or isinstance(open_on, str)
    return sentence + in_zone(schedule._zone) if isinstance(timing, Interval) and has_dates else sentence


def _bound_phrases(schedule: Schedule) -> Iterator[str]:
    for name, bound in schedule._bounds.as_local(schedule._zone):
        when = local_time(bound.astimezone(schedule.tz)) if isinstance(bound, datetime) else str(bound)
        yield f"from {when}" if name == "start" else f"through {when}"
    if schedule.times:
        yield "for the first tick only" if schedule.times == 1 else f"for the first {schedule.times:,} ticks"
