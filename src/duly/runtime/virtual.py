"""A clock that jumps to the next timer instead of waiting for it, with the event loop that goes with it."""

import asyncio
import selectors
import types
from collections.abc import Callable, Coroutine, Generator, Sized
from concurrent.futures import Executor
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakMethod, WeakSet, ref

from duly.runtime.calling import calendars, logs
from duly.runtime.clock import Clock
from duly.runtime.threads import DaemonExecutor, Threads

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# How long a handler's sockets and pipes must be silent before time may jump past it.
_QUIET_SECONDS = 0.5


class _Selector(selectors.DefaultSelector):
    def __init__(self, clock: "VirtualClock") -> None:
        super().__init__()
        self._clock = clock

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        clock = self._clock
        has_sockets = len(self.get_map()) > 1  # Besides the loop's own wake-up pipe.
        if timeout == 0:
            return super().select(0) if has_sockets else []
        if clock.loop.in_executors or any(pool.unfinished for pool in clock.loop.pools):
            wait = max(timeout, _QUIET_SECONDS) if timeout and clock.handlers_running() else None
        elif has_sockets and (clock.may_await_reply or clock.handlers_running()):
            wait = _QUIET_SECONDS
        else:
            wait = None if timeout is None else 0
        events = super().select(wait)
        if not events:
            clock.may_await_reply = False
            clock.move_on(timeout or 0)
        return events


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: "VirtualClock") -> None:
        self.virtual_clock = clock
        self.pools: list[Threads] = []
        self.in_executors: set[asyncio.Future[Any]] = set()
        super().__init__(_Selector(clock))
        self._clock_resolution = 1e-6
        self.set_default_executor(DaemonExecutor(self))

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        future = super().run_in_executor(executor, func, *args)
        self.in_executors.add(future)
        future.add_done_callback(self.in_executors.discard)
        return future

    def run_forever(self) -> None:
        calendars.simulations.add(self)
        try:
            super().run_forever()
        finally:
            calendars.simulations.discard(self)
            logs.flush()  # The test is about to read the log.

    def time(self) -> float:
        return self.virtual_clock.monotonic()


class VirtualClock(Clock):
    """Time stands still while threads, processes and sockets do real work, and `asyncio.sleep` is instant.

    Real work that takes longer than the wait for the next timer lets that timer fire, so timeouts work.
    """

    virtual = True
    longest_nap = 86400.0 * 365

    def __init__(self, start: float) -> None:
        self.elapsed = 0  # Microseconds, so that sums are exact.
        self._origin = round(start * 1e6)
        self._timers: list[WeakMethod[Callable[[], None]]] = []
        self._attempts: list[ref[Sized]] = []
        self._stop_at: tuple[int, asyncio.Future[None]] | None = None
        self._repeating: WeakSet[_Repeating] = WeakSet()
        self.may_await_reply = False
        self.on_move: Callable[[], None] = lambda: None
        self.loop = _Loop(self)
        self._threads = Threads(self.loop)

    @property
    def microseconds(self) -> int:
        return self._origin + self.elapsed

    def now(self) -> float:
        return self.microseconds / 1e6

    def monotonic(self) -> float:
        return self.elapsed / 1e6

    def on_step(self, callback: Callable[[], None]) -> None:
        self._timers = [*(timer for timer in self._timers if timer()), WeakMethod(callback)]

    def watch(self, attempts: Sized) -> None:
        self._attempts = [*(kept for kept in self._attempts if kept() is not None), ref(attempts)]

    def handlers_running(self) -> bool:
        return any(attempts() for attempts in self._attempts)

    def stands_still(self) -> bool:
        return not self.handlers_running()

    @types.coroutine
    def using_sockets(self, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Await what is not a handler. Whenever it has gone on, time waits for its sockets too."""
        error: BaseException | None = None
        try:
            while True:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
                self.may_await_reply = True
                try:
                    error = yield awaited
                except BaseException as raised:
                    error = raised
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            self.may_await_reply = False

    def settle(self, seconds: float) -> asyncio.Future[None]:
        """Done once that much time has passed, and everything due by then has had its turn."""
        self._stop_at = self.elapsed + round(seconds * 1e6), self.loop.create_future()
        self.loop.call_later(seconds + 1e-5, int)  # Caps the wait for real work.
        return self._stop_at[1]

    def move_on(self, seconds: float) -> None:
        """Nothing can happen before the next timer, which is that far off."""
        self.elapsed += round(seconds * 1e6)
        if self._stop_at and self.elapsed > self._stop_at[0]:
            (self.elapsed, future), self._stop_at = self._stop_at, None
            future.set_result(None)
        self.on_move()

    def step(self, seconds: float) -> None:
        """Move the wall clock alone, as a suspend or a correction does."""
        self._origin += round(seconds * 1e6)
        self.on_move()
        for timer in self._timers:
            if notify := timer():
                notify()

    def repeat(self, action: Callable[[], float | None], delay: float) -> Callable[[], None]:
        self._repeating.add(repeating := _Repeating(self._threads, action, delay))
        return repeating.hurry

    def repeat_now(self) -> None:
        """A process looks for what others have committed whenever it renews its lease."""
        for repeating in list(self._repeating):
            repeating.hurry()

    def close(self) -> None:
        self._threads.close()


class _Repeating:
    """`Clock.repeat` on the virtual loop. It is not a task, so cancelling all tasks does not end it."""

    def __init__(self, threads: Threads, action: Callable[[], float | None], delay: float) -> None:
        self._threads = threads
        self._action = action
        self._is_hurried = False
        self._timer: asyncio.TimerHandle | None = threads.loop.call_later(delay, self._call)

    def hurry(self) -> None:
        self._is_hurried = True
        if self._timer:
            self._timer.cancel()
            self._call()

    def _call(self) -> None:
        self._timer, self._is_hurried = None, False
        self._threads.start(self._action, self._after_call)

    def _after_call(self, wait: float | None, _: BaseException | None) -> None:
        if wait is not None:
            self._timer = self._threads.loop.call_later(0 if self._is_hurried else wait, self._call)
