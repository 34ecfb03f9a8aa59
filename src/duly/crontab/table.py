"""`Crontab`: a crontab file as an `App`."""

import asyncio
import math
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from duly.app import App
from duly.crontab.command import Command
from duly.crontab.environment import DATABASE_URL, read_env_files
from duly.crontab.errors import CrontabError
from duly.crontab.lines import Syntax
from duly.crontab.options import with_defaults
from duly.crontab.reader import Entry, Reader
from duly.crontab.shells import DRAIN_SECONDS, Shells
from duly.crontab.version import digest_of, version_of
from duly.errors import ConfigError
from duly.runtime.calling.logs import log
from duly.runtime.calling.tick import Tick
from duly.versions import PAUSE_IS_LOST, Deployment, Version, share_a_job

if TYPE_CHECKING:
    from duly.runtime.foreground import Execution

# Cron starts every line that is due, so no line should wait for a slot.
_CONCURRENCY = 1000

# To "inspect" the file, its lines may name users that this process cannot become. To "operate" on the
# processes that run it, the lines are those in the database, so the file may even have faults.
Purpose = Literal["run", "inspect", "operate"]


def _refuse_other_file(ours: Version, in_force: Version) -> None:
    """Or `duly pause db/crontab backup` could pause the backup of `web/crontab`."""
    if not (ours.app_was_named or ours.source == in_force.source or share_a_job(ours, in_force)):
        raise ConfigError(
            f"the database has {in_force.source} under this app name, and this file shares no line with it; "
            "pass the --app-name of the crontab that you mean"
        )


class Crontab:
    """Reads `path` and declares its lines on `app`: as jobs if a database is named, or else as tasks.

    Raises `CrontabError` with every bad line.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        app_name: str | None = None,
        database: str | None = None,
        system: bool | None = None,
        spool: bool | None = None,
        seconds: bool | None = None,
        percent: Literal["stdin", "literal"] | None = None,
        env_files: Sequence[str] = (),
        grace: float = math.inf,
        kill_after: float = 1,
        purpose: Purpose = "run",
    ) -> None:
        if os.name != "posix":
            raise ConfigError(f"`{path}` is not Python, and a crontab needs Linux, macOS or another Unix")
        self.path = Path(path)
        self.env_files = env_files
        self.grace = grace
        self.shells = shells = Shells(kill_after)
        self._syntax = Syntax(system, seconds, percent, spool)
        self._purpose = purpose
        self._app_was_named = app_name is not None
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
        # These three are only for "operate".
        self.deployment = (
            self.app.deployment() if purpose == "operate" and self.app.database_is_named else None
        )
        self.faults: list[str] = []
        self.has_unread_changes = False
        if self.deployment:
            self._follow(self.deployment)
        else:
            self._adopt(self._read())

    @property
    def is_pipe(self) -> bool:
        return self.path.is_fifo() or self.path.is_char_device()

    def _read(self) -> Reader:
        shared, from_env_files = self.app.database_is_named, read_env_files(self.env_files)
        reader = Reader(self._syntax, from_env_files, shared=shared, to_run=self._purpose == "run")
        reader.read(self.path)
        if DATABASE_URL in from_env_files and not shared:
            reader.warnings.append(
                f"--env-file gives {DATABASE_URL} only to the commands, so duly itself has no database; "
                "set it for duly too, or pass --database"
            )
        return reader

    def _version(self, reader: Reader) -> Version:
        source = os.path.abspath(self.path).encode(errors="replace").decode()
        return version_of(reader.entries.values(), source, self._syntax, app_was_named=self._app_was_named)

    def _adopt(self, reader: Reader) -> None:
        """A line that has not changed is left alone, and a run that is under way goes on."""
        old, new = self.entries, reader.entries
        self.entries, self.warnings = new, reader.warnings
        self.shells.from_env_files = reader.from_env_files
        if self._purpose == "run" and self.app.database_is_named:
            self.app.set_version(self._version(reader))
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
            **with_defaults(entry.options, shared=entry.shared),
        }
        (self.app.job if entry.shared else self.app.local)(entry.schedule, **options)(self._handler)

    def _follow(self, deployment: Deployment) -> None:
        """Declare the lines that are in force, and any that the file has gained since."""
        in_force = deployment.in_force
        given = {flag: value for flag, value in self._syntax._asdict().items() if value is not None}
        self._syntax = Syntax(*map((in_force.settings | given).get, Syntax._fields))
        try:
            reader = self._read()
        except CrontabError as error:
            self.faults = error.faults
        else:
            if (digest := digest_of(reader.entries.values())) == in_force.digest:
                return self._adopt(reader)
            if digest not in deployment.standing_by.values():
                _refuse_other_file(self._version(reader), in_force)
                self.has_unread_changes = True
                reader.entries = {name: e for name, e in reader.entries.items() if name not in in_force.jobs}
                self._adopt(reader)
        for name, job in in_force.jobs.items():
            self.app.job(job.spec, name=name, **job.options)(self._handler)
        return None

    async def reload(self) -> None:
        """Read the file again. If it is bad, log why and keep the lines that are in force."""
        try:
            if self.is_pipe:
                raise CrontabError([f"{self.path}: a pipe cannot be read twice"])
            reader = await asyncio.to_thread(self._read)
        except CrontabError as error:
            for fault in error.faults:
                log.error("%s", fault)
            log.error("%s was not reloaded; the old lines still run", self.path)
            return
        before = self.entries
        added, removed = reader.entries.keys() - before.keys(), before.keys() - reader.entries.keys()
        for name in sorted(removed) if added else ():
            if not before[name].shared and self.app.get_schedule(name, upcoming=0).paused:
                log.warning(PAUSE_IS_LOST, name, extra={"job": name})
        self._adopt(reader)
        self.log_warnings()
        changed = sum(before.get(name, entry) != entry for name, entry in self.entries.items())
        log.info(
            "reloaded %s: %d added, %d changed, %d removed", self.path, len(added), changed, len(removed)
        )

    def log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning("%s", warning)

    def execute(self, name: str, at: datetime | None = None) -> "Execution":
        """Run one line now. Its output is duly's own, and so is its exit status."""
        self.shells.logs_output = False
        execution = self.app.execute(name, at=at)
        return execution._replace(status=self.shells.last_status or execution.status)
