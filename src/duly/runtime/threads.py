"""Threads for blocking calls.

`ThreadPoolExecutor` will not do: its size is fixed, so slow calls starve quick ones, and the interpreter
waits for its threads at exit, so one stuck call would keep the process alive.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 30


class DaemonThreads:
    """As many threads as there are calls under way. A call must not raise."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = Lock()
        self._free = 0

    def start(self, call: Callable[[], object]) -> None:
        self._calls.put(call)
        if not self._free:
            self._add_thread()

    def close(self) -> None:
        """Each thread ends once the calls that have been started are done."""
        self._calls.put(None)

    def _add_thread(self) -> None:
        with self._lock:
            self._free += 1
        try:
            Thread(target=self._serve, name="duly-worker", daemon=True).start()
        except RuntimeError:  # At the system's limit, or at exit: the threads we have will get to it.
            with self._lock:
                self._free -= 1

    def _serve(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=IDLE_SECONDS)
            except Empty:
                call = _nothing
            with self._lock:
                self._free -= 1
            if call is None:
                self._calls.put(None)
                return
            if not self._free and not self._calls.empty():  # They must not wait for this call.
                self._add_thread()
            if call is _nothing:
                return
            call()
            del call
            with self._lock:
                self._free += 1


def _nothing() -> None:
    pass


class Threads:
    """Calls functions in threads, and reports back on an event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.unfinished = 0
        self._threads = DaemonThreads()
        self._ended: deque[Callable[[], None]] = deque()
        self._loop_is_told = False
        getattr(loop, "pools", []).append(self)  # A virtual loop must know when to wait for real.

    def start(self, function: Callable[[], T], then: Callable[[T, BaseException | None], None]) -> None:
        """Call `function` in a thread, and `then` on the loop with its result and exception."""
        self.unfinished += 1
        self._threads.start(partial(self._call, function, then))

    def run(self, function: Callable[[], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self.loop.create_future()
        self.start(function, partial(settle, future))
        return future

    def close(self) -> None:
        self._threads.close()
        with suppress(ValueError):
            getattr(self.loop, "pools", []).remove(self)

    def _call(self, function: Callable[[], Any], then: Callable[[Any, BaseException | None], None]) -> None:
        try:
            self._ended.append(partial(then, function(), None))
        except BaseException as error:
            self._ended.append(partial(then, None, error))
        if not self._loop_is_told:
            self._loop_is_told = True
            post(self.loop, self._deliver)

    def _deliver(self) -> None:
        self._loop_is_told = False
        try:
            for _ in range(len(self._ended)):
                self.unfinished -= 1
                self._ended.popleft()()
        except BaseException:  # The loop reports it, and the others must still be told.
            self.loop.call_soon(self._deliver)
            raise


def settle(future: asyncio.Future[T] | Future[T], result: T, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, StopIteration):  # An asyncio future refuses it, and would then never be done.
        future.set_exception(RuntimeError(f"the call raised {error!r}"))
    else:
        future.set_exception(error)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    """From any thread: have the loop call this, unless it has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)


class DaemonExecutor(ThreadPoolExecutor):
    """The default executor of duly's own loops, so that a stuck `asyncio.to_thread` cannot block exit."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._pool = Threads(loop)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._pool.start(partial(fn, *args, **kwargs), partial(settle, future))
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
