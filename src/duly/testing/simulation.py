"""`Simulation`: the real runtime and your real handlers, on a virtual clock."""

import asyncio
import tempfile
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar

from duly.app import App, Url
from duly.errors import ConfigError, NotFound, did_you_mean
from duly.options import LARGEST_NUMBER, Duration, seconds, timestamp
from duly.records import Run
from duly.runtime.threads import close_loop
from duly.runtime.virtual import VirtualClock
from duly.testing.freezing import frozen_to

T = TypeVar("T")

# A process alone needs no lease, and renewing one every few seconds would make a year slow.
_LEASE = timedelta(days=3).total_seconds()
_SIGNS_OF_ANOTHER_LOOP = (
    "attached to a different loop",
    "bound to a different event loop",
    "Event loop is closed",
)


class Simulation:
    """Runs `app` from `start`, with a scratch database unless `database` names one for the test.

    `asyncio.sleep` in a handler takes virtual time. Threads and processes take none. With `freeze`,
    `datetime.now()` and `time.time()` follow the virtual clock too.
    """

    def __init__(
        self, app: App, start: datetime | None = None, *, database: Url | None = None, freeze: bool = False
    ) -> None:
        self.app = app
        self._freeze = freeze
        self._wrong_loop: Run | None = None
        self._start = timestamp("start", datetime.now(UTC) if start is None else start)
        self._database = database
        self._seen: dict[int, Run] = {}
        self._serving: tuple[asyncio.Task[None], asyncio.Event] | None = None
        self._cleanup: ExitStack | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._life = stack.enter_context(self.app.simulated())
            self._clock = VirtualClock(self._start)
            stack.callback(self._in_a_free_thread, close_loop, self._clock.loop)
            stack.callback(self._clock.close)
            if self._freeze:
                stack.enter_context(frozen_to(self._clock))
            folder = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="duly-", ignore_cleanup_errors=True)
            )
            url = self._database or f"sqlite:///{folder}/scratch.db"
            stack.enter_context(self.app.isolated(self._clock, url, lease=_LEASE, scratch=not self._database))
            stack.callback(self.app.remove_hook, self.app.on_missed(self.app.on_run(self._remember)))
            self._run(self._pass(0))
            stack.callback(self._collect, None)
            stack.callback(lambda: self._run(self._stop()))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            cleanup.close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._clock.now(), UTC)

    def advance(self, duration: Duration) -> None:
        """Let time pass with the app up. What is due at the very end runs too."""
        self._run_if_open(self._pass(seconds("duration", duration)))

    def outage(self, duration: Duration) -> None:
        """Stop the app cleanly and let time pass. The next `advance` starts it again."""
        end = self._clock.now() + seconds("duration", duration)
        self._run_if_open(self._stop())
        self._clock.step(max(end - self._clock.now(), 0))

    def jump(self, duration: Duration) -> None:
        """Move the wall clock under the running app: forward like a suspend, or back if negative."""
        self._clock.step(duration.total_seconds() if isinstance(duration, timedelta) else duration)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine beside the app, on the virtual clock: `run_scheduled_loop`, for example."""
        return self._run_if_open(coroutine, uses_sockets=True)

    def _run_if_open(self, coroutine: Coroutine[Any, Any, T], *, uses_sockets: bool = False) -> T:
        if self._cleanup is None:
            coroutine.close()
            raise ConfigError("use a Simulation in a `with` block")
        return self._run(self._using_sockets(coroutine) if uses_sockets else coroutine)

    async def _using_sockets(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await self._clock.using_sockets(coroutine)

    def runs(self, name: str | None = None) -> list[Run]:
        """The runs of a task, job or stored schedule so far, pruned or not, oldest first."""
        if self._cleanup is not None:
            tasks = [] if name else self.app.schedules(kind="task", limit=LARGEST_NUMBER, upcoming=0)
            for source in (name, *(task.name for task in tasks)):
                self._collect(source)
        chosen = [run for run in self._seen.values() if name in (None, run.name, run.job)]
        if name is not None and not chosen:  # A misspelt name must not pass for one that never ran.
            self._require_known(name)
        return sorted(chosen, key=lambda run: (run.created_at, run.at, abs(run.id)))

    def _require_known(self, name: str) -> None:
        if self._cleanup is not None:
            self.app.get_schedule(name)
            return
        known = {info.name for info in self.app.declarations(upcoming=0)}  # The database has gone.
        if known.isdisjoint({name, name.partition("/")[0]}):
            raise NotFound(f"no task or job is named `{name}`{did_you_mean(name, known)}")

    def _collect(self, name: str | None) -> None:
        """Hooks tell only of attempts that have ended."""
        # A waiting run may have been merged into another, or deleted with its parent's attempt.
        self._seen = {
            run.id: run
            for run in self._seen.values()
            if not (run.kind == "job" and run.state == "queued" and name in (None, run.name, run.job))
        }
        for run in self.app.runs(name, limit=LARGEST_NUMBER):
            self._keep(run)

    def _keep(self, run: Run) -> None:
        if run.kind == "job" or run.state != "missed":  # Only a job's dropped ticks are recorded as a run.
            self._seen[run.id] = run

    async def _remember(self, run: Run) -> None:
        self._keep(run)
        if run.attempts and any(sign in (run.attempts[-1].traceback or "") for sign in self._signs):
            self._wrong_loop = self._wrong_loop or run

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        # An async test's loop is blocked meanwhile, so a pool that it has opened cannot grow.
        is_async_test = asyncio._get_running_loop() is not None
        self._signs = (*_SIGNS_OF_ANOTHER_LOOP, *["psycopg_pool.PoolTimeout"] * is_async_test)
        result: T = self._in_a_free_thread(self._clock.loop.run_until_complete, coroutine)
        run, self._wrong_loop = self._wrong_loop, None
        if run is not None:
            raise ConfigError(
                f"`{run.name}` used a pool or connection of another event loop ({run.error:.200}). A "
                "simulation runs handlers on a loop of its own. Give the test's engine `poolclass=NullPool`, "
                "or open the pool in App(lifespan=...), or with sim.run(...)"
            )
        return result

    def _in_a_free_thread(self, function: Any, argument: object) -> Any:
        """An async test's own loop occupies its thread."""
        if asyncio._get_running_loop() is None:
            return function(argument)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, argument).result()

    async def _pass(self, span: float) -> None:
        if self._serving is None:
            up, stop = asyncio.Event(), asyncio.Event()

            async def serve() -> None:
                try:
                    async with self._life:
                        up.set()
                        await stop.wait()
                finally:
                    up.set()

            task = asyncio.create_task(self._using_sockets(serve()))  # The app's lifespan may open a pool.
            await up.wait()
            self._clock.may_await_reply = False
            if task.done():
                task.result()
            self._serving = task, stop
        elif self._database:  # The test may have committed a run since the app last heard of it.
            self._clock.repeat_now()
        await self._clock.settle(span)

    async def _stop(self) -> None:
        if self._serving is not None:
            (task, stop), self._serving = self._serving, None
            stop.set()
            await task
            cut_short = [run for run in self._seen.values() if run.kind == "task" and run.state == "running"]
            self._seen |= {run.id: replace(run, state="cancelled") for run in cut_short}
