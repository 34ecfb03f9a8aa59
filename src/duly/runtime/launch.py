"""Giving an app an event loop of its own: in the main thread, or in the background."""

import asyncio
import atexit
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from types import FrameType
from typing import Any, NamedTuple

from duly.errors import ConfigError
from duly.runtime import forking, signals
from duly.runtime.calling import logs
from duly.runtime.calling.logs import log
from duly.runtime.threads import DaemonExecutor, close_loop, post

Life = Callable[[], AbstractAsyncContextManager[object]]
_QUEUE_AT_IMPORT = queue.SimpleQueue
_POOL_THREADS = ("ThreadPoolExecutor", "asyncio_")


class _Running(NamedTuple):
    loop: asyncio.AbstractEventLoop
    stop: asyncio.Event
    thread: threading.Thread


def run_loop(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    loop.set_default_executor(DaemonExecutor(loop))
    task = loop.create_task(main)

    def stop_loop(_: object) -> None:
        if task.cancelled() or not isinstance(
            task.exception(), SystemExit | KeyboardInterrupt
        ):  # Those stop it.
            loop.stop()

    task.add_done_callback(stop_loop)
    try:
        while not task.done():
            # A handler could end the loop with `loop.stop()`, or by raising one of these in another task.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        task.result()
    finally:
        close_loop(loop)
        logs.flush()


async def _until(stop: asyncio.Event) -> None:
    """A handler that cancels every task on the loop does not stop the app."""
    while not stop.is_set():
        try:
            await stop.wait()
        except asyncio.CancelledError:
            if task := asyncio.current_task():
                task.uncancel()


def run_until_signalled(
    life: Life, on_abort: Callable[[], None] | None, heard: Callable[[int], None] | None
) -> None:
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    asked = False

    # Not `loop.add_signal_handler`: the second Ctrl-C must work while a handler blocks the loop.
    def on_signal(number: int, _: FrameType | None) -> None:
        nonlocal asked
        if heard:
            post(loop, heard, number)
        elif asked and number == signal.SIGINT:
            if on_abort:
                on_abort()
            os._exit(128 + number)
        asked = True
        post(loop, stop.set)

    async def main() -> None:
        async with life():
            await _until(stop)
            if not heard:
                log.info("stopping; another Ctrl-C exits at once")
        log.info("stopped")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    restore_signals = signals.handle(dict.fromkeys(numbers, on_signal))
    try:
        run_loop(loop, main())
    finally:
        restore_signals()


class Background:
    """Runs `life` in a thread until `stop` or the end of the program, and again in each forked worker."""

    def __init__(self, life: Life, forget: Callable[[], None]) -> None:
        self._life = life
        self._forget = forget
        self._running: _Running | None = None
        self._warned = False
        if forking.uwsgi_is_about_to_fork():
            raise ConfigError(
                "uWSGI is loading the app in its master, "
                "and its workers would be forked without a scheduler; "
                "pass uWSGI the option --lazy-apps"
            )
        _live.append(self)
        if not forking.gunicorn_is_preloading():
            self._start()

    def _start(self) -> None:
        try:
            if queue.SimpleQueue is not _QUEUE_AT_IMPORT:  # A greenlet would block the process on it.
                raise ConfigError(
                    "gevent patched the standard library after duly was imported; call "
                    "gevent.monkey.patch_all() first, or leave out gunicorn's --preload"
                )
            self._launch().result()
        except BaseException:
            self.stop()
            raise

    def _launch(self) -> Future[None]:
        loop, stop = asyncio.new_event_loop(), asyncio.Event()
        started: Future[None] = Future()

        async def main() -> None:
            try:
                async with self._life():
                    started.set_result(None)
                    await _until(stop)
            except BaseException as error:  # A lifespan may call sys.exit, and the caller is waiting.
                if started.done():
                    log.bug(error, "the app did not stop cleanly")
                else:
                    started.set_exception(error)

        thread = threading.Thread(target=run_loop, args=(loop, main()), name="duly", daemon=True)
        self._running = _Running(loop, stop, thread)
        thread.start()
        return started

    def _ask_to_stop(self) -> None:
        if self._running:
            post(self._running.loop, self._running.stop.set)

    def stop(self) -> None:
        if self in _live:
            _live.remove(self)
            self._ask_to_stop()
            if self._running and not _in_own_thread():  # A handler cannot wait for itself.
                self._running.thread.join()

    def _after_fork(self, fork: forking.Fork) -> None:
        if self._running:
            # Closing its loop would take the parent's sockets out of the epoll that they share.
            _inherited.append(self._running)
            self._running = None
            self._forget()
        if fork.kind != "worker" or _in_own_thread():
            _live.remove(self)
        elif not fork.defer(self._start):
            self._launch().add_done_callback(_report_restart)


_live: list[Background] = []
_inherited: list[_Running] = []


def _in_own_thread() -> bool:
    return threading.current_thread().name.startswith("duly")


def _report_restart(started: Future[None]) -> None:
    if error := started.exception():
        log.bug(error, "the app could not start in forked process %d", os.getpid())


def _restart_in_child() -> None:
    for background in list(_live):
        background._after_fork(forking.Fork(sys._getframe().f_back))


def _warn_in_parent() -> None:
    if _live and not _in_own_thread() and forking.Fork(sys._getframe().f_back).kind == "pool":
        for background in _live:
            if background._running and not background._warned:
                background._warned = True
                log.warning(
                    "the app goes on here, but not in processes that multiprocessing forks; "
                    "if they need it, call app.start() in each"
                )


@atexit.register
def _stop_all() -> None:
    for background in _live:
        background._ask_to_stop()  # All at once, so that their grace periods do not add up.
    for background in list(_live):
        background.stop()


def _stop_before_thread_pools() -> None:
    """By `atexit`, every ThreadPoolExecutor refuses work, which would fail handlers in their grace period."""
    others = set(threading.enumerate()) - {threading.main_thread()}
    if all(thread.daemon or thread.name.startswith(_POOL_THREADS) for thread in others):
        _stop_all()


# The hook that closes those pools. It has no public name, and the last one registered runs first.
with suppress(RuntimeError):  # Imported during exit.
    threading._register_atexit(_stop_before_thread_pools)  # type: ignore[attr-defined]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child, after_in_parent=_warn_in_parent)
