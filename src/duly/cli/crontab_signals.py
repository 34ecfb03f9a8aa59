"""What signals do to a running crontab."""

import asyncio
import math
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from duly.cli.output import counted
from duly.cli.times import span
from duly.cli.watching import POLL_SECONDS, Changes
from duly.crontab import Crontab
from duly.runtime.calling.logs import log

# A wrapper such as `timeout` signals both duly and its process group. That is one request, not two.
_SAME_REQUEST_SECONDS = 0.05
_REMINDER_SECONDS = 60
_MOST_NAMED = 20


class CrontabSignals:
    """SIGHUP reloads. A first SIGTERM or SIGINT waits for the commands, and a second ends them."""

    def __init__(self, crontab: Crontab, *, watch: bool) -> None:
        self._crontab = crontab
        self._changes = Changes(self._files) if watch else None
        self._main: asyncio.Task[object] | None = None
        self._first_signal = asyncio.Event()
        self._is_waiting = False
        self.status = 0

    def on_stop_signal(self, number: int) -> None:
        self._first_signal.set()
        if self.status and number == signal.SIGINT:
            self._crontab.shells.kill_all()
            os._exit(128 + number)
        if self._is_waiting and self._main and not self.status:
            self.status = 128 + number
            log.warning("ending the commands, because of a second signal")
            self._main.cancel()  # That ends the grace period, and the rest of the stop is still done.

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Around the app's life, in the main thread."""
        loop, asked = asyncio.get_running_loop(), asyncio.Event()
        self._main = asyncio.current_task()
        self._crontab.log_warnings()
        duties = [self._reload_when(asked), self._say_what_the_stop_waits_for(), self._watch(asked)]
        tasks = [*map(asyncio.create_task, duties)]
        reload_signals = (signal.SIGHUP, signal.SIGUSR2)  # The second is supercronic's.
        for number in reload_signals:
            loop.add_signal_handler(number, asked.set)
        try:
            yield
        except asyncio.CancelledError:
            if not (self.status and self._main):
                raise
            self._main.uncancel()
        finally:
            for number in reload_signals:
                loop.remove_signal_handler(number)
            for task in tasks:
                task.cancel()

    async def _reload_when(self, asked: asyncio.Event) -> None:
        while await asked.wait() and not self._first_signal.is_set():
            asked.clear()
            await self._crontab.reload()

    def _files(self) -> list[str]:
        path = self._crontab.path
        inside = [entry for entry in path.glob("*") if not entry.name.startswith(".")]
        return [*map(str, inside if path.is_dir() else [path]), *self._crontab.env_files]

    async def _watch(self, asked: asyncio.Event) -> None:
        while self._changes:
            await asyncio.sleep(POLL_SECONDS)
            if await asyncio.to_thread(self._changes.look):
                asked.set()

    async def _say_what_the_stop_waits_for(self) -> None:
        await self._first_signal.wait()
        await asyncio.sleep(_SAME_REQUEST_SECONDS)
        self._is_waiting, grace = True, self._crontab.grace
        limit = "" if grace == math.inf else f" up to {span(grace)}"
        while grace and not self.status and (names := sorted(self._crontab.shells.running.values())):
            listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
            message = "stopping: waiting%s for %s: %s. Another Ctrl-C or SIGTERM ends what is running"
            log.warning(message, limit, counted(len(names), "command"), listed)
            await asyncio.sleep(_REMINDER_SECONDS)
