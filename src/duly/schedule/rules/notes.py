"""Remarks for a person reading a rule: what it does that they may not expect."""

from collections.abc import Iterator
from datetime import datetime

from duly.cron import notes as cron_notes
from duly.cron.english import local_time
from duly.cron.timeline import Timeline
from duly.schedule.rules.clock import RuleClock
from duly.schedule.rules.expansion import LAST_WALL, expand, with_defaults
from duly.schedule.rules.parts import Parts
from duly.schedule.rules.rule import Rule
from duly.schedule.rules.walls import DAY, from_wall, to_wall


def surprises(rule: Rule) -> list[str]:
    if not rule.parts:
        return []
    return [*_start_is_no_tick(rule, rule.parts), *_missing_days(with_defaults(rule.parts, rule.dtstart))]


def _start_is_no_tick(rule: Rule, parts: Parts) -> Iterator[str]:
    """Only for a start with a time of day: a bare date just says from when."""
    start = to_wall(rule.dtstart)
    if (
        start % DAY
        and expand(parts, rule.dtstart, LAST_WALL).at_or_after(start) != start
        and rule.dtstart not in rule.rdates
    ):
        yield (
            f"The start, {local_time(rule.dtstart)}, does not match the rule, so it is not a tick, "
            "though some calendars show it as one; `RDATE` adds a single time."
        )


def _missing_days(parts: Parts) -> Iterator[str]:
    shortest = cron_notes.shortest_month(parts.bymonth or range(1, 13))
    late = [day for day in parts.bymonthday if day > shortest]
    # `BYMONTHDAY=28,29,30;BYSETPOS=-1` is the usual way to fall back on an earlier day.
    if late and -1 not in parts.bymonthday and not parts.bysetpos and not parts.byday:
        yield cron_notes.short_months(late[0], "BYMONTHDAY=-1")


def clock_change(ticks: Timeline, fire_time: datetime) -> str | None:
    assert isinstance(ticks, RuleClock)
    zone, walls = ticks._zone, ticks.walls_at(fire_time)
    local = fire_time.astimezone(zone.tzinfo)
    if walls and walls[-1] != to_wall(local):
        return cron_notes.skipped_times(zone.span_at(fire_time), from_wall(walls[-1]), len(walls))
    return cron_notes.first_pass(local, fires_again=False)
