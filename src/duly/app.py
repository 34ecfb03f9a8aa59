"""`App`: declares tasks and jobs, and starts and stops them."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from datetime import timedelta
from functools import lru_cache
from types import TracebackType
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from duly import client
from duly.errors import ConfigError
from duly.host import Host
from duly.job import Job
from duly.operations import Operations
from duly.options import Duration, JobOptions, LoopOptions, TaskOptions, label, seconds, whole
from duly.runtime.clock import Clock
from duly.runtime.handler import Handler
from duly.runtime.importing import importing, only_importing
from duly.runtime.launch import Background, run_until_signalled
from duly.runtime.reporter import Hook
from duly.runtime.scheduler import UNWIND_SECONDS, Blueprint, Lifespan, running
from duly.schedule import Schedule, Spec
from duly.store.url import normalise, open_database

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound=Hook)

log = logging.getLogger("duly")

_parsed = lru_cache(maxsize=256)(Schedule)


def _schedule(spec: Spec) -> Schedule:
    if callable(spec):
        raise ConfigError('a task needs a schedule, as in @app.local("*/5 * * * *")')
    return spec if isinstance(spec, Schedule) else _parsed(spec) if isinstance(spec, str) else Schedule(spec)


class App(Operations):
    """A set of tasks and jobs. Building one opens nothing, so it is safe to do before a fork."""

    def __init__(
        self,
        name: str,
        *,
        database: str | None = None,
        concurrency: int = 16,
        queues: Iterable[str] | None = None,
        lease: Duration = 30,
        grace: Duration = 8,
        unwind: Duration = UNWIND_SECONDS,
        keep: Duration = timedelta(days=14),
        lifespan: Lifespan | None = None,
        host: Host | None = None,
    ) -> None:
        self.name = label("name", name, slash=True)
        if isinstance(queues, str):
            raise ConfigError(f"`queues` must be a list of names, such as [{queues!r}]")
        served = None if queues is None else tuple(label("queues", queue) for queue in queues)
        if served == ():
            raise ConfigError(
                "`queues` is empty; leave it out for all of them, or pass concurrency=0 for none"
            )
        if lifespan is not None and not callable(lifespan):
            raise ConfigError(
                f"`lifespan` must be a function that gives an async context manager, not {lifespan!r}"
            )
        self._blueprint = Blueprint(
            client=client.Client(name, database, seconds("lease", lease, zero=False), host or Host()),
            concurrency=whole("concurrency", concurrency, 0),
            queues=served,
            grace=math.inf if grace == math.inf else seconds("grace", grace),
            unwind=seconds("unwind", unwind),
            keep=seconds("keep", keep),
            lifespan=lifespan,
        )
        self._scheduler = None
        self._started = False
        self._entered: AbstractAsyncContextManager[None] | None = None
        self._background: Background | None = None

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    def _declare(
        self, kind: Literal["task", "job"], function: Any, schedule: Schedule | None, options: Any
    ) -> Handler:
        blueprint = self._blueprint
        handler = Handler(
            kind, function.function if isinstance(function, Job) else function, schedule, options
        )
        if handler.name in blueprint.tasks or handler.name in blueprint.jobs:
            raise ConfigError(
                f"the name `{handler.name}` is used twice in app `{self.name}`; pass another `name=`"
            )
        if blueprint.lifespan is None and "resources" in handler.shape.injected:
            raise ConfigError(
                f"`{handler.name}` takes `resources`, but the app has no `lifespan` to make them"
            )
        (blueprint.tasks if kind == "task" else blueprint.jobs)[handler.name] = handler
        if self._scheduler:
            self._scheduler.redeclare()
        return handler

    def local(self, schedule: Spec, **options: Unpack[TaskOptions]) -> Callable[[F], F]:
        """Declare a task: it runs in every process, and nothing is stored."""
        timing = _schedule(schedule)

        def declare(function: F) -> F:
            self._declare("task", function, timing, options)
            return function

        return declare

    @overload
    def job(self, schedule: Callable[P, R], /) -> Job[P, R]: ...
    @overload
    def job(
        self, schedule: Spec | None = None, **options: Unpack[JobOptions]
    ) -> Callable[[Callable[P, R]], Job[P, R]]: ...
    def job(self, schedule: Any = None, **options: Any) -> Any:
        """Declare a job: each tick or `enqueue` runs once across all processes, stored and retried."""
        if callable(schedule):
            return self.job(**options)(schedule)
        timing = None if schedule is None else _schedule(schedule)

        def declare(function: Callable[P, R]) -> Job[P, R]:
            handler = self._declare("job", function, timing, options)
            return Job(self._blueprint.client, handler, handler.function)

        return declare

    def remove(self, name: str) -> None:
        """Take back a declaration, even while the app runs. A run that is under way goes on."""
        if not (self._blueprint.tasks.pop(name, None) or self._blueprint.jobs.pop(name, None)):
            raise self._unknown(name)
        if self._scheduler:
            self._scheduler.redeclare()

    def on_run(self, hook: H) -> H:
        """Call `hook(run)` after every attempt in this process. It may be `async def`."""
        return self._add_hook(self._blueprint.on_run, hook)

    def on_missed(self, hook: H) -> H:
        """Call `hook(run)` when this process drops ticks."""
        return self._add_hook(self._blueprint.on_missed, hook)

    def _add_hook(self, hooks: list[Hook], hook: H) -> H:
        if not callable(hook):
            raise ConfigError(f"a hook must be a function that takes a Run, not {hook!r}")
        hooks.append(hook)
        return hook

    def remove_hook(self, hook: Hook) -> None:
        for hooks in (self._blueprint.on_run, self._blueprint.on_missed):
            hooks[:] = [other for other in hooks if other != hook]

    @property
    def database(self) -> str:
        """The URL in use. It may hold a password; `database_label` does not."""
        return self._blueprint.client.database.url

    @property
    def database_label(self) -> str | None:
        """Where the jobs are stored, fit to show. None for an app with no jobs."""
        return str(self._blueprint.client.database) if self._blueprint.jobs else None

    @property
    def database_is_named(self) -> bool:
        """Whether somebody chose a database, rather than leaving it to the default."""
        return self._blueprint.client.named() is not None

    def disconnect(self) -> None:
        """Close idle database connections. The next use opens new ones."""
        self._blueprint.client.close()

    @staticmethod
    def standalone(database: str | None = None) -> AbstractContextManager[None]:
        """Inside this, duly is the program: `database` overrides any other, and `duly.db` is the default."""
        return client.standalone(database)

    @staticmethod
    def importing() -> AbstractContextManager[None]:
        """Inside this, a program is only imported: `start()` does nothing, and `run()` is an error."""
        return importing()

    @contextmanager
    def isolated(self, clock: Clock, database: str, *, lease: float, scratch: bool) -> Iterator[None]:
        """Inside this, the app uses another clock and database. It is how `Simulation` works."""
        if self._started:
            raise RuntimeError(f"app `{self.name}` is already running")
        blueprint, real = self._blueprint, self._blueprint.clock
        url = normalise(database, "`database`")
        with blueprint.client.pinned(
            open_database(url, self.name, lease=lease, clock=clock.now, scratch=scratch)
        ):
            blueprint.clock = clock
            try:
                yield
            finally:
                blueprint.clock = real

    @asynccontextmanager
    async def _life(self) -> AsyncIterator[None]:
        if self._started:
            raise RuntimeError(f"app `{self.name}` is already running")
        if only_importing.get():
            raise ConfigError(
                "duly imports this module for its declarations, "
                'so start the app under `if __name__ == "__main__":`'
            )
        self._started = True
        try:
            if self._blueprint.jobs and not self.database_is_named:
                log.warning(
                    "no database is named, so jobs are kept in %s, which covers one machine; "
                    "for several, set %s",
                    self.database_label,
                    client.VARIABLE,
                )
            async with running(self._blueprint) as self._scheduler:
                yield
        finally:
            self._forget_life()

    def _forget_life(self) -> None:
        self._scheduler, self._started = None, False

    async def __aenter__(self) -> Self:
        """Run on the current event loop."""
        life = self._life()
        await life.__aenter__()
        self._entered = life
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        life, self._entered = self._entered, None
        if life is not None:
            await life.__aexit__(kind, error, traceback)

    def start(self) -> None:
        """Run in a background thread until `stop()` or the end of the program. Forked workers run it too."""
        if not only_importing.get():
            self._background = Background(self._life, self._forget_life)

    def stop(self) -> None:
        background, self._background = self._background, None
        if background is not None:
            background.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, *, beside: Lifespan | None = None, on_abort: Callable[[], None] | None = None) -> None:
        """Run until SIGINT or SIGTERM. A second Ctrl-C calls `on_abort` and exits at once.

        `beside` gives an async context manager that is entered first and left last, such as a web server.
        """

        @asynccontextmanager
        async def life() -> AsyncIterator[None]:
            async with beside() if beside else nullcontext(), self._life():
                yield

        with self.standalone():
            run_until_signalled(life, on_abort)


async def run_scheduled_loop(
    name: str,
    schedule: Spec,
    shutdown: asyncio.Event,
    job: Callable[..., Any],
    **options: Unpack[LoopOptions],
) -> None:
    """Call `job` at each tick until `shutdown` is set, then let a running call finish."""
    app, timing = App(name, grace=math.inf), _schedule(schedule)
    app.local(timing, name=name, **options)(job)
    if timing.enabled and not shutdown.is_set():
        async with app:
            await shutdown.wait()
