"""One running life of an app: starts its parts on the current event loop, and stops them in order."""

import asyncio
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from threading import get_ident
from typing import TYPE_CHECKING, TypeVar

from duly.runtime.calling import capturing, logs
from duly.runtime.calling.around import Around
from duly.runtime.calling.executor import Executor, StopReason
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.hooks import Hook, Hooks
from duly.runtime.calling.logs import log
from duly.runtime.calling.meta import OnEnqueue
from duly.runtime.clock import Clock, Timer
from duly.runtime.reporter import Reporter
from duly.runtime.stopping import Waits
from duly.runtime.supervisor import Service, Supervisor
from duly.runtime.tasks.runner import TaskRunner
from duly.runtime.threads import post, settle
from duly.store.client import Client
from duly.store.processes import Member
from duly.versions import Version

if TYPE_CHECKING:
    from duly.runtime.jobs.worker import Worker

T = TypeVar("T")

Lifespan = Callable[[], AbstractAsyncContextManager[object]]
# How long interrupted work gets to clean up: a little over the wait before a child process is killed.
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
    version: Version | None = None
    captures_logs: bool = True
    on_run: list[Hook] = field(default_factory=list)
    on_missed: list[Hook] = field(default_factory=list)
    on_enqueue: list[OnEnqueue] = field(default_factory=list)
    around: list[Around] = field(default_factory=list)


class Scheduler(Service):
    """Its own step takes up the tasks and jobs that are declared or removed while the app runs."""

    name = "scheduler"

    def __init__(self, blueprint: Blueprint, resources: object) -> None:
        super().__init__()
        self._blueprint = blueprint
        self._loop = asyncio.get_running_loop()
        # A virtual loop brings its clock, so that `run_scheduled_loop` can be simulated too.
        self._clock = clock = getattr(self._loop, "virtual_clock", blueprint.clock)
        self._thread = get_ident()
        self._timer = Timer(clock)
        self._supervisor = Supervisor()
        client = blueprint.client
        self._executor = Executor(
            clock,
            client.host,
            client.host_for_child(),
            resources,
            blueprint.around,
            captures_logs=blueprint.captures_logs,
        )
        self._hooks = Hooks(client.host)
        self._reporter = Reporter(self._hooks, blueprint.on_run, blueprint.on_missed)
        self._worker: Worker | None = None
        self._jobs: Mapping[str, Handler] = {}
        self._is_told = False
        self.runner = TaskRunner(client.settings.app, clock, self._timer, self._executor, self._reporter)
        clock.watch(self._executor.active)

    @property
    def loop_is_closed(self) -> bool:
        return self._loop.is_closed()

    async def start(self) -> None:
        """Call `stop` afterwards, even if this raises."""
        await self._declare_jobs(starting=True)
        self.runner.declare(dict(self._blueprint.tasks), starting=True)
        self._supervisor.start(self)

    def redeclare(self) -> None:
        """From any thread: the blueprint's tasks or jobs have changed."""
        if not self._is_told:
            self._is_told = True
            post(self._loop, self.wake)

    async def step(self) -> None:
        self._is_told = False
        self.runner.declare(dict(self._blueprint.tasks), starting=False)
        await self._declare_jobs(starting=False)

    async def _declare_jobs(self, *, starting: bool) -> None:
        blueprint = self._blueprint
        if (jobs := dict(blueprint.jobs)) == self._jobs:
            return
        if self._worker is None:
            from duly.runtime.jobs.worker import Worker  # Only now, so that looking at an app starts sooner.

            if blueprint.captures_logs:
                capturing.install()
            member = Member(blueprint.concurrency, blueprint.queues, blueprint.client.lease)
            parts = self._clock, self._timer, self._supervisor, self._executor, self._reporter
            self._worker = Worker(blueprint.client, member, blueprint.keep, *parts, bool(blueprint.version))
        self._jobs = jobs
        self._worker.declare(jobs, blueprint.version)
        if starting:
            await self._worker.started()

    def call(self, function: Callable[[], T]) -> T:
        """From any thread: call `function` where the loop's state may be touched."""
        if get_ident() == self._thread or not self._loop.is_running():
            return function()
        future: Future[T] = Future()

        def answer() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                settle(future, None, error)  # type: ignore[misc]

        self._loop.call_soon_threadsafe(answer)
        return future.result(STALLED_SECONDS)

    def problems(self) -> list[str]:
        found = []
        silent = self._clock.monotonic() - self._timer.last_wake
        if self._executor.closed:
            found.append("the scheduler is stopping")
        elif self.loop_is_closed:
            found.append("the scheduler's event loop was closed without stopping the app")
        elif silent > STALLED_SECONDS and not self._clock.virtual:
            found.append(f"the scheduler is stalled: something has blocked its event loop for {silent:.0f} s")
        if (stuck := logs.stuck_seconds()) > STALLED_SECONDS:
            found.append(f"nothing is logged, because a log handler has not returned for {stuck:.0f} s")
        return found + self._supervisor.problems()

    async def stop(self, *, was_cancelled: bool = False) -> None:
        """A cancellation ends the grace period. The rest is done all the same, and then it is raised."""
        executor, waits, grace = self._executor, Waits(), self._blueprint.grace
        if was_cancelled and grace == math.inf:  # Whoever cancels does not mean to wait for ever.
            grace = 0
        deadline = self._clock.monotonic() + grace

        def seconds_left() -> float:
            return 0 if waits.cancellation else min(deadline - self._clock.monotonic(), 60)

        try:
            executor.closed = True
            self._timer.close()
            self._supervisor.stop(self)
            if self._worker:
                self._worker.stop_claiming()
            await waits.for_all([executor.all_ended()], grace, until_cancelled=True)
            for call in list(executor.active):
                executor.stop(call, StopReason.APP_STOPS)
            await waits.for_all([executor.all_ended()], self._blueprint.unwind)
            for name in sorted({call.handler.name for call in executor.active}):
                log.warning("%s has not stopped, and is left behind", name, extra={"job": name})
            if self._worker:
                await self._worker.leave(waits, seconds_left())
            await waits.for_all(self._hooks.unfinished(), max(seconds_left(), 1))
        finally:
            self._supervisor.close()
            executor.close()
            self._hooks.close()
            logs.flush(1)
        if waits.cancellation:
            raise waits.cancellation
