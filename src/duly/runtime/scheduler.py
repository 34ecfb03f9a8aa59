"""One running life of an app: starts its parts on the current event loop, and stops them in order."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from threading import get_ident
from typing import TypeVar

from duly.client import Client
from duly.runtime.clock import Clock, Timer
from duly.runtime.executor import Executor
from duly.runtime.handler import Handler
from duly.runtime.reporter import Hook, Reporter
from duly.runtime.tasks import TaskRunner
from duly.runtime.worker import Worker
from duly.store.processes import Member

T = TypeVar("T")
log = logging.getLogger("duly")

Lifespan = Callable[[], AbstractAsyncContextManager[object]]
# How long cancelled work gets to unwind: a little over the wait before a child process is killed.
UNWIND_SECONDS = 1.25
STALLED_SECONDS = 10


@dataclass
class Blueprint:
    """Everything that an app has declared."""

    client: Client
    concurrency: int
    queues: tuple[str, ...] | None
    grace: float
    unwind: float
    keep: float
    lifespan: Lifespan | None
    clock: Clock = field(default_factory=Clock)
    tasks: dict[str, Handler] = field(default_factory=dict)
    jobs: dict[str, Handler] = field(default_factory=dict)
    on_run: list[Hook] = field(default_factory=list)
    on_missed: list[Hook] = field(default_factory=list)


class Scheduler:
    def __init__(self, blueprint: Blueprint, resources: object) -> None:
        self._blueprint = blueprint
        self._loop = asyncio.get_running_loop()
        # A virtual loop brings its clock, so that `run_scheduled_loop` can be simulated too.
        self._clock = clock = getattr(self._loop, "virtual_clock", blueprint.clock)
        self._thread = get_ident()
        self._timer = Timer(clock)
        client = blueprint.client
        self._executor = Executor(clock, client.host, client.host_for_child(), resources)
        self._reporter = Reporter(blueprint.on_run, blueprint.on_missed, client.host)
        self._worker: Worker | None = None
        self._syncing: asyncio.Task[None] | None = None
        self._stale = False
        self._jobs: Mapping[str, Handler] = {}
        self.runner = TaskRunner(client.app, clock, self._timer, self._executor, self._reporter)
        clock.watch(self._executor.active)

    async def _declare_jobs(self) -> None:
        blueprint = self._blueprint
        if (jobs := dict(blueprint.jobs)) == self._jobs:
            return
        self._jobs = jobs
        if self._worker:
            self._worker.declare(jobs)
            return
        member = Member(blueprint.concurrency, blueprint.queues)
        parts = self._clock, self._timer, self._executor, self._reporter
        worker = Worker(blueprint.client, member, blueprint.keep, *parts)
        worker.declare(jobs)
        await worker.start()
        self._worker = worker

    def redeclare(self) -> None:
        """From any thread: the blueprint's tasks or jobs have changed."""
        if not self._stale:
            self._stale = True
            self._loop.call_soon_threadsafe(self._begin_sync)

    def _begin_sync(self) -> None:
        if self._syncing is None and not self._executor.closed:
            self._syncing = self._loop.create_task(self._sync())

    async def _sync(self) -> None:
        while self._stale:
            self._stale = False
            self.runner.declare(dict(self._blueprint.tasks), starting=False)
            try:
                await self._declare_jobs()
            except Exception:
                log.exception("the jobs declared since the start cannot run")
        self._syncing = None

    def call(self, function: Callable[[], T]) -> T:
        """From any thread: call `function` where the loop's state may be touched."""
        if get_ident() == self._thread or not self._loop.is_running():
            return function()
        future: Future[T] = Future()

        def settle() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self._loop.call_soon_threadsafe(settle)
        return future.result(STALLED_SECONDS)

    def problems(self) -> list[str]:
        found = []
        silent = self._clock.monotonic() - self._timer.last_wake
        if silent > STALLED_SECONDS and not self._clock.virtual:
            found.append(f"the scheduler is stalled: something has blocked its event loop for {silent:.0f} s")
        if self._executor.closed:
            found.append("the scheduler is stopping")
        if self._worker and (outage := self._worker.outage):
            found.append(f"the scheduler is cut off: {outage}")
        return found

    async def _stop(self, grace: float) -> None:
        executor, deadline = self._executor, self._clock.monotonic() + grace
        executor.closed = True
        self._timer.close()
        try:
            if self._syncing:
                await self._syncing
            if self._worker:
                self._worker.stop_claiming()
            await executor.drain(None if grace == math.inf else grace)
        finally:
            for work in list(executor.active):
                executor.cancel(work, "stop")
            await executor.drain(self._blueprint.unwind)
            for name in sorted({work.handler.name for work in executor.active}):
                log.warning("%s has not stopped, and is left behind", name, extra={"job": name})
            if self._worker:
                await self._worker.close(min(deadline - self._clock.monotonic(), 60))
            executor.close()
            await self._reporter.close(min(max(deadline - self._clock.monotonic(), 1), 60))


@asynccontextmanager
async def running(blueprint: Blueprint) -> AsyncIterator[Scheduler]:
    async with blueprint.lifespan() if blueprint.lifespan else nullcontext() as resources:
        scheduler = Scheduler(blueprint, resources)
        grace = blueprint.grace
        try:
            await scheduler._declare_jobs()
            scheduler.runner.declare(dict(blueprint.tasks), starting=True)
            yield scheduler
        except asyncio.CancelledError:
            if grace == math.inf:  # Whoever cancels does not mean to wait for ever.
                grace = 0
            raise
        finally:
            await scheduler._stop(grace)
