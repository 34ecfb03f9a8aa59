"""Adding and removing an app's tasks, jobs and hooks, and looking them up by name."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from duly.app.job import Job
from duly.app.life import Life
from duly.errors import ConfigError, NotFound, did_you_mean
from duly.runtime.calling.around import Around, AroundFunction
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.hooks import Hook
from duly.runtime.scheduler import Blueprint
from duly.runtime.tasks.task import Task
from duly.schedule import Schedule, Spec

_parsed = lru_cache(maxsize=256)(Schedule)


def to_schedule(spec: Spec) -> Schedule:
    if callable(spec):
        raise ConfigError('a task needs a schedule, as in @app.local("*/5 * * * *")')
    return spec if isinstance(spec, Schedule) else _parsed(spec) if isinstance(spec, str) else Schedule(spec)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise ConfigError(f"a task or job is named by text, such as `job.name`, not by {name!r}")
    return name


class Declarations:
    def __init__(self, blueprint: Blueprint, life: Life) -> None:
        self._blueprint = blueprint
        self._life = life
        self.tasks = blueprint.tasks
        self.jobs = blueprint.jobs
        self.pipelines = life.pipelines

    def add(
        self,
        kind: Literal["task", "job"],
        function: Any,
        schedule: Schedule | None,
        options: Mapping[str, Any],
    ) -> Handler:
        app = self._blueprint.client.settings.app
        handler = Handler(
            app, kind, function.function if isinstance(function, Job) else function, schedule, options
        )
        if handler.name in self.tasks or handler.name in self.jobs:
            raise ConfigError(f"the name `{handler.name}` is used twice in app `{app}`; pass another `name=`")
        if self._blueprint.lifespan is None and "resources" in handler.signature.injected:
            raise ConfigError(
                f"`{handler.name}` takes `resources`, but the app has no `lifespan` to make them"
            )
        if kind == "job":
            self.pipelines.add(handler, is_running=self._life.is_running)
        (self.tasks if kind == "task" else self.jobs)[handler.name] = handler
        self._tell_scheduler()
        return handler

    def remove(self, name: str) -> None:
        if name in self.jobs:
            self.pipelines.remove(self.jobs[name], is_running=self._life.is_running)
        if not (self.tasks.pop(name, None) or self.jobs.pop(name, None)):
            raise self.unknown(name)
        self._tell_scheduler()

    def _tell_scheduler(self) -> None:
        if scheduler := self._life.scheduler:
            scheduler.redeclare()

    def add_hook(self, hooks: list[Hook], hook: Hook) -> None:
        if not callable(hook):
            raise ConfigError(f"a hook must be a function that takes a Run, not {hook!r}")
        hooks.append(hook)

    def add_around(self, function: AroundFunction, outermost: bool) -> None:
        arounds = self._blueprint.around
        added = Around(self._blueprint.client.settings.app, function, arounds)
        arounds.insert(0 if outermost else len(arounds), added)

    def remove_hook(self, hook: Callable[..., Any]) -> None:
        blueprint = self._blueprint
        for hooks in (blueprint.on_run, blueprint.on_missed):
            hooks[:] = [other for other in hooks if other != hook]
        blueprint.around[:] = [other for other in blueprint.around if other.function != hook]
        blueprint.on_enqueue[:] = [other for other in blueprint.on_enqueue if other.function != hook]

    def unknown(self, name: str) -> NotFound:
        known = [*islice(self.jobs, 2000), *islice(self.tasks, 2000)]
        return NotFound(f"no task or job is named `{name}`{did_you_mean(name[:200], known)}")

    def is_task(self, name: str) -> bool:
        return checked_name(name) in self.tasks

    def running_task(self, name: str) -> Task | None:
        scheduler = self._life.scheduler
        return scheduler.runner.tasks.get(name) if scheduler else None

    def job_of(self, name: str) -> Handler:
        """For the name of a job or of one of its stored schedules."""
        handler = self.jobs.get(name.partition("/")[0])
        if handler is None or not name.isprintable():
            raise self.unknown(name)
        return handler
