"""`App`: the front door. It checks its own options, and hands everything else to its parts."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from duly.app.actions import Actions
from duly.app.declarations import Declarations, to_schedule
from duly.app.job import Job
from duly.app.life import Life
from duly.app.results import Results
from duly.app.runs import RunViews
from duly.app.schedules import ScheduleViews
from duly.errors import ConfigError
from duly.host import Host
from duly.options import (
    Duration,
    JobOptions,
    JobOptionsButKwargs,
    LoopOptions,
    TaskOptions,
    label,
    seconds,
    whole,
)
from duly.periods import instant
from duly.records import Health, JobStats, JobStatus, Kind, Lane, ProcessInfo, Run, ScheduleInfo, State
from duly.runtime.calling.around import AroundFunction
from duly.runtime.calling.meta import OnEnqueue, OnEnqueueFunction
from duly.runtime.clock import Clock
from duly.runtime.importing import importing, only_importing
from duly.runtime.launch import Background, run_until_signalled
from duly.runtime.scheduler import UNWIND_SECONDS, Blueprint, Lifespan
from duly.schedule import Spec
from duly.store import client
from duly.store.backends.database import Settings
from duly.store.backends.urls import Url, open_database, read_url
from duly.versions import Deployment, Version

if TYPE_CHECKING:
    from duly.app.keywords import JobDecorator
    from duly.runtime.foreground import Execution

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound=Callable[[Run], Any])
AroundT = TypeVar("AroundT", bound=AroundFunction)
OnEnqueueT = TypeVar("OnEnqueueT", bound=OnEnqueueFunction)

_LONGEST_SCHEMA = 63


def _queues(queues: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(queues, str):
        raise ConfigError(f"`queues` must be a list of names, such as [{queues!r}]")
    served = None if queues is None else tuple(label("queues", queue) for queue in queues)
    if served == ():
        raise ConfigError("`queues` is empty; leave it out for all of them, or pass concurrency=0 for none")
    return served


class App:
    """A set of tasks and jobs. Building one opens nothing, so it is safe to do before a fork.

    The methods that look or act block on the database; from a coroutine, call them with `to_thread`.
    """

    def __init__(
        self,
        name: str,
        *,
        database: Url | None = None,
        schema: str | None = None,
        migrate: bool = True,
        concurrency: int = 16,
        queues: Iterable[str] | None = None,
        lease: Duration = 30,
        grace: Duration = 8,
        unwind: Duration = UNWIND_SECONDS,
        keep: Duration = timedelta(days=14),
        lifespan: Lifespan | None = None,
        capture_logs: bool = True,
        host: Host | None = None,
    ) -> None:
        self.name = label("name", name, slash=True)
        if lifespan is not None and not callable(lifespan):
            raise ConfigError(
                f"`lifespan` must be a function that gives an async context manager, not {lifespan!r}"
            )
        if schema is not None and len(label("schema", schema, slash=True).encode()) > _LONGEST_SCHEMA:
            raise ConfigError(f"`schema` is longer than PostgreSQL's limit of {_LONGEST_SCHEMA} bytes")
        for option, value in {"migrate": migrate, "capture_logs": capture_logs}.items():
            if not isinstance(value, bool):
                raise ConfigError(f"`{option}` must be True or False, not {value!r}")
        host = host or Host()
        settings = Settings(
            self.name, seconds("lease", lease, zero=False), schema, migrate, host.shares_schema
        )
        self._client = client.Client(
            settings, None if database is None else read_url(database, "`database`"), host, self
        )
        self._blueprint = blueprint = Blueprint(
            client=self._client,
            concurrency=whole("concurrency", concurrency, 0),
            queues=_queues(queues),
            grace=math.inf if grace == math.inf else seconds("grace", grace),
            unwind=seconds("unwind", unwind),
            keep=seconds("keep", keep),
            lifespan=lifespan,
            captures_logs=capture_logs,
        )
        self._life = Life(blueprint)
        self._declarations = Declarations(blueprint, self._life)
        self._runs = RunViews(self._client, self._declarations, self._life)
        self._schedules = ScheduleViews(self._declarations, self._runs, lambda: blueprint.clock.now())
        self._actions = Actions(self._client, self._declarations, self._life, self._runs)
        self._results = Results(blueprint, self._runs)
        self._background: Background | None = None

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    # Declaring

    def local(self, schedule: Spec, **options: Unpack[TaskOptions]) -> Callable[[F], F]:
        """Declare a task: it runs in every process, and nothing is stored."""
        timing = to_schedule(schedule)

        def declare(function: F) -> F:
            self._declarations.add("task", function, timing, options)
            return function

        return declare

    @overload
    def job(self, schedule: Callable[P, R], /) -> Job[P, R]: ...
    @overload
    def job(
        self,
        schedule: Spec | None = None,
        *,
        kwargs: Mapping[str, Any] | None,
        **options: Unpack[JobOptionsButKwargs],
    ) -> 'JobDecorator[Literal["with kwargs"]]': ...
    @overload
    def job(self, schedule: Spec | None = None, **options: Unpack[JobOptions]) -> "JobDecorator[None]": ...
    def job(self, schedule: Any = None, **options: Any) -> Any:
        """Declare a job: each tick or `enqueue` runs once across all processes, stored and retried."""
        function, schedule = (schedule, None) if callable(schedule) else (None, schedule)
        timing = None if schedule is None else to_schedule(schedule)

        def declare(function: Callable[P, R]) -> Job[P, R]:
            handler = self._declarations.add("job", function, timing, options)
            return Job(self._client, handler, self._blueprint.on_enqueue)

        return declare if function is None else declare(function)

    def remove(self, name: str) -> None:
        """Take back a declaration, even while the app runs. A run that is under way goes on."""
        self._declarations.remove(name)

    def on_run(self, hook: H) -> H:
        """Call `hook(run)` after every attempt in this process. It may be `async def`."""
        self._declarations.add_hook(self._blueprint.on_run, hook)
        return hook

    def on_missed(self, hook: H) -> H:
        """Call `hook(run)` when this process drops ticks."""
        self._declarations.add_hook(self._blueprint.on_missed, hook)
        return hook

    def around(self, function: AroundT, *, outermost: bool = False) -> AroundT:
        """Enter the context manager `function(tick)` around every attempt, wherever its handler runs."""
        self._declarations.add_around(function, outermost)
        return function

    def on_enqueue(self, function: OnEnqueueT) -> OnEnqueueT:
        """Store the dict that `function()` gives as the `meta` of each run that this process enqueues."""
        self._blueprint.on_enqueue.append(OnEnqueue(function))
        return function

    def remove_hook(self, hook: Callable[..., Any]) -> None:
        self._declarations.remove_hook(hook)

    # Running

    async def __aenter__(self) -> Self:
        """Run on the current event loop. Inside a simulation, the app is already running there."""
        if not self._life.is_simulated:
            await self._life.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._life.is_simulated:
            await self._life.__aexit__(kind, error, traceback)

    def start(self) -> None:
        """Run in a background thread until `stop()` or the end of the program. Forked workers run it too."""
        if not (only_importing.get() or self._life.is_simulated):
            self._background = Background(lambda: self, self._life.forget)

    def stop(self) -> None:
        background, self._background = self._background, None
        if background is not None:
            background.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(
        self,
        *,
        beside: Lifespan | None = None,
        on_abort: Callable[[], None] | None = None,
        on_signal: Callable[[int], None] | None = None,
    ) -> None:
        """Run until SIGINT or SIGTERM. A second Ctrl-C calls `on_abort` and exits at once.

        `beside` gives an async context manager that is entered first and left last, such as a web server.
        With `on_signal`, which is called on the loop for each signal, a second Ctrl-C does nothing else.
        """

        @asynccontextmanager
        async def life() -> AsyncIterator[None]:
            async with beside() if beside else nullcontext(), self:
                yield

        with self.standalone():
            run_until_signalled(life, on_abort, on_signal)

    def execute(
        self, name: str, *, at: datetime | None = None, kwargs: Mapping[str, Any] | None = None
    ) -> "Execution":
        """Make one attempt at a task or job here and now, as if for the tick `at`. Nothing is stored."""
        from duly.app.executing import execute

        return execute(self._blueprint, self._declarations, name, at, kwargs or {})

    # Looking

    def now(self) -> datetime:
        """The time on the app's clock, which is virtual in a simulation."""
        return instant(self._blueprint.clock.now())

    def declarations(self, *, upcoming: int = 1) -> list[ScheduleInfo]:
        """The tasks and jobs as the code declares them. This touches no database."""
        self._life.pipelines.require_whole()
        handlers = [*self._declarations.tasks.values(), *self._declarations.jobs.values()]
        return [self._schedules.declared(handler, upcoming) for handler in handlers]

    def schedules(
        self,
        *,
        job: str | None = None,
        kind: Kind | None = None,
        search: str | None = None,
        prefix: str | None = None,
        blocked: bool = False,
        order: Literal["name", "next"] = "name",
        after: str | None = None,
        limit: int = 100,
        upcoming: int = 1,
    ) -> list[ScheduleInfo]:
        """A page of this process's tasks, the jobs and their stored schedules, each with `upcoming` ticks.

        For the next page, pass the last name as `after`. `order="next"` gives the soonest instead.
        """
        return self._schedules.page(job, kind, search, prefix, blocked, order, after, limit, upcoming)

    def get_schedule(self, name: str, *, upcoming: int = 1) -> ScheduleInfo:
        return self._schedules.get(name, upcoming)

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
        return self._schedules.timeline(start, end, job, kind, search, after, limit)

    def runs(
        self, name: str | None = None, state: State | None = None, limit: int = 100, before: int | None = None
    ) -> list[Run]:
        """Stored runs, newest first. For the next page, pass the last id as `before`.

        A job's name includes its stored schedules. A task's name gives what this process remembers of it.
        """
        return self._runs.newest(name, state, limit, before)

    def get_run(self, run_id: int) -> Run:
        return self._runs.get(run_id)

    async def aget_run(self, run_id: int) -> Run:
        return await self._client.host.to_thread(partial(self._runs.get, run_id))

    def result(self, run_id: int, timeout: Duration | None = None) -> Any:
        """Wait for the run to succeed, and give its result. Raises `RunFailed` or `TimeoutError`."""
        return self._results.wait(run_id, timeout)

    async def aresult(self, run_id: int, timeout: Duration | None = None) -> Any:
        return await self._results.await_(run_id, timeout)

    def gaps(self, name: str) -> list[tuple[datetime, datetime]]:
        """The periods `(since, at]` whose ticks no run has covered or will, oldest first."""
        return [(instant(since), instant(at)) for since, at in self._actions.gaps(name)]

    def processes(self) -> list[ProcessInfo]:
        return self._runs.processes()

    def stats(self) -> list[JobStats]:
        return self._runs.stats()

    def job_status(self) -> list[JobStatus]:
        return self._runs.job_status()

    def health(self) -> Health:
        """Whether the scheduler works or, if none runs in this process, whether the database is up."""
        return self._runs.health()

    # Acting

    def trigger(self, name: str) -> int:
        """Run it once, as soon as it is its turn, without moving its schedule. Gives the run's id."""
        return self._actions.trigger(name)

    def pause(self, name: str) -> None:
        """Stop enqueueing its ticks. Runs that are already enqueued go on."""
        self._actions.pause(name)

    def resume(self, name: str, reset: bool = False, *, skip: bool = False) -> None:
        """Go on. With `missed="all"`, each tick of the pause gets its run, unless `skip`.

        `reset` also rewinds a cursor that is in the future.
        """
        self._actions.resume(name, reset, skip)

    def backfill(
        self,
        name: str,
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        dry_run: bool = False,
        gaps: bool = False,
    ) -> int:
        """Enqueue one more run for each past tick in `(start, end]`, and give their number.

        With `gaps`, only the ticks in gaps get one, and `start` and `end` may be left out.
        """
        return self._actions.backfill(name, start, end, dry_run, gaps)

    def retry(self, run_id: int) -> None:
        """Give a failed or cancelled run its attempts again, or end a wait for a time, a run or a job."""
        self._actions.retry(run_id)

    def cancel(self, run_id: int) -> None:
        """Drop a waiting run, interrupt a running one, or dismiss a failed one so that it can be pruned."""
        self._actions.cancel(run_id)

    def forget(self, name: str) -> int:
        """Delete a job that has left the code, with its schedules and runs. Gives the number of runs."""
        return self._actions.forget(name)

    # The database

    @property
    def database(self) -> str:
        """The URL in use. It may hold a password; `database_label` does not."""
        return self._client.database.url

    @property
    def database_label(self) -> str | None:
        """Where the jobs are stored, fit to show. None for an app with no jobs."""
        return str(self._client.database) if self._declarations.jobs else None

    @property
    def database_is_named(self) -> bool:
        """Whether somebody chose a database, rather than leaving it to the default."""
        return self._client.is_named()

    def migrate(self, *, dry_run: bool = False) -> list[str]:
        """Make the tables or bring them up to date. Gives the statements that it ran, or would run."""
        database = self._client.database
        return database.migration() if dry_run else database.migrate()

    def refuse_old_tables(self) -> None:
        """Raise `DatabaseError` if the tables need a migration. For tools that must change nothing."""
        if self._declarations.jobs and (found := self._client.database.find_tables()).version:
            self._client.database.require_current(found)

    def disconnect(self) -> None:
        """Close idle connections. Unless the app is running, the next use looks for the tables again."""
        self._client.disconnect(forget_tables=not self._life.is_running)

    # For tools that load an app

    def set_version(self, version: Version) -> None:
        """Make the jobs one version, of which only one fires across the cluster. It is how crontabs work.

        Call it before the app starts, and again on the app's loop with each change to the jobs.
        """
        self._blueprint.version = version

    def deployment(self) -> Deployment | None:
        """The version that is in force, if the database has one. This makes and changes no tables."""
        return self._runs.deployment()

    @staticmethod
    def standalone(
        database: str | None = None, *, is_meant: "Callable[[App], bool | None] | None" = None
    ) -> AbstractContextManager[None]:
        """Inside this, duly is the program: `database` overrides any other, and `duly.db` is the default.

        `is_meant(app)` limits the override. Where it gives None, only an app that names no database gets it.
        """
        return client.standalone(database, is_meant)

    @staticmethod
    def importing() -> AbstractContextManager[None]:
        """Inside this, a program is only imported: `start()` does nothing, and `run()` is an error."""
        return importing()

    @contextmanager
    def isolated(self, clock: Clock, database: Url, *, lease: float, scratch: bool) -> Iterator[None]:
        """Inside this, the app uses another clock and database. It is how `Simulation` works."""
        self._life.require_stopped()
        blueprint, real = self._blueprint, self._blueprint.clock
        settings = replace(self._client.settings, lease=lease, clock=clock.now, scratch=scratch, migrate=True)
        with self._client.pinned(
            open_database(read_url(database, "`database`", in_memory_is_fine=True), settings)
        ):
            blueprint.clock = clock
            try:
                yield
            finally:
                blueprint.clock = real

    def simulated(self) -> AbstractContextManager[AbstractAsyncContextManager[object]]:
        """Inside this, only what it gives starts and stops the app. Any other start joins that one."""
        return self._life.simulated()


async def run_scheduled_loop(
    name: str,
    schedule: Spec,
    shutdown: asyncio.Event,
    job: Callable[..., Any],
    **options: Unpack[LoopOptions],
) -> None:
    """Call `job` at each tick until `shutdown` is set, then let a running call finish."""
    app, timing = App(name, grace=math.inf), to_schedule(schedule)
    app.local(timing, name=name, **options)(job)
    if timing.enabled and not shutdown.is_set():
        async with app:
            await shutdown.wait()
