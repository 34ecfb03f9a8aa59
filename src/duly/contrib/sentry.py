"""Gives each attempt a Sentry scope of its own, and reports each failure once."""

import logging
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

try:
    import sentry_sdk
    from sentry_sdk.integrations.logging import EventHandler
    from sentry_sdk.scope import add_global_event_processor
except ModuleNotFoundError as error:
    raise ImportError(f"duly.contrib.sentry needs {error.name}: pip install sentry-sdk") from None

from duly.app import App
from duly.runtime.calling import judging
from duly.runtime.calling.tick import Tick, job_of, mark_reported

__all__ = ["instrument"]


def instrument(app: App) -> None:
    """It may be called before or after `sentry_sdk.init`, and more than once."""
    app.remove_hook(_attempt)
    app.around(_attempt, outermost=True)  # So that what other `around` functions set is in the scope too.
    _watch_the_log()


@contextmanager
def _clean_scope(job: str | None, run_id: int | None) -> Iterator[sentry_sdk.Scope]:
    """It keeps the program's own tags, but nothing of whatever was going on when the app started."""
    with sentry_sdk.isolation_scope() as isolated:
        current = sentry_sdk.get_current_scope()
        current.span = None
        for scope in (isolated, current):
            scope.clear_breadcrumbs()
            scope.set_user(None)
            scope.set_new_propagation_context()
        if job is not None:
            current.set_transaction_name(job, "task")
            isolated.set_tag("duly.job", job)
        if run_id is not None:
            isolated.set_tag("duly.run_id", run_id)
        yield isolated


@contextmanager
def _attempt(tick: Tick) -> Iterator[None]:
    with _clean_scope(job_of(tick), tick.run_id) as scope:
        about = {"name": tick.name, "attempt": tick.attempt, "key": tick.key}
        scope.set_context("duly", about | {"since": tick.since.isoformat(), "at": tick.at.isoformat()})
        try:
            yield
        except BaseException as error:
            # Only duly knows whether a cancellation is a failure, as it is for a timeout. It logs those.
            if judging.is_failure(error) and not isinstance(error, CancelledError):
                sentry_sdk.capture_exception(error)
                if sentry_sdk.get_client().is_active():  # In a child process it may not be.
                    mark_reported(tick)
            raise


@cache
def _watch_the_log() -> None:
    logging.getLogger("duly").addFilter(_report_the_rest)
    add_global_event_processor(_drop_repeats)


def _report_the_rest(record: logging.LogRecord) -> bool:
    """What no attempt has reported: a timeout, a process that died, or trouble of duly's own."""
    if record.levelno >= logging.ERROR and not getattr(record, "reported", False):
        name, run_id = getattr(record, "job", None), getattr(record, "run_id", None)
        is_stored_run = run_id is not None and run_id > 0
        job = name.partition("/")[0] if name and is_stored_run else name
        with _clean_scope(job, run_id if is_stored_run else None):
            EventHandler().handle(record)
        record.reported = True
    return True


def _drop_repeats(event: Any, hint: Any) -> Any:
    """Sentry's logging integration may be set to send every error that is logged."""
    record = (hint or {}).get("log_record")
    return None if record and record.name == "duly" and getattr(record, "reported", False) else event
