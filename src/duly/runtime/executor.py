"""Making one attempt: on the event loop, in a thread or in a child process."""

import asyncio
import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from duly.errors import ChildError, without_our_frames
from duly.host import Host
from duly.runtime.clock import Clock
from duly.runtime.handler import Handler
from duly.runtime.threads import Threads
from duly.runtime.tick import Tick

if TYPE_CHECKING:
    from duly.runtime.child import Child

Reason = Literal["timeout", "stop", "cancel", "lost"]
# "returned": cut short by a clean stop. "unstarted": the handler was never called.
Outcome = Literal["succeeded", "failed", "returned", "unstarted"]

# Starting this many handlers and then letting them run keeps memory small and other callbacks prompt.
BURST = 100
TRACEBACK_KEPT = 16_000
_INTERRUPTIONS = {
    "stop": "interrupted because the app stopped",
    "cancel": "cancelled by an operator",
    "lost": "interrupted because another process took the run over",
}


class Work(ABC):
    """One attempt. The executor fills in how it went."""

    __slots__ = ("control", "ended", "error", "handler", "heeded", "reason", "started", "tick")

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.started: float | None = None
        self.ended: float | None = None
        self.error: BaseException | None = None
        self.reason: Reason | None = None  # why it was told to stop
        self.heeded = False  # whether that reached the handler
        self.tick: Tick | None = None
        self.control: asyncio.Task[None] | Child | None = None

    def kwargs(self) -> Mapping[str, Any]:
        return self.handler.kwargs

    def may_begin(self, now: float) -> bool:
        return True

    @abstractmethod
    def make_tick(self) -> Tick: ...

    @abstractmethod
    def finish(self) -> None:
        """Called on the loop once the handler has really stopped."""

    def cut_short(self) -> bool:
        gave_up = self.tick is not None and self.tick._gave_up
        return self.reason is not None and (self.heeded or gave_up or self.error is not None)

    def outcome(self) -> Outcome:
        if self.started is None:
            return "unstarted"
        if self.reason is not None and self.cut_short():
            rerun = self.reason == "stop" and self.handler.options.if_interrupted == "rerun"
            return "returned" if rerun else "failed"
        return "succeeded" if self.error is None else "failed"

    def failure(self) -> tuple[str, str | None]:
        """A line and a traceback, each of a size that can be stored."""
        error = self.error
        if self.reason == "timeout" and self.cut_short():
            line = f"TimeoutError: timed out after {self.handler.options.timeout:g} s"
        elif self.reason and self.cut_short():
            line = _INTERRUPTIONS[self.reason]
        elif isinstance(error, ChildError):
            line = str(error)
        else:
            line = "".join(traceback.format_exception_only(type(error), error)).strip()
        details = "" if error is None else "".join(traceback.format_exception(without_our_frames(error)))
        return _tidy(line, 1000), _tidy(details, TRACEBACK_KEPT) or None


def _tidy(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [... {len(text) - limit:,} characters cut ...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _raise(error: BaseException) -> None:
    raise error


class Executor:
    def __init__(self, clock: Clock, host: Host, child_host: Host, resources: object) -> None:
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()  # One run's end may start the next, which must not inherit from it.
        self._now = clock.now
        self._host = host
        self._child_host = child_host
        self._resources = resources
        self._hosted = type(host).async_attempt is not Host.async_attempt
        self._threads = Threads(self._loop)
        self._timeouts: dict[Work, asyncio.TimerHandle] = {}
        self._drained: asyncio.Event | None = None
        self.active: set[Work] = set()
        self.closed = False

    def start(self, work: Work) -> None:
        self.active.add(work)
        handler = work.handler
        if handler.options.timeout is not None:
            self._timeouts[work] = self._loop.call_later(
                handler.options.timeout, self.cancel, work, "timeout"
            )
        if handler.shape.is_async:
            self._spawn(work, None)
        else:
            self._threads.start(partial(self._call, work), partial(self._after_call, work))

    def _spawn(self, work: Work, awaitable: Awaitable[object] | None) -> None:
        # Not `create_task`: an eager task factory would run the handler inside the caller.
        work.control = asyncio.Task(
            self._await(work, awaitable),
            loop=self._loop,
            name=work.handler.name,
            context=self._context.copy(),
        )

    def _begin(self, work: Work) -> Mapping[str, Any] | None:
        """The handler's arguments, or None if it is no longer to be called."""
        now = self._now()
        if self.closed or (work.reason is not None and work.reason != "timeout") or not work.may_begin(now):
            return None
        work.started = now
        kwargs, injected = work.kwargs(), work.handler.shape.injected
        if injected:
            kwargs = dict(kwargs)
            if "tick" in injected:
                kwargs["tick"] = work.tick = work.make_tick()
                work.tick._stop = work.reason is not None
            if "resources" in injected:
                kwargs["resources"] = self._resources
        return kwargs

    async def _await(self, work: Work, awaitable: Awaitable[object] | None) -> None:
        try:
            if awaitable is None and (kwargs := self._begin(work)) is not None:
                awaitable = work.handler.function(**kwargs)
            if awaitable is not None:
                await (self._inside_host(work, awaitable) if self._hosted else awaitable)
        except GeneratorExit:  # The loop has gone.
            raise
        except BaseException as error:
            work.error = error
            if isinstance(error, KeyboardInterrupt):  # It is meant for the host program.
                self._loop.call_soon(_raise, error)
        work.ended = self._now()
        self._finish(work)

    async def _inside_host(self, work: Work, awaitable: Awaitable[object]) -> None:
        async with self._host.async_attempt():
            try:
                await awaitable
            finally:
                work.control = None  # Too late to cancel.

    def _call(self, work: Work) -> Awaitable[object] | None:
        """In a thread. It fills in `work` itself, because the loop may be gone by the time it returns."""
        try:
            if (kwargs := self._begin(work)) is None:
                pass
            elif work.handler.options.process:
                from duly.runtime.child import Child

                work.control = child = Child(self._child_host, work.handler.function, kwargs)
                if work.reason:
                    child.kill()
                child.run()
            else:
                with self._host.attempt():
                    result = work.handler.function(**kwargs)
                if result is not None and inspect.isawaitable(result):  # As `lambda: fetch(url)` gives.
                    return result
        except BaseException as error:
            work.error = error
        work.ended = self._now()
        return None

    def _after_call(self, work: Work, awaitable: Awaitable[object] | None, _: BaseException | None) -> None:
        if awaitable is None:
            self._finish(work)
        else:
            self._spawn(work, awaitable)

    def _finish(self, work: Work) -> None:
        work.control = None
        self.active.discard(work)
        if self._timeouts and (timeout := self._timeouts.pop(work, None)):
            timeout.cancel()
        work.finish()
        if self._drained and not self.active:
            self._drained.set()

    def cancel(self, work: Work, reason: Reason) -> None:
        if work.ended is not None or (work.reason and reason in ("cancel", "lost")):
            return  # Those two are noticed again and again, which must not interrupt the clean-up.
        work.reason = work.reason or reason
        if work.tick is not None:
            work.tick._stop = True
        control = work.control
        if isinstance(control, asyncio.Task):
            # A task that is cancelled before its first step never runs, and so could not report.
            self._loop.call_soon(self._interrupt, work, control)
        elif control is not None:
            from duly.runtime.child import PATIENCE

            control.terminate()
            self._loop.call_later(PATIENCE, control.kill)

    def _interrupt(self, work: Work, task: asyncio.Task[None]) -> None:
        if work.control is task:
            work.heeded = True
            task.cancel()

    async def drain(self, seconds: float | None) -> None:
        """Wait that long at most for the attempts that are under way."""
        if self.active:
            self._drained = asyncio.Event()
            alarm = None if seconds is None else self._loop.call_later(seconds, self._drained.set)
            try:
                await self._drained.wait()
            finally:
                if alarm:
                    alarm.cancel()

    def close(self) -> None:
        for work in self.active:
            if work.control is not None and not isinstance(work.control, asyncio.Task):
                work.control.kill()
        self._threads.close()
