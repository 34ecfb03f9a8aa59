"""The operator's side of `App`: acting on schedules and runs."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

from duly.errors import ConfigError
from duly.inspection import Inspection, checked_name
from duly.job import timestamp
from duly.runtime.handler import Handler
from duly.runtime.scheduler import Scheduler
from duly.runtime.tasks import Task
from duly.store import actions

T = TypeVar("T")


class Operations(Inspection):
    """These methods block while they use the database; from a coroutine, call them with `to_thread`."""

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
        if self._is_task(name):
            return self._on_task(name, lambda scheduler, task: scheduler.runner.run_now(task, "trigger"))
        job = self._job_of(name)
        if name == job.name:
            job.check_fit({})
        return self._blueprint.client.write(partial(actions.trigger, name=name, job=job))

    def pause(self, name: str) -> None:
        """Stop enqueueing its ticks. Runs that are already enqueued go on."""
        if self._is_task(name):
            return self._on_task(name, lambda scheduler, task: scheduler.runner.set_paused(task, True))
        return self._blueprint.client.write(partial(actions.pause, name=name, job=self._job_of(name)))

    def resume(self, name: str, reset: bool = False) -> None:
        """Go on from now. `reset` also rewinds a cursor that is in the future."""
        if self._is_task(name):
            return self._on_task(
                name, lambda scheduler, task: scheduler.runner.set_paused(task, False, reset)
            )
        return self._blueprint.client.write(
            partial(actions.resume, name=name, job=self._job_of(name), reset=reset)
        )

    def backfill(self, name: str, start: datetime, end: datetime, *, dry_run: bool = False) -> int:
        """Enqueue one more run for each past tick in `(start, end]`, and give their number."""
        if self._is_task(name):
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
        if checked_name(name) in self._blueprint.jobs:
            raise ConfigError(f"this app still declares `{name}`; remove it from the code first")
        if not name.isprintable() or not self._blueprint.client.read(lambda tx: True, False):
            raise self._unknown(name)
        return self._blueprint.client.write(partial(actions.forget, job=name))
