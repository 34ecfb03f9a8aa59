"""Running commands, and ending their process groups."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from threading import Event

from duly.crontab.command import Command
from duly.crontab.guard import Guard
from duly.crontab.output import Output
from duly.runtime.calling.tick import Tick

# What a stopped command's last output is waited for.
DRAIN_SECONDS = 0.2


class CommandFailed(Exception):
    """The command could not start, or did not exit with 0."""

    __module__ = "builtins"  # So that the run's error is not prefixed with where this class lives.


def _signal_group(group: int, number: int) -> bool:
    """Whether the group has a member."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _wait(shell: subprocess.Popen[bytes], output: Output | None) -> int:
    status = shell.wait()
    if output:
        output.catch_up()
    return status


class Shells:
    """The commands of one crontab. `kill_after` is the time between TERM and KILL."""

    def __init__(self, kill_after: float) -> None:
        self._kill_after = kill_after
        self._guard = Guard(kill_after)
        self._stopped = Event()
        self._watchers: set[asyncio.Task[None]] = set()
        self.running: dict[int, str] = {}  # the lines' names, by their shells' process ids
        self.from_env_files: Mapping[str, str] = {}
        self.logs_output = True  # Otherwise commands write where duly does.
        self.last_status: int | None = None  # as a shell would give it

    async def run(self, command: Command, tick: Tick) -> None:
        """Ends when the shell does, whatever it has left in the background."""
        output = Output(tick, self._stopped) if self.logs_output else None
        try:
            self._guard.start()
            shell = command.start(tick, self.from_env_files, output.pipe if output else None)
        except (OSError, ValueError) as error:
            if output:
                os.close(output.pipe)
            raise CommandFailed(f"the command could not start: {error}") from None
        self._guard.add(shell.pid)
        self.running[shell.pid] = tick.name
        ended, status = asyncio.get_running_loop().run_in_executor(None, _wait, shell, output), None
        try:
            status = await asyncio.shield(ended)
        except asyncio.CancelledError:
            await self._end(shell.pid)
            await asyncio.wait([ended], timeout=DRAIN_SECONDS)
            raise
        finally:
            self.running.pop(shell.pid, None)
            if output and status != 0:
                output.explain_failure()
        self._watch(shell.pid)
        self.last_status = status if status >= 0 else 128 - status
        if status < 0:
            raise CommandFailed(f"killed by signal {-status} ({signal.strsignal(-status)})")
        if status:
            raise CommandFailed(f"exit status {status}")

    async def _end(self, group: int) -> None:
        def wait_for_members() -> None:
            deadline = time.monotonic() + self._kill_after
            while _signal_group(group, 0) and time.monotonic() < deadline:
                time.sleep(0.02)

        _signal_group(group, signal.SIGTERM)
        try:
            await asyncio.to_thread(wait_for_members)
        finally:
            _signal_group(group, signal.SIGKILL)
            self._guard.remove(group)

    def _watch(self, group: int) -> None:
        """Forget a group once it is empty, because its number may then be given to a stranger."""

        async def watch() -> None:
            while _signal_group(group, 0):
                await asyncio.sleep(1)
            self._guard.remove(group)

        watcher = asyncio.create_task(watch())
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """When the app has stopped, so do the processes that commands left in the background."""
        self._stopped.clear()
        try:
            yield
        finally:
            for watcher in self._watchers:
                watcher.cancel()
            await asyncio.gather(*map(self._end, list(self._guard.groups)))
            self._guard.stop()
            self._stopped.set()  # Python aborts if a thread is writing to stderr as it exits.

    def kill_all(self) -> None:
        for group in list(self._guard.groups):
            _signal_group(group, signal.SIGKILL)
            self._guard.remove(group)
