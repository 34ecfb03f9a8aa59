"""`App` and `Job`, which are what a program holds."""

from duly.app.app import App, run_scheduled_loop
from duly.app.job import Job

__all__ = ["App", "Job", "run_scheduled_loop"]
