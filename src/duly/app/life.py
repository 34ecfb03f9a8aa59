"""Starting and stopping an app."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from types import TracebackType
from typing import Self

from duly.app.pipelines import Pipelines
from duly.errors import ConfigError
from duly.runtime.calling.logs import log
from duly.runtime.importing import only_importing
from duly.runtime.scheduler import Blueprint, Scheduler
from duly.store.client import VARIABLE


class Life:
    """An async context manager, inside which the app runs. It can be entered again after it has been left."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._exits: AsyncExitStack | None = None
        self.scheduler: Scheduler | None = None
        self.pipelines = Pipelines(blueprint.jobs)
        self.is_simulated = False

    @property
    def is_running(self) -> bool:
        return self._exits is not None and not (self.scheduler and self.scheduler.loop_is_closed)

    def require_stopped(self) -> None:
        if self.is_running:
            raise RuntimeError(f"app `{self._blueprint.client.settings.app}` is already running")

    @contextmanager
    def simulated(self) -> Iterator[Self]:
        name = self._blueprint.client.settings.app
        if self.is_simulated:
            raise RuntimeError(f"app `{name}` is already running in another simulation")
        if self.is_running:
            raise RuntimeError(
                f"app `{name}` is already running; enter the Simulation first, and then whatever starts "
                "the app, as in `with Simulation(app) as sim, TestClient(api) as client:`"
            )
        self.is_simulated = True
        try:
            yield self
        finally:
            self.is_simulated = False

    def forget(self) -> None:
        """After a stop, or in the child of a fork."""
        self._exits = self.scheduler = None

    async def __aenter__(self) -> None:
        self.require_stopped()
        if only_importing.get():
            raise ConfigError(
                "duly imports this module for its declarations, "
                'so start the app under `if __name__ == "__main__":`'
            )
        self.pipelines.require_whole()
        blueprint, client = self._blueprint, self._blueprint.client
        async with AsyncExitStack() as exits:
            self._exits = exits
            exits.callback(self.forget)
            client.disconnect(forget_tables=True)  # A new life may make the tables anew.
            if blueprint.jobs and not client.is_named():
                message = "no database is named, so jobs are kept in %s, which covers one machine; "
                message += "for several, set %s"
                log.warning(message, str(client.database), VARIABLE)
            resources = await exits.enter_async_context(blueprint.lifespan()) if blueprint.lifespan else None
            self.scheduler = scheduler = Scheduler(blueprint, resources)

            @exits.push_async_exit
            async def stop(kind: type[BaseException] | None, *_: object) -> None:
                await scheduler.stop(was_cancelled=kind is asyncio.CancelledError)

            await scheduler.start()
            self._exits = exits.pop_all()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._exits is not None:
            await self._exits.pop_all().__aexit__(kind, error, traceback)
