"""Giving an app an event loop of its own: in the main thread, or in the background."""

import asyncio
import atexit
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from types import FrameType
from typing import Any

from duly.runtime.threads import DaemonExecutor, close_loop

log = logging.getLogger("duly")

Life = Callable[[], AbstractAsyncContextManager[object]]
# Their forks are made to do one thing and end, so they are not workers of a server.
_NOT_SERVERS = {"multiprocessing", "billiard", "subprocess", "pty"}


def _run(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    loop.set_default_executor(DaemonExecutor(loop))
    task = loop.create_task(main)
    try:
        while not task.done():
            # asyncio lets these out of any task, so a handler's own subtask could end the loop.
            with suppress(SystemExit):
                loop.run_until_complete(task)
        task.result()
    finally:
        close_loop(loop)


def run_until_signalled(life: Life, on_abort: Callable[[], None] | None) -> None:
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    asked = False

    # Not `loop.add_signal_handler`: the second Ctrl-C must work while a handler blocks the loop.
    def on_signal(number: int, _: FrameType | None) -> None:
        nonlocal asked
        if asked and number == signal.SIGINT:
            if on_abort:
                on_abort()
            os._exit(128 + number)
        asked = True
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(stop.set)

    async def main() -> None:
        async with life():
            await stop.wait()
            log.info("stopping; press Ctrl-C again to exit at once")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        _run(loop, main())
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Background:
    """Runs `life` in a thread until `stop` or the end of the program, and again in each forked worker."""

    def __init__(self, life: Life, forget: Callable[[], None]) -> None:
        self._life = life
        self._forget = forget
        started = self._launch()
        _live.append(self)
        try:
            started.result()
        except BaseException:
            self.stop()
            raise

    def _launch(self) -> Future[None]:
        loop, stop = self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        started: Future[None] = Future()

        async def main() -> None:
            try:
                async with self._life():
                    started.set_result(None)
                    await stop.wait()
            except Exception as error:
                if started.done():
                    log.exception("the app did not stop cleanly")
                else:
                    started.set_exception(error)

        self._thread = threading.Thread(target=_run, args=(loop, main()), name="duly", daemon=True)
        self._thread.start()
        return started

    def stop(self) -> None:
        if self in _live:
            _live.remove(self)
            with suppress(RuntimeError):  # It failed to start.
                self._loop.call_soon_threadsafe(self._stop.set)
            if not threading.current_thread().name.startswith("duly"):  # A handler cannot wait for itself.
                self._thread.join()

    def _after_fork(self, restart: bool) -> None:
        _inherited.append(self._loop)  # Closing it would take the parent's sockets out of their shared epoll.
        self._forget()
        if restart:
            self._launch().add_done_callback(_report_restart)
        else:
            _live.remove(self)


_live: list[Background] = []
_inherited: list[object] = []


def _report_restart(started: Future[None]) -> None:
    if error := started.exception():
        log.error("the app could not start in forked process %d", os.getpid(), exc_info=error)


def _restart_in_child() -> None:
    if not _live:
        return
    forker = sys._getframe().f_back
    package = forker.f_globals.get("__name__", "").partition(".")[0] if forker else ""
    by_handler = threading.current_thread().name.startswith("duly")
    for background in list(_live):
        background._after_fork(restart=package not in _NOT_SERVERS and not by_handler)


@atexit.register
def _stop_all() -> None:
    for background in list(_live):
        background.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
