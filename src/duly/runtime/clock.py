"""The one door through which time comes in, and the timer that waits on it."""

import asyncio
import heapq
import math
import time
from collections.abc import Callable, Sized
from functools import partial
from itertools import count
from threading import Event, Thread

from duly.runtime.calling.logs import log

SKEW = 1.0


class Clock:
    """The machine's clocks. `duly.runtime.virtual` has the other kind."""

    virtual = False
    # asyncio's own timers ignore steps of the wall clock and stand still in a suspend, so naps are short.
    longest_nap = 0.5

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def on_step(self, callback: Callable[[], None]) -> None:
        """Register a bound method for notice of steps, from a clock that knows of them."""

    def watch(self, attempts: Sized) -> None:
        """Show a clock that waits for handlers the collection of those under way."""

    def stands_still(self) -> bool:
        """Whether nothing would happen during a blocking call, so that it needs no thread."""
        return False

    def repeat(self, action: Callable[[], float | None], delay: float) -> Callable[[], None]:
        """Call `action` off the event loop after `delay`, and again after each delay that it returns.

        Gives a function that brings the next call forward to now.
        """
        hurry = Event()

        def run(wait: float | None) -> None:
            while wait is not None:
                hurry.wait(wait)
                hurry.clear()
                wait = action()

        Thread(target=run, args=(delay,), name="duly-lease", daemon=True).start()
        return hurry.set


class Timer:
    """Calls back at wall-clock times, never early, from a single timer of the event loop."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._heap: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._closed = False
        self._handle: asyncio.TimerHandle | None = None
        self._last_read = clock.now()
        self.last_wake = clock.monotonic()
        self.stepped: Callable[[], None] = lambda: None
        clock.on_step(self._wake_soon)
        self._arm()

    def at(self, when: float, callback: Callable[[], None]) -> None:
        heapq.heappush(self._heap, (when, next(self._order), callback))
        if self._heap[0][2] is callback and self._handle is not None:
            self._arm()

    def close(self) -> None:
        self._closed = True
        self._heap.clear()
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None

    def _arm(self) -> None:
        if self._closed:
            return
        if self._handle is not None:
            self._handle.cancel()
        nap = self._clock.longest_nap
        if self._heap:
            nap = min(nap, max(self._heap[0][0] - self._clock.now(), 0.0))
        self._handle = self._loop.call_later(nap and max(nap, 2e-6), self._wake)

    def _wake_soon(self) -> None:
        self.at(0, lambda: None)

    def _wake(self) -> None:
        self._handle = None
        now, monotonic, heap = self._clock.now(), self._clock.monotonic(), self._heap
        step = now - self._last_read - (monotonic - self.last_wake)
        self._last_read, self.last_wake = now, monotonic
        try:
            if step < -SKEW:
                log.warning("the clock went back by %.0f s; no tick will be repeated", -step)
            if abs(step) > SKEW:
                self.stepped()
            while heap and heap[0][0] <= now:
                heapq.heappop(heap)[2]()
        finally:  # If a callback raised, the loop reports that, and the next wake calls the rest.
            self._arm()


class Alarm:
    """Rings once, at the soonest of the times that it has been set to. Times beyond `horizon` are ignored."""

    def __init__(self, clock: Clock, timer: Timer, horizon: float, ring: Callable[[float], None]) -> None:
        self._clock = clock
        self._timer = timer
        self._horizon = horizon
        self._ring = ring
        self._when = math.inf

    def set(self, when: float) -> None:
        now = self._clock.now()
        if when < self._when - 0.001 and when < now + self._horizon:
            self._when = when
            self._timer.at(when, partial(self._ring_if_current, when, max(when, now)))

    def _ring_if_current(self, when: float, expected: float) -> None:
        if when == self._when:
            self._when = math.inf
            self._ring(expected)


def warn_if_late(name: str, due: float, now: float) -> None:
    if now - due > SKEW:
        log.warning(
            "time skew detected: %s woke %.1f s late (a suspend, a clock step or a blocked event loop)",
            name,
            now - due,
            extra={"job": name},
        )
