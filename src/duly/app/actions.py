"""An operator's actions: each is checked here, and then done by the task runner or the store."""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import TypeVar

from duly import policy
from duly.app.declarations import Declarations, checked_name
from duly.app.life import Life
from duly.app.runs import RunViews
from duly.errors import ConfigError, ScheduleError
from duly.options import timestamp
from duly.periods import Period, Span, instant
from duly.runtime.calling.calendars import ask_here
from duly.runtime.tasks.runner import TaskRunner
from duly.runtime.tasks.task import Task
from duly.schedule import Schedule
from duly.store.client import Client
from duly.store.declared import spec_of
from duly.store.lifecycle import requests
from duly.store.schedules import actions

T = TypeVar("T")

LARGEST_BACKFILL = 100_000


class Actions:
    def __init__(self, client: Client, declarations: Declarations, life: Life, runs: RunViews) -> None:
        self._client = client
        self._declarations = declarations
        self._life = life
        self._runs = runs

    def _on_task(self, name: str, action: Callable[[TaskRunner, Task], T]) -> T:
        scheduler, task = self._life.scheduler, self._declarations.running_task(name)
        if scheduler is None or task is None:
            raise ConfigError(
                f"`{name}` is a task, so it can only be acted on from inside a process that is running it; "
                "make it a job to act on it from anywhere"
            )
        return scheduler.call(partial(action, scheduler.runner, task))

    def _on_job(self, name: str, action: Callable[..., T], **arguments: object) -> T:
        return self._client.write(
            partial(action, name=name, job=self._declarations.job_of(name), **arguments)
        )

    def trigger(self, name: str) -> int:
        if self._declarations.is_task(name):
            return self._on_task(name, lambda runner, task: runner.run_now(task, "trigger"))
        if name in self._declarations.jobs:
            self._declarations.jobs[name].check_fit({})
        return self._on_job(name, actions.trigger)

    def pause(self, name: str) -> None:
        if self._declarations.is_task(name):
            return self._on_task(name, TaskRunner.pause)
        return self._on_job(name, actions.pause)

    def resume(self, name: str, reset: bool, skip: bool) -> None:
        if self._declarations.is_task(name):
            return self._on_task(name, partial(TaskRunner.resume, reset=reset, skip=skip))
        return self._on_job(name, actions.resume, reset=reset, skip=skip)

    def gaps(self, name: str) -> list[Span]:
        return self._schedule_and_gaps(name)[1]

    def _schedule_and_gaps(self, name: str) -> tuple[Schedule | None, list[Span]]:
        if self._declarations.is_task(name):
            raise ConfigError(f"`{name}` is a task, so nothing is known of its gaps")
        read = partial(actions.read_coverage, name=name, job=self._declarations.job_of(name))
        try:
            if (found := self._client.read(read, None)) is None:
                return None, []
            schedule, coverage = found
            return schedule, ask_here(lambda: coverage.gaps(schedule, coverage.missing))
        except policy.PLANNING_ERRORS as error:
            raise ConfigError(f"`{name}` is broken: {error}") from None

    def backfill(
        self, name: str, start: datetime | None, end: datetime | None, dry_run: bool, gaps: bool
    ) -> int:
        if self._declarations.is_task(name):
            raise ConfigError(f"`{name}` is a task, and only jobs can be backfilled")
        first = -math.inf if gaps and start is None else timestamp("start", start)
        last = math.inf if gaps and end is None else timestamp("end", end)
        if start and end and first > last:
            raise ConfigError(f"`start` ({start.isoformat()}) is after `end` ({end.isoformat()})")
        try:
            periods = (
                self._gap_periods(name, (first, last))
                if gaps
                else self._periods(name, (first, last), dry_run)
            )
        except ScheduleError as error:
            raise ConfigError(f"`{name}` cannot be backfilled: {error}") from None
        if isinstance(periods, int):
            return periods
        return (
            len(periods) if dry_run or not periods else self._on_job(name, actions.backfill, periods=periods)
        )

    def _periods(self, name: str, span: Span, only_count: bool) -> list[Period] | int:
        stored_spec, spans = self._on_job(name, actions.spec_and_spans, span=span)
        schedule = self._schedule_to_backfill(name, stored_spec)
        count = ask_here(lambda: sum(schedule.count(instant(first), instant(last)) for first, last in spans))
        if count > LARGEST_BACKFILL:
            raise ConfigError(
                f"that is {count:,} runs; the limit is {LARGEST_BACKFILL:,}, so backfill it in parts"
            )
        if only_count:
            return count
        return ask_here(lambda: [period for span in spans for period in policy.past_periods(schedule, *span)])

    def _gap_periods(self, name: str, span: Span) -> list[Period]:
        schedule, gaps = self._schedule_and_gaps(name)
        if schedule is None:
            return []
        found = (
            period
            for gap in gaps
            if gap[1] > span[0]
            for period in policy.gap_periods(schedule, gap, span[0])
        )
        inside = takewhile(lambda period: period.at <= span[1], found)
        periods = ask_here(lambda: [*islice(inside, LARGEST_BACKFILL + 1)])
        if len(periods) > LARGEST_BACKFILL:
            raise ConfigError(f"that is over the limit of {LARGEST_BACKFILL:,} runs, so backfill it in parts")
        return periods

    def _schedule_to_backfill(self, name: str, stored_spec: str) -> Schedule:
        job = self._declarations.job_of(name)
        spec = spec_of(job) if name == job.name else stored_spec
        if spec in ("", "disabled"):
            why = spec or f"run on demand; for one of its stored schedules, name `{name}/ID`"
            raise ConfigError(f"`{name}` has no ticks to backfill: it is {why}")
        return policy.with_calendar(spec, job.schedule if name == job.name else None)

    def _stored_run(self, run_id: int) -> int:
        if self._runs.get(run_id).kind == "task":
            raise ConfigError(f"run {run_id} is a task's, so it is not stored; trigger the task instead")
        return run_id

    def retry(self, run_id: int) -> None:
        self._client.write(partial(requests.retry, run_id=self._stored_run(run_id)))

    def cancel(self, run_id: int) -> None:
        self._client.write(partial(requests.cancel, run_id=self._stored_run(run_id)))

    def forget(self, name: str) -> int:
        if checked_name(name) in self._declarations.jobs:
            raise ConfigError(f"this app still declares `{name}`; remove it from the code first")
        if not name.isprintable() or not self._client.read(lambda tx: True, False):
            raise self._declarations.unknown(name)
        return self._client.write(partial(actions.forget, job=name))
