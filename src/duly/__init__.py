"""Cron for Python that enqueues each tick once and loses none."""

from importlib import import_module
from typing import TYPE_CHECKING

from duly.cron import Cron, CronError

if TYPE_CHECKING:
    from duly import testing as testing
    from duly.app import App, Job, run_scheduled_loop
    from duly.errors import ConfigError, DatabaseError, GiveUp, LeaseLost, NotFound, RetryAfter, RunFailed
    from duly.options import Limit, Retry
    from duly.records import Run
    from duly.runtime.calling.tick import Tick
    from duly.schedule import Schedule

__all__ = [
    "App",
    "ConfigError",
    "Cron",
    "CronError",
    "DatabaseError",
    "GiveUp",
    "Job",
    "LeaseLost",
    "Limit",
    "NotFound",
    "Retry",
    "RetryAfter",
    "Run",
    "RunFailed",
    "Schedule",
    "Tick",
    "run_scheduled_loop",
]

# Loaded on first use, so that a program which only wants `Cron` does not pay for asyncio.
_HOMES = {
    "App": "duly.app",
    "ConfigError": "duly.errors",
    "DatabaseError": "duly.errors",
    "GiveUp": "duly.errors",
    "Job": "duly.app",
    "LeaseLost": "duly.errors",
    "NotFound": "duly.errors",
    "Retry": "duly.options",
    "Limit": "duly.options",
    "RetryAfter": "duly.errors",
    "RunFailed": "duly.errors",
    "Run": "duly.records",
    "Schedule": "duly.schedule",
    "Tick": "duly.runtime.calling.tick",
    "run_scheduled_loop": "duly.app",
}

if not TYPE_CHECKING:  # Hidden, or type checkers would accept any misspelt name.

    def __getattr__(name):
        if name == "testing":
            return import_module("duly.testing")
        if name not in _HOMES:
            raise AttributeError(f"module 'duly' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_HOMES[name]), name)
        return value
