"""duly in place of `celery beat`: each `beat_schedule` entry becomes a job that sends its task."""

from importlib.util import find_spec

if find_spec("celery") is None:
    raise ModuleNotFoundError("duly.contrib.celery needs Celery: pip install celery", name="celery")

from duly.contrib.celery.entries import from_celery

__all__ = ["from_celery"]
