"""Making one attempt: on the event loop, in a thread or in a child process."""

import asyncio
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Generator, Mapping, Sequence
from contextvars import Context, copy_context
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

from duly.host import Host
from duly.outcomes import Ending, Failure, Outcome
from duly.runtime.calling import around, capturing, judging, results
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.notes import Notes
from duly.runtime.calling.tick import Tick
from duly.runtime.clock import Clock
from duly.runtime.threads import Threads
from duly.values import replace

if TYPE_CHECKING:
    from duly.runtime.calling.child import Child

# Starting this many handlers and then letting them run keeps memory small and other callbacks prompt.
BURST = 100


class StopReason(Enum):
    TIMEOUT = "TimeoutError: timed out after {timeout:g} s"
    APP_STOPS = "interrupted because the app stopped"
    CANCELLED = "cancelled by an operator"
    TAKEN_OVER = "interrupted because another process took the run over"


class Call(ABC):
    """One attempt. The thread that runs the handler sets `started`, `notes` and then `outcome`, once each."""

    __slots__ = ("control", "handler", "notes", "outcome", "started", "stop_reason", "was_interrupted")

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.started: float | None = None
        self.notes: Notes | None = None
        self.outcome: Outcome | None = None
        self.stop_reason: StopReason | None = None
        self.was_interrupted = False
        self.control: asyncio.Task[None] | Child | None = None

    def kwargs(self) -> Mapping[str, Any]:
        """A job's are in their JSON form."""
        return self.handler.kwargs

    def may_begin(self, now: float) -> bool:
        return True

    def get_notes(self) -> Notes:
        """Most attempts need none, so they are made on first use."""
        if self.notes is None:
            self.notes = Notes(on_change=self.notes_changed)
            self.notes.should_stop = self.stop_reason is not None
        return self.notes

    def notes_changed(self) -> None:  # noqa: B027
        """Called from any thread, when there is new progress or output."""

    @abstractmethod
    def make_tick(self, notes: Notes) -> Tick: ...

    @abstractmethod
    def ended(self, outcome: Outcome) -> None:
        """Called on the loop once the handler has really stopped."""

    def judge(self, failure: Failure | None, now: float) -> Outcome:
        """The outcome, given what the handler itself raised."""
        if self.started is None:
            return Outcome(Ending.NOT_STARTED)
        seconds, notes, reason = max(now - self.started, 0.0), self.notes, self.stop_reason
        if reason is not None and (failure or self.was_interrupted or (notes and notes.saw_should_stop)):
            if reason is StopReason.APP_STOPS and self.handler.options.if_interrupted == "rerun":
                return Outcome(Ending.HANDED_BACK, seconds)
            summary = reason.value.format(timeout=self.handler.options.timeout)
            failure = replace(failure, summary=summary) if failure else Failure(summary)
            failure = replace(failure, retry_after=None)
        ending = Ending.SUCCEEDED if failure is None else Ending.FAILED
        if failure and failure.retry_after is not None:
            ending = Ending.POSTPONED
        if notes is None:
            return Outcome(ending, seconds, failure)
        if failure and notes.reported:
            failure = replace(failure, reported=True)
        return Outcome(
            ending, seconds, failure, notes.output, notes.called_complete, notes.result, notes.progress_json
        )


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


class Executor:
    def __init__(
        self,
        clock: Clock,
        host: Host,
        child_host: Host,
        resources: object,
        arounds: Sequence[around.Around],
        *,
        captures_logs: bool = False,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        # Each call gets a copy: of what `lifespan` set, and of no other call's.
        self._context = copy_context()
        self._now = clock.now
        self._host = host
        self._child_host = child_host
        self._resources = resources
        self._arounds = arounds
        self._captures_logs = captures_logs
        self._host_wraps_async = type(host).async_attempt is not Host.async_attempt
        self._threads = Threads(self._loop)
        self._timeouts: dict[Call, asyncio.TimerHandle] = {}
        self._all_ended: asyncio.Future[None] | None = None
        self.active: set[Call] = set()
        self.closed = False

    def start(self, call: Call) -> None:
        self.active.add(call)
        handler, context = call.handler, self._context.copy()
        if handler.options.timeout is not None:
            self._timeouts[call] = self._loop.call_later(
                handler.options.timeout, self.stop, call, StopReason.TIMEOUT
            )
        if handler.signature.is_async:
            self._spawn(call, None, context)
        else:
            self._threads.start(
                partial(context.run, self._in_thread, call), partial(self._after_thread, call, context)
            )

    def _spawn(self, call: Call, rest: Awaitable[object] | None, context: Context) -> None:
        coroutine = self._on_loop(call, rest)
        # Into its `try`: a task that is cancelled before its first step would otherwise never report.
        coroutine.send(None)
        # Not `create_task`: an eager task factory would run the handler inside the caller.
        call.control = asyncio.Task(coroutine, loop=self._loop, name=call.handler.name, context=context)

    def _begin(self, call: Call) -> bool:
        """False if the handler is no longer to be called."""
        now = self._now()
        if self.closed or call.stop_reason not in (None, StopReason.TIMEOUT) or not call.may_begin(now):
            return False
        call.started = now
        return True

    def _tick(self, call: Call) -> Tick:
        return call.make_tick(call.get_notes())

    def _call(self, call: Call) -> Any:
        if self._captures_logs and call.handler.arguments:
            capturing.current.set(call.get_notes)
        if not self._arounds:
            return self._call_handler(call, None)
        tick = self._tick(call)
        entered = around.enter([each.function for each in self._arounds], tick)
        return around.call_inside(entered, partial(self._call_handler, call, tick))

    def _call_handler(self, call: Call, tick: Tick | None) -> Any:
        handler, kwargs = call.handler, call.kwargs()
        if kwargs and handler.arguments:
            kwargs = handler.arguments.load(kwargs)
        if injected := handler.signature.injected:
            kwargs = dict(kwargs)
            if "tick" in injected:
                kwargs["tick"] = tick or self._tick(call)
            if "resources" in injected:
                kwargs["resources"] = self._resources
        if handler.options.keep_result and handler.arguments:
            return results.keep(handler.function(**kwargs), handler.arguments, call.get_notes())
        return handler.function(**kwargs)

    async def _on_loop(self, call: Call, rest: Awaitable[object] | None) -> None:
        failure, mark = None, judging.process_mark
        try:
            await _pause()
            if rest is None and self._begin(call):
                rest = self._call(call)
            if (
                rest is not None
                and (value := await (self._in_host(call, rest) if self._host_wraps_async else rest))
                is not None
            ):
                await judging.finish(value)
        except BaseException as error:
            if self._loop.is_closed():
                raise
            if type(error) is KeyboardInterrupt:  # It is meant for the host program.
                self._loop.call_soon(_raise_keyboard_interrupt)
            if call.started is None and call.stop_reason in (None, StopReason.TIMEOUT):
                call.started = self._now()
            failure = judging.judge(error)
        judging.exit_if_forked(mark, failure)
        call.outcome = call.judge(failure, self._now())
        self._end(call, call.outcome)

    async def _in_host(self, call: Call, rest: Awaitable[object]) -> None:
        async with self._host.async_attempt():
            try:
                await judging.finish(await rest)
            finally:
                call.control = None  # Too late to interrupt.

    def _in_thread(self, call: Call) -> Awaitable[object] | None:
        """It sets the outcome itself, because the loop may be gone by the time that it returns."""
        failure, mark = None, judging.process_mark
        try:
            if not self._begin(call):
                pass
            elif call.handler.locator:
                failure = self._in_child(call)
            else:
                with self._host.attempt():
                    value = self._call(call)
                if value is not None and (rest := judging.rest_of(value)) is not None:
                    return rest
        except BaseException as error:
            failure = judging.judge(error)
        judging.exit_if_forked(mark, failure)
        call.outcome = call.judge(failure, self._now())
        return None

    def _in_child(self, call: Call) -> Failure | None:
        from duly.runtime.calling.child import Child

        arounds = [*self._arounds]
        tick = self._tick(call) if arounds or "tick" in call.handler.signature.injected else None
        call.control = child = Child(
            self._child_host,
            call.handler,
            arounds,
            call.kwargs(),
            tick,
            call.get_notes(),
            self._captures_logs,
        )
        if call.stop_reason:
            child.kill()
        reply = child.run()
        call.notes = reply.notes or call.notes
        if reply.exited and call.stop_reason:  # As a handler of SIGTERM does.
            call.was_interrupted = True
        return reply.failure

    def _after_thread(
        self, call: Call, context: Context, rest: Awaitable[object] | None, error: BaseException | None
    ) -> None:
        if rest is not None:
            self._spawn(call, rest, context)
            if call.stop_reason:
                self._interrupt(call)
        else:
            self._end(call, call.outcome or call.judge(Failure(f"duly has a bug: {error!r}"), self._now()))

    def _end(self, call: Call, outcome: Outcome) -> None:
        call.control = None
        self.active.discard(call)
        if self._timeouts and (timeout := self._timeouts.pop(call, None)):
            timeout.cancel()
        if self._all_ended and not self.active and not self._all_ended.done():
            self._all_ended.set_result(None)
        call.ended(outcome)

    def stop(self, call: Call, reason: StopReason) -> None:
        # These two are noticed again and again, which must not interrupt the handler's clean-up.
        is_repeat = call.stop_reason and reason in (StopReason.CANCELLED, StopReason.TAKEN_OVER)
        if call.outcome is None and not is_repeat:
            call.stop_reason = call.stop_reason or reason
            if call.notes:
                call.notes.should_stop = True
            self._interrupt(call)

    def _interrupt(self, call: Call) -> None:
        control = call.control
        if isinstance(control, asyncio.Task):
            # Soon, so that a handler whose wait has just ended can finish.
            self._loop.call_soon(self._cancel_task, call, control)
        elif control is not None:
            control.terminate()
            self._loop.call_later(control.SECONDS_TO_STOP, control.kill)

    def _cancel_task(self, call: Call, task: asyncio.Task[None]) -> None:
        if call.control is task:
            call.was_interrupted = True
            task.cancel()

    def all_ended(self) -> asyncio.Future[None]:
        """Done once no attempt is under way."""
        self._all_ended = self._loop.create_future()
        if not self.active:
            self._all_ended.set_result(None)
        return self._all_ended

    def close(self) -> None:
        self.closed = True
        for call in list(self.active):
            if call.control is not None and not isinstance(call.control, asyncio.Task):
                call.control.kill()
        self._threads.close()
