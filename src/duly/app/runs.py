"""Looking at runs, processes and health."""

import logging
from functools import partial
from typing import TypeVar

from duly.app.declarations import Declarations
from duly.app.life import Life
from duly.errors import ConfigError, DatabaseError, NotFound
from duly.options import whole
from duly.records import STATES, Health, JobStats, JobStatus, ProcessInfo, Run, State
from duly.runtime.calling.logs import log
from duly.store.backends.database import Work
from duly.store.backends.migrations import VERSION
from duly.store.client import Client
from duly.store.lifecycle.reasons import UNDECLARED
from duly.store.schedules import versions
from duly.store.views import cluster, runs, stats, status
from duly.store.views.runs import LARGEST_ID
from duly.versions import Deployment

T = TypeVar("T")


class RunViews:
    def __init__(self, client: Client, declarations: Declarations, life: Life) -> None:
        self._client = client
        self._declarations = declarations
        self._life = life

    @property
    def lease(self) -> float:
        return self._client.lease

    def read(self, work: Work[T], otherwise: T) -> T:
        """An app with no jobs needs no database."""
        return self._client.read(work, otherwise) if self._declarations.jobs else otherwise

    def newest(self, name: str | None, state: State | None, limit: int, before: int | None) -> list[Run]:
        if state is not None and state not in STATES:
            raise ConfigError(f"`state` must be one of {', '.join(STATES)}, not {state!r}")
        whole("limit", limit, 1)
        if before is not None and (not isinstance(before, int) or abs(before) > LARGEST_ID):
            raise ConfigError(f"`before` must be the id of a run, not {before!r}")
        if name is not None and self._declarations.is_task(name):
            older = (run for run in self.of_task(name) if before is None or run.id > before)
            return [run for run in older if state in (None, run.state)][:limit]
        if name is not None and not name.isprintable():
            return []
        found: list[Run] = self.read(
            partial(runs.newest_runs, name=name, state=state, limit=limit, before=before, lease=self.lease),
            [],
        )
        if not found and state is None and before is None:
            self._hint_at_open_transaction(name)
        return found

    def _hint_at_open_transaction(self, name: str | None) -> None:
        """A test whose fixture rolls back is about to fail, and its report will show this."""
        jobs = self._client.jobs_in_callers_transactions
        for job in sorted(jobs if name is None else jobs & {name}):
            jobs.discard(job)
            message = "app.runs() has no run of %s; if one was enqueued in a transaction that is still open, "
            message += "use job.using(connection=...).runs() to see it"
            log.now(logging.WARNING, message, job, extra={"job": job})

    def of_task(self, name: str | None) -> list[Run]:
        scheduler = self._life.scheduler
        remembered = scheduler.runner.remembered() if scheduler else []
        return [run.record() for run in remembered if name in (None, run.handler.name)]

    def get(self, run_id: int) -> Run:
        found = None
        if not isinstance(run_id, int):
            raise ConfigError(f"a run's id is a whole number, not {run_id!r}")
        if run_id < 0:  # The manual says that these are tasks' runs.
            found = next((run for run in self.of_task(None) if run.id == run_id), None)
        elif run_id <= LARGEST_ID:
            found = self.read(partial(runs.run_serving, run_id=run_id, lease=self.lease), None)
        if found is None:
            raise NotFound(f"no run has id {run_id}")
        return found

    def processes(self) -> list[ProcessInfo]:
        return self.read(cluster.processes, [])

    def stats(self) -> list[JobStats]:
        jobs = dict(self._declarations.jobs)
        return self.read(
            partial(stats.stats, jobs=jobs, lease=self.lease), [JobStats(name) for name in sorted(jobs)]
        )

    def job_status(self) -> list[JobStatus]:
        jobs = dict(self._declarations.jobs)
        never_run = [JobStatus(name, False, UNDECLARED, UNDECLARED) for name in sorted(jobs)]
        return self.read(partial(status.job_status, jobs=jobs, lease=self.lease), never_run)

    def deployment(self) -> Deployment | None:
        is_current = self._client.database.find_tables().version == VERSION
        return self._client.read(versions.deployment, None) if is_current else None

    def health(self) -> Health:
        if scheduler := self._life.scheduler:
            return Health(True, tuple(scheduler.problems()))
        try:
            self.read(lambda tx: self._client.database.check_tables(tx), None)
        except DatabaseError as error:
            return Health(False, (str(error),))
        return Health(False)
