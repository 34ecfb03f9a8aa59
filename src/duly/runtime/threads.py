"""Threads for blocking calls.

`ThreadPoolExecutor` will not do: its size is fixed, so slow calls starve quick ones, and the interpreter
waits for its threads at exit, so one stuck call would keep the process alive.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

T = TypeVar("T")
Call = tuple[Callable[[], Any], Callable[[Any, BaseException | None], None]]

IDLE_SECONDS = 30


class Threads:
    """Daemon threads, with one always spare, that report back to an event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._ended: deque[tuple[Call, Any, BaseException | None]] = deque()
        self._lock = Lock()
        self._spare = 0
        self._signalled = False
        self._closed = False
        self.unfinished = 0
        getattr(loop, "pools", []).append(self)  # A virtual loop must know when to wait for real.

    def start(self, function: Callable[[], T], then: Callable[[T, BaseException | None], None]) -> None:
        """Call `function` in a thread, and `then` on the loop with its result and exception."""
        self.unfinished += 1
        self._calls.put((function, then))
        if not self._spare:
            self._add_thread()

    def run(self, function: Callable[[], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self.loop.create_future()

        def settle(result: T, error: BaseException | None) -> None:
            if not future.done():
                future.set_exception(error) if error else future.set_result(result)

        self.start(function, settle)
        return future

    def close(self) -> None:
        self._closed = True
        self._calls.put(None)
        with suppress(ValueError):
            getattr(self.loop, "pools", []).remove(self)

    def _add_thread(self) -> None:
        with self._lock:
            self._spare += 1
        try:
            Thread(target=self._serve, name="duly-worker", daemon=True).start()
        except RuntimeError:  # At the system's limit, or at exit: the threads we have will get to it.
            with self._lock:
                self._spare -= 1

    def _serve(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._spare > 1:
                        self._spare -= 1
                        return
                continue
            with self._lock:
                self._spare -= 1
            if call is None:
                self._calls.put(None)
                return
            if not self._spare and not self._closed:
                self._add_thread()
            self._make(call)
            del call

    def _make(self, call: Call) -> None:
        try:
            self._ended.append((call, copy_context().run(call[0]), None))
        except BaseException as error:
            self._ended.append((call, None, error))
        with self._lock:
            self._spare += 1
        if not self._signalled:
            self._signalled = True
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._signalled = False
        for _ in range(len(self._ended)):
            (_, then), result, error = self._ended.popleft()
            self.unfinished -= 1
            then(result, error)


class DaemonExecutor(ThreadPoolExecutor):
    """The default executor of duly's own loops, so that a stuck `asyncio.to_thread` cannot block exit."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._pool = Threads(loop)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._pool.start(
            partial(fn, *args, **kwargs),
            lambda result, error: future.set_exception(error) if error else future.set_result(result),
        )
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.close()


def close_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Like the end of `asyncio.run`, but without waiting for ever on what ignores cancellation."""

    async def wind_down() -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.wait([*others, loop.create_task(loop.shutdown_asyncgens())], timeout=1)

    try:
        loop.run_until_complete(wind_down())
    finally:
        loop.close()
