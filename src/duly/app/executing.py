"""`App.execute`: finds the handler, and the period that it is to run for."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from duly.app.declarations import Declarations
from duly.errors import ConfigError, ScheduleError
from duly.options import timestamp
from duly.periods import Period, instant
from duly.runtime import foreground
from duly.runtime.calling.calendars import ask_here
from duly.runtime.calling.logs import log
from duly.runtime.scheduler import Blueprint
from duly.schedule import Schedule
from duly.store.lifecycle.rows import read_kwargs


def execute(
    blueprint: Blueprint,
    declarations: Declarations,
    name: str,
    at: datetime | None,
    kwargs: Mapping[str, Any],
) -> foreground.Execution:
    handler = declarations.tasks[name] if declarations.is_task(name) else declarations.job_of(name)
    if handler.name != name:
        raise ConfigError(
            f"`{name}` would be a stored schedule, whose arguments are in the database; "
            f"run `{handler.name}` and give the arguments, or trigger `{name}`"
        )
    handler.check_fit(kwargs)
    time = blueprint.clock.now() if at is None else timestamp("at", at)
    period = Period(time, time, 0)
    if at and (schedule := handler.schedule) and schedule.enabled:
        try:
            period = ask_here(lambda: _period_up_to(schedule, instant(time)))
        except ScheduleError as error:
            raise ConfigError(f"`{name}` is broken: {error}") from None
        if not period.ticks:
            log.warning("%s is not a tick of %s (`%s`)", at.isoformat(), name, schedule, extra={"job": name})
    declared = read_kwargs(handler.kwargs_json) if handler.kind == "job" else handler.kwargs
    kwargs = handler.arguments.json_form(kwargs) if handler.arguments else kwargs
    return foreground.execute(blueprint, handler, period, {**declared, **kwargs})


def _period_up_to(schedule: Schedule, at: datetime) -> Period:
    since = schedule.prev_before(at) or min(schedule.start or at, at)
    return Period(at.timestamp(), since.timestamp(), int(schedule.matches(at)))
