"""Remarks for a person reading any kind of schedule: what it does that they may not expect."""

from datetime import datetime, timedelta
from itertools import takewhile

from duly.cron import notes as cron_notes
from duly.cron.zoned import Zoned
from duly.cron.zones import END_OF_TIME, SECOND
from duly.schedule.intervals import Interval
from duly.schedule.schedule import Schedule
from duly.schedule.timing import is_rule

_YEAR = timedelta(days=366)


def surprises(schedule: Schedule) -> list[str]:
    """A sentence for each classic misreading that applies; none for an ordinary schedule."""
    timing = schedule._timing
    if is_rule(timing):
        from duly.schedule.rules import notes

        return notes.surprises(timing)
    if isinstance(timing, Interval) and schedule.start and timing.seconds % 86400 == 0:
        year = schedule._zone.spans(schedule.start, schedule.start + min(_YEAR, END_OF_TIME - schedule.start))
        if len({span.offset for span in year}) > 1:
            return [
                "An interval counts real seconds, so its local time moves when the clocks change; "
                f"`RRULE:FREQ=DAILY;INTERVAL={timing.seconds // 86400}` keeps the time of day."
            ]
    return cron_notes.surprises(schedule.cron) if schedule.cron else []


def clock_change(schedule: Schedule, fire_time: datetime) -> str | None:
    """A short note if a clock change has moved, merged or repeated the tick at `fire_time`."""
    if isinstance(schedule._unbounded, Zoned):
        return cron_notes.clock_change(schedule._unbounded, fire_time)
    if is_rule(schedule._timing):
        from duly.schedule.rules import notes

        return notes.clock_change(schedule._unbounded, fire_time)
    return None


def coming_clock_changes(schedule: Schedule, now: datetime) -> list[str]:
    """A sentence for each clock change in the next year that moves or repeats the time of a tick."""
    ticks = schedule._unbounded
    keeps_its_rhythm = (
        ticks._fires_on_both_passes() if isinstance(ticks, Zoned) else not is_rule(schedule._timing)
    )
    if keeps_its_rhythm:
        return []
    notes = []
    for span in schedule._zone.spans(now, now + _YEAR):
        if span.start > now and (span.skipped or span.repeated):
            first_affected = span.start - (span.end - span.start) * span.repeated
            affected = takewhile(
                (span.start + span.skipped).__ge__, schedule.upcoming(first_affected - SECOND)
            )
            for tick in affected:
                if note := clock_change(schedule, tick):
                    notes.append(f"Clock change on {tick.astimezone(schedule.tz).date()}: {note}.")
                    break
    return notes
