"""The operator's side of `App`: looking at schedules and runs, and acting on them."""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Literal, TypeVar

from duly.errors import ConfigError, DatabaseError, NotFound, did_you_mean
from duly.job import timestamp
from duly.options import whole
from duly.policy import instant
from duly.records import STATES, Health, JobStats, Kind, ProcessInfo, Run, ScheduleInfo, State
from duly.runtime.handler import Handler
from duly.runtime.scheduler import Blueprint, Scheduler
from duly.runtime.tasks import Task
from duly.store import actions, history, listing
from duly.store.database import Tx
from duly.store.listing import Page

T = TypeVar("T")

LARGEST_ID = 2**63 - 1


class Operations:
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
        if kind not in (None, "task", "job", "stored") or order not in ("name", "next"):
            raise ConfigError("`kind` is 'task', 'job' or 'stored', and `order` is 'name' or 'next'")
        if not all((text or "").isprintable() for text in (job, search, after)):
            return []
        page = Page(
            None,
            job,
            kind,
            search,
            after,
            order,
            blocked,
            whole("limit", limit, 1),
            whole("upcoming", upcoming, 0),
        )
        if order == "name" and not blocked:
            return self._page(page)
        # Only stored schedules can be too many to look at each.
        found = [] if kind in ("task", "job") else self._page(replace(page, kind="stored"))
        everything = replace(page, order="name", limit=LARGEST_ID, upcoming=max(upcoming, 1))
        for declared in ("task", "job"):
            if kind in (None, declared):
                found += self._page(replace(everything, kind=declared))
        found = [info for info in found if info.blocked or not blocked]
        if order == "name":
            return sorted(found, key=lambda info: info.name)[:limit]
        return sorted(
            (info for info in found if info.upcoming), key=lambda info: (info.upcoming[0], info.name)
        )[:limit]

    def _page(self, page: Page) -> list[ScheduleInfo]:
        tasks, jobs = self._blueprint.tasks, self._blueprint.jobs
        rows: list[ScheduleInfo] = (
            []
            if page.kind == "task"
            else self._read(partial(listing.schedules, jobs=dict(jobs), page=page), [])
        )
        found: dict[str, ScheduleInfo] = {}
        for info in rows:
            handler = jobs.get(info.job)
            kwargs = {**(handler.kwargs if handler else {}), **info.kwargs}
            found[info.name] = replace(
                info, description=handler.description if handler else None, kwargs=kwargs
            )
        names: Iterable[str] = [
            *(tasks if page.kind in (None, "task") else ()),
            *(jobs if page.kind in (None, "job") else ()),
        ]
        search = (page.search or "").lower()
        wanted = (
            name
            for name in names
            if page.name in (None, name)
            and page.job in (None, name)
            and name > (page.after or "")
            and search in name.lower()
        )
        return [
            found.get(name) or self._declaration(tasks.get(name) or jobs[name], page.upcoming)
            for name in heapq.nsmallest(page.limit, {*wanted, *found})
        ]

    def get_schedule(self, name: str, *, upcoming: int = 1) -> ScheduleInfo:
        if name in self._blueprint.tasks:
            return self._declaration(self._blueprint.tasks[name], upcoming)
        for info in self._page(Page(name, upcoming=upcoming)) if name.isprintable() else ():
            return info
        raise self._unknown(name)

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
        if name in self._blueprint.tasks:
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

    def _on_task(self, name: str, action: Callable[[Scheduler, Task], T]) -> T:
        scheduler, task = self._scheduler, self._task(name)
        if scheduler is None or task is None:
            raise ConfigError(
                f"`{name}` is a task, so it can only be acted on from inside a process that is running it; "
                "make it a job to act on it from anywhere"
            )
        return scheduler.call(partial(action, scheduler, task))

    def _job_of(self, name: str) -> Handler:
        handler = self._blueprint.jobs.get(name.partition("/")[0])
        if handler is None or not name.isprintable():
            raise self._unknown(name)
        return handler

    def trigger(self, name: str) -> int:
        """Run it once, as soon as it is its turn, without moving its schedule. Gives the run's id."""
        if name in self._blueprint.tasks:
            return self._on_task(name, lambda scheduler, task: scheduler.runner.run_now(task, "trigger"))
        job = self._job_of(name)
        if name == job.name:
            job.check_fit({})
        return self._blueprint.client.write(partial(actions.trigger, name=name, job=job))

    def pause(self, name: str) -> None:
        """Stop enqueueing its ticks. Runs that are already enqueued go on."""
        if name in self._blueprint.tasks:
            return self._on_task(name, lambda scheduler, task: scheduler.runner.set_paused(task, True))
        return self._blueprint.client.write(partial(actions.pause, name=name, job=self._job_of(name)))

    def resume(self, name: str, reset: bool = False) -> None:
        """Go on from now. `reset` also rewinds a cursor that is in the future."""
        if name in self._blueprint.tasks:
            return self._on_task(
                name, lambda scheduler, task: scheduler.runner.set_paused(task, False, reset)
            )
        return self._blueprint.client.write(
            partial(actions.resume, name=name, job=self._job_of(name), reset=reset)
        )

    def backfill(self, name: str, start: datetime, end: datetime, *, dry_run: bool = False) -> int:
        """Enqueue one more run for each past tick in `(start, end]`, and give their number."""
        if name in self._blueprint.tasks:
            raise ConfigError(f"`{name}` is a task, and only jobs can be backfilled")
        first, last = timestamp("start", start), timestamp("end", end)
        if first > last:
            raise ConfigError(f"`start` ({start.isoformat()}) is after `end` ({end.isoformat()})")
        work = partial(
            actions.backfill, name=name, job=self._job_of(name), start=first, end=last, dry_run=dry_run
        )
        return self._blueprint.client.write(work)

    def _stored_run(self, run_id: int) -> int:
        if self.get_run(run_id).id < 0:
            raise ConfigError(f"run {run_id} is a task's, so it is not stored; trigger the task instead")
        return run_id

    def retry(self, run_id: int) -> None:
        """Give a failed or cancelled run its attempts again, or start one that is waiting to be due."""
        self._blueprint.client.write(partial(actions.retry, run_id=self._stored_run(run_id)))

    def cancel(self, run_id: int) -> None:
        """Drop a waiting run, interrupt a running one, or dismiss a failed one so that it can be pruned."""
        self._blueprint.client.write(partial(actions.cancel, run_id=self._stored_run(run_id)))

    def forget(self, name: str) -> int:
        """Delete a job that has left the code, with its schedules and runs. Gives the number of runs."""
        if name in self._blueprint.jobs:
            raise ConfigError(f"this app still declares `{name}`; remove it from the code first")
        if not name.isprintable() or not self._blueprint.client.read(lambda tx: True, False):
            raise self._unknown(name)
        return self._blueprint.client.write(partial(actions.forget, job=name))
