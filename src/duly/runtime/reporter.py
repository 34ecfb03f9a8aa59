"""Telling the outside what happened: the log, and the user's hooks."""

import logging

from duly.outcomes import Ending, Failure
from duly.records import Run
from duly.runtime.calling.hooks import Hook, Hooks
from duly.runtime.calling.logs import log
from duly.store.lifecycle import reasons
from duly.store.lifecycle.decide import Result, row_after
from duly.store.lifecycle.recording import Recorded
from duly.store.lifecycle.rows import RunRow, to_run
from duly.store.lifecycle.states import READY, State
from duly.store.schedules.electing import Elected
from duly.store.schedules.ticking import Ticked


class Reporter:
    def __init__(self, hooks: Hooks, on_run: list[Hook], on_missed: list[Hook]) -> None:
        self._hooks = hooks
        self._on_run = on_run
        self._on_missed = on_missed

    def wants_successes(self) -> bool:
        return bool(self._on_run) or log.shows(logging.INFO)

    def attempt(self, run: Run, failure: Failure | None = None) -> None:
        if run.state != "succeeded" or failure or log.shows(logging.INFO):
            _log_attempt(run, failure)
        self._hooks.call(self._on_run, run)

    def interrupted(self, run: Run) -> None:
        at, extra = _describe(run)
        then = "; it is handed back" if run.state == "queued" else ""
        log.warning("%s was cut short by the stop (%s)%s", run.name, at, then, extra=extra)

    def postponed(self, run: Run) -> None:
        at, extra = _describe(run)
        log.info(
            "%s asked to start again at %s (%s)",
            run.name,
            reasons.clock(run.due_at.timestamp()),
            at,
            extra=extra,
        )
        self._hooks.call(self._on_run, run)

    def missed(self, run: Run, *, overlap: bool) -> None:
        why = "its last run is unfinished" if overlap else "it could not start within max_delay"
        at, extra = _describe(run)
        ticks = "a tick" if run.count == 1 else f"{run.count} ticks"
        log.warning("%s missed %s, dropped because %s (%s)", run.name, ticks, why, at, extra=extra)
        self._hooks.call(self._on_missed, run)

    def blocked(self, name: str, reason: str, *, others: int = 0) -> None:
        more = f" (with {others:,} more)" if others else ""
        log.warning("%s is blocked%s: %s", name, more, reason, extra={"job": name})

    def broken(self, name: str, reason: str) -> None:
        log.error("%s is blocked: it is broken: %s", name, reason, extra={"job": name})

    def recorded(self, recorded: Recorded) -> None:
        wants_successes = self.wants_successes()
        for result, change in recorded.written:
            if wants_successes or change.state is not State.SUCCEEDED or result.outcome.failure:
                self._result(result, row_after(result, change))
        for result, row in recorded.already_written:
            self._result(result, row)
        for result in recorded.refused:
            at, extra = _describe(to_run(result.run))
            log.warning("%s has moved on, so this result is refused (%s)", result.run.name, at, extra=extra)

    def _result(self, result: Result, row: RunRow) -> None:
        ending, failure = result.outcome.ending, result.outcome.failure
        if ending is Ending.NOT_STARTED:
            return
        run = to_run(row, reasons.not_due(row.due, row.attempt) if row.state in READY else None)
        if run.state == "missed":
            self.missed(run, overlap=False)
        elif ending is Ending.HANDED_BACK and run.state == "queued":
            self.interrupted(run)
        elif ending is Ending.POSTPONED and run.state == "queued":
            self.postponed(run)
        else:
            self.attempt(run, failure if failure and failure.chain else None)

    def ticked(self, ticked: Ticked) -> None:
        for row, overlap in ticked.missed:
            self.missed(to_run(row), overlap=overlap)
        for name, ticks in ticked.caught_up:
            log.info("%s catches up: one run covers %d ticks", name, ticks, extra={"job": name})
        for name, reason in ticked.broken:
            self.broken(name, reason)
        if held := ticked.held:
            self.blocked(held[0], reasons.BLOCKED["waiting"], others=len(held) - 1)

    def elected(self, elected: Elected) -> None:
        for name, old, new in elected.changed:
            message = "%s changes from `%s` to `%s`"
            log.info(message, name, old or "no schedule", new or "no schedule", extra={"job": name})
        for name, spec in elected.overruled:
            message = "%s follows `%s` for as long as a live process declares that newer definition"
            log.info(message, name, spec or "no schedule", extra={"job": name})


def _log_attempt(run: Run, failure: Failure | None) -> None:
    at, extra = _describe(run)
    if run.state == "succeeded" and failure:
        message = "%s succeeded (%s), but raised after tick.complete() had committed"
        log.error(message, run.name, at, failure=failure, extra=extra)
    elif run.state == "succeeded":
        log.info("%s succeeded in %.3f s (%s)", run.name, run.duration or 0, at, extra=extra)
    elif run.state == "cancelled":
        log.warning("%s was cancelled (%s)", run.name, at, extra=extra)
    else:
        then = f"; it is retried at {run.due_at:%Y-%m-%d %H:%M:%S} UTC" if run.state == "queued" else ""
        message = "%s failed on attempt %d (%s)%s: %s"
        log.error(message, run.name, run.attempt, at, then, run.error, failure=failure, extra=extra)


def _describe(run: Run) -> tuple[str, dict[str, object]]:
    """`name` is taken on log records, so the name goes in `job`."""
    what = f"{run.origin} {run.at:%Y-%m-%d %H:%M:%S} UTC" + (f", run {run.id}" if run.kind == "job" else "")
    return what, {
        "job": run.name,
        "tick": run.at.isoformat(),
        "attempt": run.attempt,
        "run_id": run.id,
        "state": run.state,
        "duration": run.duration,
    }
