"""Celery's schedules in duly's terms."""

from datetime import UTC, timedelta, tzinfo
from itertools import groupby

from celery import Celery, schedules

from duly.cron import Cron
from duly.errors import ConfigError
from duly.schedule import Schedule

_DAY, _HOUR, _MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)
_DECIDING_METHODS = ("is_due", "remaining_estimate", "remaining_delta", "now")


def translate(timing: object, relative: bool, celery_app: Celery) -> Schedule:
    if isinstance(timing, Schedule):
        return timing
    if isinstance(timing, int | float | timedelta | schedules.BaseSchedule):
        timing = schedules.maybe_schedule(timing, relative, app=celery_app)
    if getattr(timing, "nowfun", None) is not None:
        raise ConfigError(
            "its `nowfun` is a clock of its own; for another time zone, use a schedule such as "
            'duly.Schedule("0 9 * * *", tz="Asia/Tokyo")'
        )
    if isinstance(timing, schedules.crontab) and _behaves_as(timing, schedules.crontab):
        return Schedule(_cron(timing))
    if isinstance(timing, schedules.schedule) and _behaves_as(timing, schedules.schedule):
        return _rounded(timing.run_every, timing.tz) if timing.relative else Schedule(timing.run_every)
    raise ConfigError(
        f"a `{type(timing).__name__}` schedule cannot be translated; "
        "use crontab(...), seconds, a timedelta or a duly.Schedule"
    )


def _behaves_as(timing: object, base: type) -> bool:
    return all(getattr(type(timing), name, None) is getattr(base, name, None) for name in _DECIDING_METHODS)


def _cron(entry: schedules.crontab) -> Cron:
    day, weekday = _field(entry.day_of_month, 1, 31), _field(entry.day_of_week, 0, 6)
    time = f"{_field(entry.minute, 0, 59)} {_field(entry.hour, 0, 23)}"
    month = _field(entry.month_of_year, 1, 12)
    if "*" in (day, weekday):
        return Cron(f"{time} {day} {month} {weekday}", tz=entry.tz)
    # Celery needs both day fields to match, as Spring does. But Spring counts a weekday step from Monday.
    return Cron(f"0 {time} {day} {month} {_listed(entry.day_of_week)}", tz=entry.tz, dialect="spring")


def _field(values: set[int], low: int, high: int) -> str:
    """Short text for the values that Celery has expanded a field to."""
    ordered = sorted(values)
    if not ordered:
        raise ConfigError("one of its crontab's fields is empty, so it would never fire")
    if len(ordered) > 2:
        step = ordered[1] - ordered[0]
        if ordered == list(range(low, high + 1, step)):
            return "*" if step == 1 else f"*/{step}"
    return _listed(values)


def _listed(values: set[int]) -> str:
    groups = groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0])
    spans = [[value for _, value in group] for _, group in groups]
    return ",".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


def _rounded(every: timedelta, zone: tzinfo) -> Schedule:
    """With `relative`, Celery rounds each due time down to a whole local day, hour or minute."""
    unit = next((unit for unit in (_DAY, _HOUR, _MINUTE) if every >= unit), None)
    if unit is not None:
        every -= every % unit
    if every < _HOUR or Cron("@daily", tz=zone) == Cron("@daily", tz=UTC):
        return Schedule(every)
    if every == _DAY * 7:
        return Schedule("@weekly", tz=zone)
    if not _DAY % every:
        return Schedule(f"0 {_field(set(range(0, 24, every // _HOUR)), 0, 23)} * * *", tz=zone)
    raise ConfigError(f"`relative` every {every} has no fixed local times in {zone}; use crontab(...)")
