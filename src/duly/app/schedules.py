"""Looking at schedules: this process's tasks, the jobs, and their stored schedules."""

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Literal

from duly import policy
from duly.app.declarations import Declarations
from duly.app.runs import RunViews
from duly.cron import CronError
from duly.errors import ConfigError, DamagedRow, NotFound, ScheduleError
from duly.options import timestamp, whole
from duly.periods import instant
from duly.records import KINDS, SLOTS, Kind, Lane, Mark, ScheduleInfo
from duly.runtime.calling.calendars import ask_here
from duly.runtime.calling.handler import Handler
from duly.schedule import Schedule
from duly.store.lifecycle import reasons
from duly.store.lifecycle.rows import read_kwargs
from duly.store.schedules.rows import schedule_of
from duly.store.views import schedules, timeline
from duly.store.views.schedules import Found, History, Page
from duly.values import as_dict

_LEAST_URGENT_FIRST = ("succeeded", "cancelled", "queued", "running", "missed", "failed")


class ScheduleViews:
    def __init__(self, declarations: Declarations, runs: RunViews, now: Callable[[], float]) -> None:
        self._declarations = declarations
        self._runs = runs
        self._now = now

    def declared(self, handler: Handler, upcoming: int) -> ScheduleInfo:
        """As the code declares it and, for a task, as this process is running it."""
        schedule, task, start = handler.schedule, self._declarations.running_task(handler.name), self._now()
        info = ScheduleInfo(
            name=handler.name,
            job=handler.name,
            kind=handler.kind,
            schedule=str(schedule) if schedule else None,
            timezone=str(schedule.tz) if schedule else None,
            calendar=bool(schedule and schedule.calendar_is_code),
            description=handler.description,
            kwargs=read_kwargs(handler.kwargs_json),
        )
        if task:
            last, start = task.last.record() if task.last else None, max(start, task.position.cursor)
            info = replace(
                info, paused=task.paused, recent=task.recent, last_run=last, blocked=task.why_blocked()
            )
        if schedule is None or info.paused or (task and task.broken):
            return info
        try:
            ticks = _ticks_after(schedule, start, upcoming or 1)
            return replace(
                info, upcoming=ticks[:upcoming], ended=schedule.enabled and not ticks and not info.blocked
            )
        except ScheduleError as error:
            return replace(info, blocked=f"it is broken: {error}")

    def page(
        self,
        job: str | None,
        kind: Kind | None,
        search: str | None,
        prefix: str | None,
        blocked: bool,
        order: Literal["name", "next"],
        after: str | None,
        limit: int,
        upcoming: int,
    ) -> list[ScheduleInfo]:
        if order not in ("name", "next"):
            raise ConfigError(f"`order` must be 'name' or 'next', not {order!r}")
        limit, upcoming = whole("limit", limit, 1), max(whole("upcoming", upcoming, 0), int(order == "next"))
        return self._read(
            Page(None, job, _kinds(kind, KINDS), search, after, order, blocked, limit, upcoming, prefix)
        )

    def get(self, name: str, upcoming: int) -> ScheduleInfo:
        if self._declarations.is_task(name):
            return self.declared(self._declarations.tasks[name], upcoming)
        for info in self._read(Page(name, kinds=("stored" if "/" in name else "job",), upcoming=upcoming)):
            return info
        if (job := name.partition("/")[0]) in self._declarations.jobs:
            raise NotFound(f"job `{job}` has no stored schedule named `{name}`")
        raise self._declarations.unknown(name)

    def _read(self, page: Page) -> list[ScheduleInfo]:
        if not all(
            (text or "").isprintable() for text in (page.name, page.job, page.search, page.after, page.prefix)
        ):
            return []
        tasks = self._tasks(page) if "task" in page.kinds else []
        return page.pick(tasks + (self._jobs_and_stored(page) if page.kinds != ("task",) else []))

    def _tasks(self, page: Page) -> list[ScheduleInfo]:
        handlers = dict(self._declarations.tasks)
        names = page.shortlist(handlers)
        running = [task for task in map(self._declarations.running_task, names) if task]
        if running and len(names) > page.limit:  # Describing them all is slow, and the runner knows enough.
            if page.blocked:
                running = [task for task in running if task.why_blocked()]
            by_wake = page.order == "next"
            ranked = ((task.wake or math.inf if by_wake else 0, task.handler.name) for task in running)
            names = [name for _, name in heapq.nsmallest(page.limit, ranked)]
        return [self.declared(handlers[name], page.upcoming) for name in names]

    def _jobs_and_stored(self, page: Page) -> list[ScheduleInfo]:
        jobs = dict(self._declarations.jobs)
        answer = self._runs.read(partial(schedules.find, jobs=jobs, page=page, lease=self._runs.lease), None)
        if answer is None:  # No process has made the database yet.
            names = page.shortlist(jobs) if "job" in page.kinds else []
            return [self.declared(jobs[name], page.upcoming) for name in names]
        found, now = answer
        infos = page.pick([_describe(one, jobs.get(one.row.job), now, page.upcoming) for one in found])
        names = [info.name for info in infos]
        none: dict[str, History] = {}
        work = partial(schedules.histories, names=names, lease=self._runs.lease)
        histories = self._runs.read(work, none) if names else none
        return [
            replace(info, **as_dict(histories[info.name])) if info.name in histories else info
            for info in infos
        ]

    def timeline(
        self,
        start: datetime,
        end: datetime,
        job: str | None,
        kind: Kind | None,
        search: str | None,
        after: str | None,
        limit: int,
    ) -> list[Lane]:
        first, last = timestamp("start", start), timestamp("end", end)
        if first >= last:
            raise ConfigError(f"`start` ({start.isoformat()}) must be before `end` ({end.isoformat()})")
        kinds = _kinds(kind, KINDS if job or search else ("task", "job"))
        infos = self._read(Page(None, job, kinds, search, after, limit=whole("limit", limit, 1)))
        # Slots are counted from the epoch, so that marks stay put as the span moves on.
        width = (last - first) / SLOTS
        edges = [slot * width for slot in range(math.floor(first / width), math.floor(last / width) + 2)]
        in_database = [info.name for info in infos if info.kind != "task"]
        stored: dict[str, list[Mark]] = self._runs.read(
            partial(timeline.marks, names=in_database, edges=edges), {}
        )
        lanes = []
        for info in infos:
            marks = stored.get(info.name, [])
            if info.kind == "task":
                marks = [Mark(run.at, run.state, run.id) for run in reversed(self._runs.of_task(info.name))]
            marks.sort(key=lambda mark: _LEAST_URGENT_FIRST.index(mark.state))
            by_slot = {mark.at.timestamp() // width: mark for mark in marks if start <= mark.at <= end}
            past = tuple(by_slot[slot] for slot in sorted(by_slot))
            lanes.append(Lane(info, past, tuple(self._coming(info, first, last, width))))
        return lanes

    def _coming(self, info: ScheduleInfo, first: float, last: float, width: float) -> Iterator[datetime]:
        if info.next_at is None or info.schedule is None:
            return
        handler = (self._declarations.tasks if info.kind == "task" else self._declarations.jobs).get(
            info.name
        )
        schedule = policy.with_calendar(info.schedule, handler.schedule if handler else None)
        after = max(info.next_at.timestamp() - 1, first)
        with suppress(ScheduleError):  # The calendar may not reach that far.
            while (
                tick := ask_here(partial(policy.tick_after, schedule, after))
            ) is not None and tick <= last:
                yield instant(tick)
                after = max(tick, math.ceil((tick // width + 1) * width) - 1)


def _ticks_after(schedule: Schedule, start: float, count: int) -> tuple[datetime, ...]:
    return ask_here(lambda: tuple(islice(schedule.upcoming(instant(start)), count)))


def _describe(found: Found, job: Handler | None, now: float, upcoming: int) -> ScheduleInfo:
    row = found.row
    info = ScheduleInfo(
        name=row.name,
        job=row.job,
        kind="stored" if row.stored else "job",
        schedule=row.spec or None,
        description=job.description if job else None,
        paused=row.paused,
        blocked=found.job_is_blocked or schedules.why_blocked(row, now),
    )
    try:
        kwargs = read_kwargs(job.kwargs_json if job else None) | read_kwargs(found.kwargs)
        return replace(
            info, kwargs=kwargs, **_timing(found, job, now, upcoming) if row.spec or row.stored else {}
        )
    except (CronError, DamagedRow, ScheduleError) as error:
        return replace(info, blocked=f"it is broken: {policy.why_broken(error)[0]}")


def _timing(found: Found, job: Handler | None, now: float, upcoming: int) -> dict[str, Any]:
    """The fields of `ScheduleInfo` that come from the schedule's ticks."""
    row = found.row
    schedule, position = schedule_of(row, job), row.position()
    fields: dict[str, Any] = {"timezone": str(schedule.tz), "calendar": schedule.calendar_is_code}
    if row.paused or row.broken or not schedule.enabled:
        return fields
    ticks = _ticks_after(schedule, max(now, position.cursor), upcoming or 1)
    owed = _ticks_after(schedule, position.cursor, 1) if found.job_is_blocked or not ticks else ticks
    fields["upcoming"] = ticks[:upcoming]
    if not owed and not position.backlog:
        fields["ended"] = True
        if not found.has_unfinished_runs:
            fields["blocked"] = None
    elif found.job_is_blocked and owed and owed[0].timestamp() < now:
        fields["blocked"] = (
            f"{found.job_is_blocked}. Its ticks are overdue from {reasons.clock(owed[0].timestamp())}"
        )
    return fields


def _kinds(kind: Kind | None, otherwise: tuple[Kind, ...]) -> tuple[Kind, ...]:
    if kind is not None and kind not in KINDS:
        raise ConfigError(f"`kind` must be one of {', '.join(KINDS)}, not {kind!r}")
    return (kind,) if kind else otherwise
