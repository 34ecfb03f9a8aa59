"""Waiting for a run to end, and giving what its handler returned."""

import asyncio
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from duly.app.runs import RunViews
from duly.errors import ConfigError, RunFailed
from duly.options import Duration, seconds
from duly.records import Run
from duly.runtime.scheduler import Blueprint
from duly.store.views.runs import ended_run

_FIRST_WAIT, _LONGEST_WAIT = 0.002, 0.2


def _waits() -> Iterator[float]:
    wait = _FIRST_WAIT
    while True:
        yield wait
        wait = min(wait * 1.3, _LONGEST_WAIT)


def _seconds(timeout: Duration | None) -> float:
    return math.inf if timeout is None else seconds("timeout", timeout)


class Results:
    def __init__(self, blueprint: Blueprint, runs: RunViews) -> None:
        self._blueprint = blueprint
        self._runs = runs

    def wait(self, run_id: int, timeout: Duration | None) -> Any:
        deadline, waits = time.monotonic() + _seconds(timeout), _waits()
        self._require_stored(run_id)
        while (run := self._ended(run_id)) is None:
            if time.monotonic() >= deadline:
                raise self._timeout(run_id)
            if (loop := getattr(self._blueprint.clock, "loop", None)) and not loop.is_running():
                raise ConfigError(
                    f"run {run_id} has not ended, and a simulation's time stands still; "
                    "`advance` it first, or use `sim.run(app.aresult(run_id))`"
                )
            time.sleep(max(min(next(waits), deadline - time.monotonic()), 0))
        return self._value(run)

    async def await_(self, run_id: int, timeout: Duration | None) -> Any:
        now, in_thread = asyncio.get_running_loop().time, self._blueprint.client.host.to_thread
        deadline, waits = now() + _seconds(timeout), _waits()
        await in_thread(partial(self._require_stored, run_id))
        while (run := await in_thread(partial(self._ended, run_id))) is None:
            if now() >= deadline:
                raise await in_thread(partial(self._timeout, run_id))
            await asyncio.sleep(min(next(waits), deadline - now()))
        return self._value(run)

    def _require_stored(self, run_id: int) -> None:
        if self._runs.get(run_id).kind == "task":
            raise ConfigError(f"run {run_id} is a task's, so it has no stored result")

    def _ended(self, run_id: int) -> Run | None:
        return self._runs.read(partial(ended_run, run_id=run_id), None)

    def _timeout(self, run_id: int) -> TimeoutError:
        return TimeoutError(
            f"run {run_id} has not ended: {self._runs.get(run_id).waiting_for or 'it is running'}"
        )

    def _value(self, run: Run) -> Any:
        if run.state != "succeeded":
            cause = f": {run.error}" if run.error else ""
            raise RunFailed(f"run {run.id} of `{run.name}` has ended as {run.state}{cause}", run)
        handler = self._blueprint.jobs.get(run.job)
        if run.result is None or not (handler and handler.arguments):
            return run.result
        return handler.arguments.load_result(run.result)
