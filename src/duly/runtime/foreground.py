"""Calling one handler now, with no scheduler and no stored run."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import nullcontext
from datetime import UTC
from threading import current_thread, main_thread
from types import FrameType
from typing import Any, NamedTuple

from duly.outcomes import Failure, Outcome
from duly.periods import Period
from duly.runtime import signals
from duly.runtime.calling.executor import Call, Executor, StopReason
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.notes import Notes
from duly.runtime.calling.tick import Tick
from duly.runtime.launch import run_loop
from duly.runtime.scheduler import Blueprint
from duly.runtime.threads import post


class Execution(NamedTuple):
    status: int  # as a program's exit status
    seconds: float
    failure: Failure | None


class _NoReceipt:
    """There is no run to mark as done, so the handler's transaction just goes on."""

    def complete(self, connection: object | None) -> None:
        pass

    async def acomplete(self, connection: object | None) -> None:
        pass


class _ForegroundCall(Call):
    __slots__ = ("_app", "_kwargs", "_period", "is_over")

    def __init__(self, app: str, handler: Handler, period: Period, kwargs: Mapping[str, Any]) -> None:
        super().__init__(handler)
        self._app, self._period, self._kwargs = app, period, kwargs
        self.is_over = asyncio.Event()

    def kwargs(self) -> Mapping[str, Any]:
        return self._kwargs

    def make_tick(self, notes: Notes) -> Tick:
        handler = self.handler
        zone = handler.schedule.tz if handler.schedule else UTC
        suffix, receipt = (
            "" if self._period.ticks else "#exec",
            _NoReceipt() if handler.kind == "job" else None,
        )
        return Tick(self._app, handler.name, self._period, zone, notes, 1, suffix, receipt)

    def ended(self, outcome: Outcome) -> None:
        self.is_over.set()


def execute(blueprint: Blueprint, handler: Handler, period: Period, kwargs: Mapping[str, Any]) -> Execution:
    """One attempt, inside the app's lifespan. A signal interrupts it, and a second Ctrl-C exits at once."""
    loop, client = asyncio.new_event_loop(), blueprint.client
    call = _ForegroundCall(client.settings.app, handler, period, kwargs)
    received: list[int] = []

    def on_signal(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and received:
            os._exit(128 + number)
        received.append(number)
        post(loop, call.is_over.set)

    async def main() -> None:
        async with blueprint.lifespan() if blueprint.lifespan else nullcontext() as resources:
            executor = Executor(
                blueprint.clock, client.host, client.host_for_child(), resources, blueprint.around
            )
            try:
                if not received:
                    executor.start(call)
                await call.is_over.wait()
                executor.stop(call, StopReason.CANCELLED)
                await asyncio.wait([executor.all_ended()], timeout=blueprint.unwind)
            finally:
                executor.close()

    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    restore_signals = signals.handle(dict.fromkeys(numbers, on_signal))
    try:
        run_loop(loop, main())
    finally:
        restore_signals()
    outcome = call.outcome
    if outcome is None or call.started is None:
        seconds = blueprint.clock.now() - call.started if call.started else 0
        return Execution(128 + received[0], seconds, Failure(StopReason.CANCELLED.value))
    if outcome.failure is None:
        return Execution(0, outcome.seconds, None)
    return Execution(
        128 + received[0] if received else _status(outcome.failure), outcome.seconds, outcome.failure
    )


def _status(failure: Failure) -> int:
    """The handler's own, if it called `sys.exit`."""
    for raised in failure.chain[:1]:
        if raised.builtin_base == "SystemExit" and raised.message.isdecimal():
            return int(raised.message) % 256 or 1
    return 1
