"""Telling the outside what happened: the log, and the user's hooks."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

from duly.host import Host
from duly.records import Run
from duly.runtime.threads import Threads
from duly.store.results import Recorded
from duly.store.rows import to_run
from duly.store.stalls import HELD
from duly.store.ticks import Ticked

log = logging.getLogger("duly")

Hook = Callable[[Run], Any]
HOOK_BACKLOG = 100_000


class _Delivery:
    """One hook's own queue, so that a slow hook delays neither ticks nor other hooks."""

    def __init__(self, hook: Hook, host: Host, threads: Threads) -> None:
        self._hook = hook
        self._host = host
        self._threads = threads
        self._runs: deque[Run] = deque()
        self._overflowed = False
        self.task: asyncio.Task[None] | None = None

    def add(self, run: Run) -> None:
        if len(self._runs) < HOOK_BACKLOG:
            self._runs.append(run)
        elif not self._overflowed:
            self._overflowed = True
            log.error("hook %r is %d runs behind, so it will miss some", self._hook, HOOK_BACKLOG)
        if self.task is None:
            self.task = self._threads.loop.create_task(self._deliver(), context=Context())

    async def _deliver(self) -> None:
        on_loop = inspect.iscoroutinefunction(self._hook)
        while self._runs:
            if rest := self._call() if on_loop else await self._threads.run(self._call_in_thread):
                try:
                    async with self._host.async_attempt():
                        await rest
                except (Exception, SystemExit, asyncio.CancelledError):
                    if self.task is not None and self.task.cancelling():
                        raise
                    log.exception("hook %r failed", self._hook)
        self.task, self._overflowed = None, False

    def _call_in_thread(self) -> Awaitable[object] | None:
        with self._host.attempt():
            return self._call()

    def _call(self) -> Awaitable[object] | None:
        """Call the hook for each run, until one gives something to await."""
        while self._runs:
            try:
                if inspect.isawaitable(result := self._hook(self._runs.popleft())):
                    return result
            except BaseException:
                log.exception("hook %r failed", self._hook)
        return None


class Reporter:
    def __init__(self, on_run: list[Hook], on_missed: list[Hook], host: Host) -> None:
        self._host = host
        self._on_run = on_run
        self._on_missed = on_missed
        self._threads = Threads(asyncio.get_running_loop())
        self._deliveries: dict[int, _Delivery] = {}

    def wants_successes(self) -> bool:
        return bool(self._on_run) or log.isEnabledFor(logging.INFO)

    def attempt(self, run: Run, error: BaseException | None = None) -> None:
        if run.state != "succeeded" or error or log.isEnabledFor(logging.INFO):
            self._log_attempt(run, error)
        self._call(self._on_run, run)

    def _log_attempt(self, run: Run, error: BaseException | None) -> None:
        at, extra = _describe(run)
        if run.state == "succeeded" and error:
            message = "%s succeeded (%s), but raised after tick.complete() had committed"
            log.error(message, run.name, at, exc_info=error, extra=extra)
        elif run.state == "succeeded":
            log.info("%s succeeded in %.3f s (%s)", run.name, run.duration or 0, at, extra=extra)
        elif run.state == "cancelled":
            log.warning("%s was cancelled (%s)", run.name, at, extra=extra)
        else:
            then = f"; it is retried at {run.due_at:%Y-%m-%d %H:%M:%S} UTC" if run.state == "queued" else ""
            message = "%s failed on attempt %d (%s)%s: %s"
            log.error(message, run.name, run.attempt, at, then, run.error, exc_info=error, extra=extra)

    def interrupted(self, run: Run) -> None:
        at, extra = _describe(run)
        then = "; it is handed back" if run.state == "queued" else ""
        log.warning("%s was cut short by the stop (%s)%s", run.name, at, then, extra=extra)

    def missed(self, run: Run, *, overlap: bool) -> None:
        why = "its last run is unfinished" if overlap else "it could not start within max_delay"
        at, extra = _describe(run)
        ticks = "a tick" if run.count == 1 else f"{run.count} ticks"
        log.warning("%s missed %s, dropped because %s (%s)", run.name, ticks, why, at, extra=extra)
        self._call(self._on_missed, run)

    def recorded(self, recorded: Recorded) -> None:
        successes = self.wants_successes()
        for result, change in recorded.done:
            plain_success = change.state == "succeeded" and result.exception is None
            if result.outcome == "unstarted" or (plain_success and not successes):
                continue
            run = to_run(change.applied_to(result))
            if run.state == "missed":
                self.missed(run, overlap=False)
            elif result.outcome == "returned" and run.state != "succeeded":
                self.interrupted(run)
            else:
                self.attempt(run, result.exception)
        for result in recorded.refused:
            if result.outcome != "lost":
                at, extra = _describe(to_run(result.run))
                log.warning(
                    "%s has moved on, so this result is refused (%s)", result.run.name, at, extra=extra
                )

    def ticked(self, ticked: Ticked) -> None:
        for run in ticked.missed:
            self.missed(run, overlap=run.name in ticked.overlapping)
        for name, ticks in ticked.caught_up:
            log.info("%s catches up: one run covers %d ticks", name, ticks, extra={"job": name})
        for name, error in ticked.broken:
            log.error("%s is blocked: it is broken: %s", name, error, extra={"job": name})
        for name, old, new in ticked.redefined:
            message = "%s changes from `%s` to `%s`"
            log.info(message, name, old or "no schedule", new or "no schedule", extra={"job": name})
        for name, spec in ticked.outvoted:
            message = "%s follows `%s` for as long as a live process declares that newer definition"
            log.info(message, name, spec or "no schedule", extra={"job": name})
        if held := ticked.held:
            others = f" (with {len(held) - 1:,} more)" * (len(held) > 1)
            log.warning("%s is blocked%s: %s", held[0], others, HELD, extra={"job": held[0]})

    def _call(self, hooks: list[Hook], run: Run) -> None:
        for hook in hooks:
            if id(hook) not in self._deliveries:
                self._deliveries[id(hook)] = _Delivery(hook, self._host, self._threads)
            self._deliveries[id(hook)].add(run)

    async def close(self, patience: float) -> None:
        if pending := [delivery.task for delivery in self._deliveries.values() if delivery.task]:
            for task in (await asyncio.wait(pending, timeout=patience))[1]:
                task.cancel()
        self._threads.close()


def _describe(run: Run) -> tuple[str, dict[str, object]]:
    """`name` is taken on log records, so the name goes in `job`."""
    what = f"{run.origin} {run.at:%Y-%m-%d %H:%M:%S} UTC" + (f", run {run.id}" if run.id > 0 else "")
    return what, {
        "job": run.name,
        "tick": run.at.isoformat(),
        "attempt": run.attempt,
        "run_id": run.id,
        "state": run.state,
        "duration": run.duration,
    }
