"""Running commands: logging their output, and ending their process groups."""

import asyncio
import logging
import os
import secrets
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from threading import Event, Thread

from duly.crontab.command import Command
from duly.runtime.calling.logs import Log
from duly.runtime.calling.tick import OUTPUT_KEPT, Tick

log = Log("duly.output")

LONGEST_LOGGED_LINE = 16_384
# What a stopped command's last output is waited for.
DRAIN_SECONDS = 0.2


class CommandFailed(Exception):
    """The command could not start, or did not exit with 0."""

    __module__ = "builtins"  # So that the run's error is not prefixed with where this class lives.


class _Output:
    """Logs what comes down a pipe for as long as anything holds it open, and keeps the end."""

    def __init__(self, tick: Tick, muted: Event) -> None:
        self._muted = muted
        self._name = tick.name
        self._extra = {"job": tick.name, "tick": tick.at.isoformat(), "attempt": tick.attempt}
        self._tail = bytearray()
        self._mark = secrets.token_hex(16).encode() + b"\n"
        self._caught_up = Event()
        source, self.pipe = os.pipe()
        # A thread, so that a flood holds up the command and not the scheduler.
        Thread(target=self._read, args=(source,), name="duly-output", daemon=True).start()

    def _read(self, source: int) -> None:
        with open(source, "rb") as stream:
            for line in iter(partial(stream.readline, LONGEST_LOGGED_LINE), b""):
                if line == self._mark:
                    self._caught_up.set()
                    continue
                self._tail += line
                del self._tail[:-OUTPUT_KEPT]
                if (text := line.decode(errors="replace").rstrip()) and not self._muted.is_set():
                    log.now(logging.INFO, "%s | %s", self._name, text, extra=self._extra)

    def catch_up(self) -> None:
        """Wait for what has been written so far. The pipe's end may never come: a child may hold it."""
        try:
            os.write(self.pipe, b"\n" + self._mark)
        finally:
            os.close(self.pipe)
        self._caught_up.wait()

    def tail(self) -> str:
        return bytes(self._tail).decode(errors="replace").removesuffix("\n" * self._caught_up.is_set())


def _signal_group(group: int, number: int) -> bool:
    """Whether the group has a member."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _wait(shell: subprocess.Popen[bytes], output: _Output) -> int:
    status = shell.wait()
    output.catch_up()
    return status


class Shells:
    """The commands of one crontab. `kill_after` is the time between TERM and KILL."""

    def __init__(self, kill_after: float) -> None:
        self._kill_after = kill_after
        self._groups: set[int] = set()
        self._stopped = Event()
        self._watchers: set[asyncio.Task[None]] = set()

    async def run(self, command: Command, tick: Tick) -> None:
        """Ends when the shell does, whatever it has left in the background."""
        output = _Output(tick, self._stopped)
        try:
            shell = command.start(output.pipe)
        except (OSError, ValueError) as error:
            os.close(output.pipe)
            raise CommandFailed(f"the command could not start: {error}") from None
        self._groups.add(shell.pid)
        ended = asyncio.get_running_loop().run_in_executor(None, _wait, shell, output)
        try:
            status = await asyncio.shield(ended)
        except asyncio.CancelledError:
            await self._end(shell.pid)
            await asyncio.wait([ended], timeout=DRAIN_SECONDS)
            raise
        finally:
            tick.keep_output(output.tail())
        self._watch(shell.pid)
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
            self._groups.discard(group)

    def _watch(self, group: int) -> None:
        """Forget a group once it is empty, because its number may then be given to a stranger."""

        async def watch() -> None:
            while _signal_group(group, 0):
                await asyncio.sleep(1)
            self._groups.discard(group)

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
            await asyncio.gather(*map(self._end, list(self._groups)))
            self._stopped.set()  # Python aborts if a thread is writing to stderr as it exits.

    def kill_all(self) -> None:
        for group in list(self._groups):
            _signal_group(group, signal.SIGKILL)
