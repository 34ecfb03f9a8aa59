"""`Crontab`: a crontab file as an `App`."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from duly.app import App
from duly.crontab.command import Command
from duly.crontab.lines import Syntax
from duly.crontab.reader import CrontabError, Entry, Reader
from duly.crontab.shells import DRAIN_SECONDS, Shells
from duly.errors import ConfigError
from duly.runtime.calling.logs import log
from duly.runtime.calling.tick import Tick

# Cron starts every line that is due, so no line should wait for a slot.
_CONCURRENCY = 1000


class Crontab:
    """Reads `path` and declares its lines on `app`: as jobs if a database is named, or else as tasks.

    Raises `CrontabError` with every bad line. Unless `to_run`, lines may name users that we cannot become.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        app_name: str | None = None,
        database: str | None = None,
        system: bool | None = None,
        seconds: bool | None = None,
        percent: Literal["stdin", "literal"] | None = None,
        grace: float = 8,
        kill_after: float = 1,
        to_run: bool = True,
    ) -> None:
        if os.name != "posix":
            raise ConfigError(f"`{path}` is not Python, and a crontab needs Linux, macOS or another Unix")
        self._path = Path(path)
        self._syntax = Syntax(system, seconds, percent)
        self._to_run = to_run
        shells = Shells(kill_after)
        self.kill_all = shells.kill_all
        # Also those of lines since removed, whose runs may still be waiting.
        self._commands: dict[str, Command] = {}

        async def handler(tick: Tick) -> None:
            await shells.run(self._commands[tick.name], tick)

        self._handler = handler  # One for all lines, so that its signature is read once.
        self.app = App(
            Path(os.path.abspath(path)).name if app_name is None else app_name,
            database=database,
            concurrency=_CONCURRENCY,
            grace=grace,
            unwind=kill_after + 2 * DRAIN_SECONDS,
            lifespan=shells.lifespan,
        )
        self.entries: dict[str, Entry] = {}
        self.warnings: list[str] = []
        self._adopt(self._read())

    def _read(self) -> Reader:
        reader = Reader(self._syntax, shared=self.app.database_is_named, to_run=self._to_run)
        reader.read(self._path)
        return reader

    def _adopt(self, reader: Reader) -> None:
        """A line that has not changed is left alone, and a run that is under way goes on."""
        old, new = self.entries, reader.entries
        self.entries, self.warnings = new, reader.warnings
        for name, entry in old.items():
            if new.get(name) != entry:
                self.app.remove(name)
        for name, entry in new.items():
            if old.get(name) != entry:
                self._declare(entry)

    def _declare(self, entry: Entry) -> None:
        self._commands[entry.name] = entry.command
        options: dict[str, Any] = {
            "name": entry.name,
            "description": entry.command.summary(),
            **entry.options,
        }
        if entry.shared:
            as_in_cron: dict[str, Any] = {"overlap": "skip", "retry": None, "if_interrupted": "fail"}
            self.app.job(entry.schedule, **as_in_cron | options)(self._handler)
        else:
            self.app.local(entry.schedule, **options)(self._handler)

    async def reload(self) -> None:
        """Read the file again. If it is bad, log why and keep the lines that are in force."""
        try:
            if self._path.is_fifo() or self._path.is_char_device():
                raise CrontabError([f"{self._path}: a pipe cannot be read twice"])
            reader = await asyncio.to_thread(self._read)
        except CrontabError as error:
            for fault in error.faults:
                log.error("%s", fault)
            log.error("%s was not reloaded; the old lines still run", self._path)
            return
        before = self.entries
        self._adopt(reader)
        self._log_warnings()
        added, removed = self.entries.keys() - before.keys(), before.keys() - self.entries.keys()
        changed = sum(before.get(name, entry) != entry for name, entry in self.entries.items())
        log.info(
            "reloaded %s: %d added, %d changed, %d removed", self._path, len(added), changed, len(removed)
        )

    def _log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning("%s", warning)

    @asynccontextmanager
    async def reloading(self) -> AsyncIterator[None]:
        """Logs the file's warnings, and inside this, SIGHUP reloads it. For the main thread only."""
        asked, loop = asyncio.Event(), asyncio.get_running_loop()

        async def serve() -> None:
            while await asked.wait():
                asked.clear()
                await self.reload()

        self._log_warnings()
        server = asyncio.create_task(serve())
        loop.add_signal_handler(signal.SIGHUP, asked.set)
        try:
            yield
        finally:
            loop.remove_signal_handler(signal.SIGHUP)
            server.cancel()
