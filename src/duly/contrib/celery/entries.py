"""Reading a Celery app's periodic tasks as beat does, and declaring a job for each."""

import sys
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any
from zoneinfo import ZoneInfoNotFoundError

from celery import Celery
from celery.backends.base import DisabledBackend
from celery.beat import ScheduleEntry, Scheduler
from celery.schedules import crontab

from duly.app import App
from duly.contrib.celery.sender import UNTIL_SENT, Sender
from duly.contrib.celery.timing import translate
from duly.errors import ConfigError, DatabaseError, did_you_mean
from duly.options import LONGEST_NAME

_ENTRY_KEYS = ("task", "schedule", "args", "kwargs", "options", "relative")
_BOOKKEEPING_KEYS = ("name", "last_run_at", "total_run_count")
_PLAIN_SCHEDULERS = ("celery.beat.PersistentScheduler", "celery.beat.Scheduler")


def from_celery(celery_app: Celery, *, name: str | None = None, **options: Any) -> App:
    """An app that sends the periodic tasks of `celery_app`. `options` are those of `App`.

    Raises `ConfigError`, with a line for each entry that cannot be translated.
    """
    # Task modules may add periodic tasks, and they hold each task's own queue and other options.
    celery_app.loader.init_worker()
    celery_app.finalize()
    _require_plain_scheduler(celery_app.conf.beat_scheduler)
    _require_no_rows_in_django(celery_app)
    _require_known_zone(celery_app)
    app = App(name or celery_app.main or "celery", **options)
    beat = Scheduler(celery_app, lazy=True)
    if not isinstance(celery_app.backend, DisabledBackend):
        beat.install_default_entries(celery_app.conf.beat_schedule)
    faults = []
    for key, entry in {**beat.schedule, **celery_app.conf.beat_schedule}.items():
        try:
            _declare(app, beat, str(key), entry)
        except (TypeError, ValueError, OverflowError) as error:
            faults.append(f"beat_schedule entry `{key}`: {error}")
    if faults:
        raise ConfigError("\n".join(faults))
    return app


def _require_plain_scheduler(setting: str | type) -> None:
    path = setting if isinstance(setting, str) else f"{setting.__module__}.{setting.__qualname__}"
    if path.replace(":", ".") not in _PLAIN_SCHEDULERS:
        raise ConfigError(
            f"`beat_scheduler` is `{path}`, which may hold entries that duly cannot see and would never "
            "send; put them all in `beat_schedule`, then remove that setting"
        )


def _require_no_rows_in_django(celery_app: Celery) -> None:
    """django-celery-beat is often chosen on beat's command line, where duly cannot see it."""
    django_apps = sys.modules.get("django.apps")
    if not (django_apps and django_apps.apps.ready and django_apps.apps.is_installed("django_celery_beat")):
        return
    from django import db

    model = django_apps.apps.get_model("django_celery_beat", "PeriodicTask")
    rows = model.objects.filter(enabled=True).exclude(
        name__in=[*celery_app.conf.beat_schedule, "celery.backend_cleanup"]
    )
    try:
        has_table = model._meta.db_table in db.connections[rows.db].introspection.table_names()
        names = [*rows.values_list("name", flat=True)[:5]] if has_table else []
    except db.Error as error:
        raise DatabaseError(
            f"django_celery_beat is installed, but its entries cannot be read: {error}"
        ) from None
    finally:
        db.connections[rows.db].close_if_unusable_or_obsolete()
    if names:
        raise ConfigError(
            f"django_celery_beat has enabled entries that duly would never send ({', '.join(names)}); "
            "move them into `beat_schedule`, then disable them or remove that app"
        )


def _require_known_zone(celery_app: Celery) -> None:
    try:
        celery_app.timezone  # noqa: B018
    except (ZoneInfoNotFoundError, ValueError):
        raise ConfigError(f"Celery's `timezone`, `{celery_app.conf.timezone}`, is not a time zone") from None


def _declare(app: App, beat: Scheduler, key: str, entry: ScheduleEntry | Mapping[str, Any]) -> None:
    fields = _fields(entry)
    timing = fields.pop("schedule")
    schedule = translate(timing, fields.pop("relative", False), beat.app)
    deadline = beat.app.conf.beat_cron_starting_deadline if isinstance(timing, crontab) else None
    app.job(
        schedule,
        name=_job_name(key),
        description=f"Sends the Celery task {fields['task']}",
        # A send that waits for the broker must not make later ticks merge into one.
        overlap="allow",
        # So that one entry's backlog cannot take every slot.
        limit=1,
        retry=UNTIL_SENT,
        max_delay=None if deadline is None else max(deadline, 1),
    )(Sender(beat, ScheduleEntry(name=key, app=beat.app, **fields)))


def _fields(entry: ScheduleEntry | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(entry, ScheduleEntry):
        return {key: value for key, value in entry if key in _ENTRY_KEYS}
    if not isinstance(entry, Mapping):
        raise ConfigError(f"it must be a dict with `task` and `schedule`, not a {type(entry).__name__}")
    for key in entry.keys() - {*_ENTRY_KEYS, *_BOOKKEEPING_KEYS}:
        raise ConfigError(f"unknown key `{key}`{did_you_mean(str(key), _ENTRY_KEYS)}")
    if not entry.get("task") or not isinstance(entry["task"], str):
        raise ConfigError("`task` must be the name of a task, as text")
    if entry.get("schedule") is None:
        raise ConfigError("it has no `schedule`")
    if not isinstance(entry.get("args") or (), list | tuple):
        raise ConfigError("`args` must be a list or tuple; one argument is written `(value,)`")
    for key in ("kwargs", "options"):
        if not isinstance(entry.get(key) or {}, Mapping):
            raise ConfigError(f"`{key}` must be a dict")
    return {key: entry[key] for key in _ENTRY_KEYS if key in entry}


def _job_name(key: str) -> str:
    """Celery names an unnamed entry after its whole call, which may be long or hold a `/`."""
    allowed = "".join(c if c.isprintable() and c != "/" else "_" for c in key)
    if allowed == key and len(key) <= LONGEST_NAME:
        return key
    suffix = f"-{blake2b(key.encode(), digest_size=4).hexdigest()}"
    return allowed[: LONGEST_NAME - len(suffix)] + suffix
