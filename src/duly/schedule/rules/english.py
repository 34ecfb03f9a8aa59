"""Says what a rule means, in one sentence."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime

from duly.cron.english import counted, in_zone, listed, local_time, month_names, time_phrases, weekday_names
from duly.cron.fields import WEEKDAY_NAMES
from duly.schedule.rules.expansion import with_defaults
from duly.schedule.rules.parts import FREQUENCIES, Parts
from duly.schedule.rules.rule import Rule
from duly.schedule.rules.times import STEP_SECONDS

_PERIODS = dict(zip(FREQUENCIES, ("year", "month", "week", "day", "hour", "minute", "second"), strict=True))
_MOST_DATES_LISTED = 4


def describe(rule: Rule) -> str:
    if rule.parts:
        parts = with_defaults(rule.parts, rule.dtstart)
        phrases = [_every(parts), *_day_phrases(parts), *_time_phrases(parts), *_limit_phrases(parts, rule)]
    else:
        phrases = [f"On {local_time(rule.dtstart)}"]
    if rule.rdates:
        phrases.append(f"and also on {_dates(rule.rdates)}")
    if excluded := [*rule.excluded_days, *rule.exdates]:
        phrases.append(f"but not on {_dates(excluded)}")
    return ", ".join(phrases) + in_zone(rule._zone)


def _every(parts: Parts) -> str:
    period = _PERIODS[parts.freq]
    return f"Every {period}" if parts.interval == 1 else f"Every {parts.interval} {period}s"


def _day_phrases(parts: Parts) -> list[str]:
    """Each part narrows the ones before it."""
    phrases = []
    if parts.byweekno:
        phrases.append(f"in the {_ordinals(parts.byweekno, 'week')} of the year")
    if parts.byyearday:
        phrases.append(f"on the {_ordinals(parts.byyearday, 'day')} of the year")
    if parts.bymonthday:
        of_which = "each" if parts.freq == "YEARLY" and not parts.bymonth else "the"
        phrases.append(f"on the {_ordinals(parts.bymonthday, 'day')} of {of_which} month")
    if parts.byday:
        phrases.append(_weekdays(parts))
    phrases[1:] = [f"only when that falls {phrase}" for phrase in phrases[1:]]
    if parts.byweekno and len(phrases) == 1:
        phrases[0] = f"on each day {phrases[0]}"
    if parts.bymonth:
        phrases.append(f"{'in' if parts.freq == 'YEARLY' else 'only in'} {month_names(parts.bymonth)}")
    if parts.wkst and parts.week_start_matters:
        phrases.append(f"with weeks that start on {_weekday(parts.wkst)}")
    return phrases


def _weekdays(parts: Parts) -> str:
    every = [day + 1 for n, day in parts.byday if not n]
    phrases = [f"on {weekday_names(every)}"] if every else []
    scope = "year" if parts.freq == "YEARLY" and not parts.bymonth else "month"
    for weekday in range(7):
        if places := [n for n, day in parts.byday if n and day == weekday]:
            phrases.append(f"on the {_ordinals(places, _weekday(weekday))} of the {scope}")
    return listed(phrases)


def _weekday(from_monday: int) -> str:
    return WEEKDAY_NAMES[(from_monday + 1) % 7]


def _time_phrases(parts: Parts) -> Iterator[str]:
    step = STEP_SECONDS.get(parts.freq)
    seconds = tuple(second for second in parts.bysecond if second < 60)
    if step is None:
        yield from time_phrases(parts.byhour, parts.byminute, seconds)
    else:
        if step == 3600:
            yield f"at {counted('minute', parts.byminute)}"
        if step > 1 and seconds != (0,):
            yield f"at {counted('second', seconds)}"
        limits = [
            ("hour", parts.byhour, "day"),
            ("minute", parts.byminute, "hour"),
            ("second", seconds, "minute"),
        ]
        for (unit, values, cycle), size in zip(limits, STEP_SECONDS.values(), strict=True):
            if values and size >= step:
                yield f"only during {counted(unit, values)} of the {cycle}"
    if parts.bysetpos:
        yield f"keeping only the {_ordinals(parts.bysetpos)} of those times in each {_PERIODS[parts.freq]}"


def _limit_phrases(parts: Parts, rule: Rule) -> Iterator[str]:
    yield f"from {local_time(rule.dtstart)}"
    if parts.count:
        yield "once" if parts.count == 1 else f"{parts.count:,} times"
    if isinstance(parts.until, datetime):
        yield f"until {local_time(parts.until.astimezone(rule._zone.tzinfo))}"


def _ordinals(positions: Sequence[int], noun: str = "") -> str:
    """Such as "1st and last days"."""
    ordered = sorted(positions, key=lambda n: (n < 0, n))
    words = ["last" if n == -1 else _ordinal(abs(n)) + "-to-last" * (n < 0) for n in ordered]
    return listed(words) + (f" {noun}{'s' * (len(words) > 1)}" if noun else "")


def _ordinal(n: int) -> str:
    return f"{n}{'th' if n % 100 in (11, 12, 13) else {1: 'st', 2: 'nd', 3: 'rd'}.get(n % 10, 'th')}"


def _dates(dates: Sequence[date]) -> str:
    if len(dates) > _MOST_DATES_LISTED:
        return f"{len(dates):,} listed dates"
    return listed(sorted(local_time(day) if isinstance(day, datetime) else str(day) for day in dates))
