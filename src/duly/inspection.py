"""The operator's view of `App`: its schedules, runs, processes and health."""

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Literal, TypeVar

from duly.errors import ConfigError, DatabaseError, NotFound, did_you_mean
from duly.job import timestamp
from duly.options import whole
from duly.policy import instant, tick_after
from duly.records import (
    KINDS,
    SLOTS,
    STATES,
    Health,
    JobStats,
    Kind,
    Lane,
    Mark,
    ProcessInfo,
    Run,
    ScheduleInfo,
    State,
)
from duly.runtime.handler import Handler
from duly.runtime.scheduler import Blueprint, Scheduler
from duly.runtime.tasks import Task
from duly.store import history, listing
from duly.store.database import Tx
from duly.store.history import LARGEST_ID
from duly.store.listing import Page
from duly.store.ticks import schedule_of

T = TypeVar("T")

_LEAST_URGENT_FIRST = ("succeeded", "cancelled", "queued", "running", "missed", "failed")


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise ConfigError(f"a task or job is named by text, such as `job.name`, not by {name!r}")
    return name


class Inspection:
    """These methods block while they use the database; from a coroutine, call them with `to_thread`."""

    _blueprint: Blueprint
    _scheduler: Scheduler | None

    def now(self) -> datetime:
        """The time on the app's clock, which is virtual in a simulation."""
        return instant(self._blueprint.clock.now())

    def _read(self, work: Callable[[Tx], T], otherwise: T) -> T:
        return self._blueprint.client.read(work, otherwise) if self._blueprint.jobs else otherwise

    def _unknown(self, name: str) -> NotFound:
        known = [*islice(self._blueprint.jobs, 2000), *islice(self._blueprint.tasks, 2000)]
        return NotFound(f"no task or job is named `{name}`{did_you_mean(name[:200], known)}")

    def _is_task(self, name: str) -> bool:
        return checked_name(name) in self._blueprint.tasks

    def _task(self, name: str) -> Task | None:
        return self._scheduler.runner.tasks.get(name) if self._scheduler else None

    def _declaration(self, handler: Handler, upcoming: int) -> ScheduleInfo:
        schedule, task = handler.schedule, self._task(handler.name)
        info = ScheduleInfo(
            name=handler.name,
            job=handler.name,
            kind=handler.kind,
            schedule=str(schedule) if schedule else None,
            timezone=str(schedule.tz) if schedule else None,
            calendar=bool(schedule and schedule.open_on),
            description=handler.description,
            kwargs=handler.kwargs if handler.kind == "job" else {},
        )
        try:
            if task and self._scheduler:
                last = task.last.record() if task.last else None
                info = replace(info, paused=task.paused, recent=task.recent(), last_run=last)
                info = replace(info, blocked=self._scheduler.runner.blocked(task))
            if schedule and not info.paused:
                start = max(self.now(), instant(task.cursor)) if task else self.now()
                info = replace(info, upcoming=tuple(islice(schedule.upcoming(start), upcoming)))
        except Exception as error:  # The user's calendar.
            info = replace(info, blocked=f"it is broken: {error!r}")
        return info

    def declarations(self, *, upcoming: int = 1) -> list[ScheduleInfo]:
        """The tasks and jobs as the code declares them. This touches no database."""
        handlers = [*self._blueprint.tasks.values(), *self._blueprint.jobs.values()]
        return [self._declaration(handler, upcoming) for handler in handlers]

    def schedules(
        self,
        *,
        job: str | None = None,
        kind: Kind | None = None,
        search: str | None = None,
        blocked: bool = False,
        order: Literal["name", "next"] = "name",
        after: str | None = None,
        limit: int = 100,
        upcoming: int = 1,
    ) -> list[ScheduleInfo]:
        """A page of this process's tasks, the jobs and their stored schedules, each with `upcoming` ticks.

        For the next page, pass the last name as `after`. `order="next"` gives the soonest instead.
        """
        if order not in ("name", "next"):
            raise ConfigError(f"`order` must be 'name' or 'next', not {order!r}")
        limit, upcoming = whole("limit", limit, 1), max(whole("upcoming", upcoming, 0), int(order == "next"))
        return self._page(
            Page(None, job, _kinds(kind, KINDS), search, after, order, blocked, limit, upcoming)
        )

    def _page(self, page: Page) -> list[ScheduleInfo]:
        if not all((text or "").isprintable() for text in (page.name, page.job, page.search, page.after)):
            return []
        jobs = dict(self._blueprint.jobs)
        rows: list[ScheduleInfo] | None = None
        if page.kinds != ("task",):
            rows = self._read(partial(listing.schedules, jobs=jobs, page=page), None)
        if rows is None:  # No process has made the database yet.
            names = page.shortlist(jobs) if "job" in page.kinds else []
            rows = [self._declaration(jobs[name], page.upcoming) for name in names]
        found = self._tasks(page) if "task" in page.kinds else []
        for info in rows:
            if handler := jobs.get(info.job):
                info = replace(
                    info, description=handler.description, kwargs={**handler.kwargs, **info.kwargs}
                )
            found.append(info)
        return page.pick(found)

    def _tasks(self, page: Page) -> list[ScheduleInfo]:
        handlers, scheduler = dict(self._blueprint.tasks), self._scheduler
        names = page.shortlist(handlers)
        if scheduler and len(names) > page.limit:  # Describing them all is slow, and the runner knows enough.
            running = [task for task in map(scheduler.runner.tasks.get, names) if task]
            if page.blocked:
                running = [task for task in running if scheduler.runner.blocked(task)]
            wakes = page.order == "next"
            ranked = ((task.wake or math.inf if wakes else 0, task.handler.name) for task in running)
            names = [name for _, name in heapq.nsmallest(page.limit, ranked)]
        return [self._declaration(handlers[name], page.upcoming) for name in names]

    def get_schedule(self, name: str, *, upcoming: int = 1) -> ScheduleInfo:
        if self._is_task(name):
            return self._declaration(self._blueprint.tasks[name], upcoming)
        for info in self._page(Page(name, kinds=("stored" if "/" in name else "job",), upcoming=upcoming)):
            return info
        if (job := name.partition("/")[0]) in self._blueprint.jobs:
            raise NotFound(f"job `{job}` has no stored schedule named `{name}`")
        raise self._unknown(name)

    def timeline(
        self,
        start: datetime,
        end: datetime,
        *,
        job: str | None = None,
        kind: Kind | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 20,
    ) -> list[Lane]:
        """What ran and what will, thinned to one mark for each 120th of the span. A failure always wins.

        The filters are those of `schedules`, but with none, stored schedules show only in their job's lane.
        """
        first, last = timestamp("start", start), timestamp("end", end)
        if first >= last:
            raise ConfigError(f"`start` ({start.isoformat()}) must be before `end` ({end.isoformat()})")
        kinds = _kinds(kind, KINDS if job or search else ("task", "job"))
        infos = self._page(Page(None, job, kinds, search, after, limit=whole("limit", limit, 1)))
        # Slots are counted from the epoch, so that marks stay put as the span moves on.
        width = (last - first) / SLOTS
        edges = [slot * width for slot in range(math.floor(first / width), math.floor(last / width) + 2)]
        in_database = [info.name for info in infos if info.kind != "task"]
        runs: dict[str, list[Mark]] = self._read(partial(history.marks, names=in_database, edges=edges), {})
        lanes = []
        for info in infos:
            marks = runs.get(info.name, [])
            if info.kind == "task":
                marks = [Mark(run.at, run.state, run.id) for run in reversed(self._task_runs(info.name))]
            marks.sort(key=lambda mark: _LEAST_URGENT_FIRST.index(mark.state))
            by_slot = {mark.at.timestamp() // width: mark for mark in marks if start <= mark.at <= end}
            past = tuple(by_slot[slot] for slot in sorted(by_slot))
            lanes.append(Lane(info, past, tuple(self._coming(info, first, last, width))))
        return lanes

    def _coming(self, info: ScheduleInfo, first: float, last: float, width: float) -> Iterator[datetime]:
        if info.next_at is None or info.schedule is None:
            return
        declared = self._blueprint.tasks if info.kind == "task" else self._blueprint.jobs
        handler = declared.get(info.name)
        schedule = schedule_of(info.schedule, handler.schedule if handler else None)
        with suppress(Exception):  # The user's calendar may not reach that far.
            tick = tick_after(schedule, max(info.next_at.timestamp() - 1, first))
            while tick is not None and tick <= last:
                yield instant(tick)
                tick = tick_after(schedule, max(tick, math.ceil((tick // width + 1) * width) - 1))

    def runs(
        self, name: str | None = None, state: State | None = None, limit: int = 100, before: int | None = None
    ) -> list[Run]:
        """Stored runs, newest first. For the next page, pass the last id as `before`.

        A job's name includes its stored schedules. A task's name gives what this process remembers of it.
        """
        if state is not None and state not in STATES:
            raise ConfigError(f"`state` must be one of {', '.join(STATES)}, not {state!r}")
        whole("limit", limit, 1)
        if before is not None and (not isinstance(before, int) or abs(before) > LARGEST_ID):
            raise ConfigError(f"`before` must be the id of a run, not {before!r}")
        if name is not None and self._is_task(name):
            records = (run for run in self._task_runs(name) if before is None or run.id > before)
            return [run for run in records if state in (None, run.state)][:limit]
        if name is not None and not name.isprintable():
            return []
        return self._read(partial(history.runs, name=name, state=state, limit=limit, before=before), [])

    def _task_runs(self, name: str | None) -> list[Run]:
        remembered = self._scheduler.runner.remembered() if self._scheduler else []
        return [run.record() for run in remembered if name in (None, run.handler.name)]

    def get_run(self, run_id: int) -> Run:
        found: dict[int, Run] = {}
        if not isinstance(run_id, int):
            raise ConfigError(f"a run's id is a whole number, not {run_id!r}")
        if run_id < 0:
            found = {run.id: run for run in self._task_runs(None)}
        elif run_id <= LARGEST_ID:
            found = self._read(partial(history.runs_by_id, ids=[run_id]), {})
        if run_id not in found:
            raise NotFound(f"no run has id {run_id}")
        return found[run_id]

    def processes(self) -> list[ProcessInfo]:
        return self._read(history.processes, [])

    def stats(self) -> list[JobStats]:
        jobs = dict(self._blueprint.jobs)
        return self._read(partial(listing.stats, jobs=jobs), [JobStats(name) for name in sorted(jobs)])

    def health(self) -> Health:
        """Whether the scheduler is stalled or cut off or, if none runs here, whether the database is up."""
        if self._scheduler:
            return Health(True, tuple(self._scheduler.problems()))
        try:
            self._read(lambda tx: tx.now, math.nan)
        except DatabaseError as error:
            return Health(False, (str(error),))
        return Health(False)


def _kinds(kind: Kind | None, otherwise: tuple[Kind, ...]) -> tuple[Kind, ...]:
    if kind is not None and kind not in KINDS:
        raise ConfigError(f"`kind` must be one of {', '.join(KINDS)}, not {kind!r}")
    return (kind,) if kind else otherwise
