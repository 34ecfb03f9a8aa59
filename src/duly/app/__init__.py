"""`App` and `Job`, which are what a program holds."""

from duly.app.app import App, run_scheduled_loop
from duly.app.job import Job
from duly.store.backends.urls import Url

__all__ = ["App", "Job", "Url", "run_scheduled_loop"]
