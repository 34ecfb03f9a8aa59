"""Finds each installed app's `jobs.py`, and keeps duly in step with Django's handling of the database."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections
from django.db.backends.base.base import NO_DB_ALIAS, BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from duly.contrib.django.project import app, host
from duly.contrib.django.testing import empty_tables, under_test
from duly.errors import ConfigError


class DulyConfig(AppConfig):  # type: ignore[misc]
    name = "duly.contrib.django"
    label = "duly"
    verbose_name = "duly"

    def ready(self) -> None:
        checks.register(_check_database)
        connection_created.connect(_on_connect)
        post_migrate.connect(_on_migrate_or_flush, sender=self)
        autodiscover_modules("jobs")


def _check_database(**_: object) -> list[checks.CheckMessage]:
    try:
        app.database_label  # noqa: B018
    except ConfigError as error:
        return [checks.Error(str(error), id="duly.E001")]
    return []


def _on_connect(connection: BaseDatabaseWrapper, **_: object) -> None:
    if connection.alias == NO_DB_ALIAS:
        # Django is about to copy or drop a test database, which any open connection would prevent.
        app.disconnect()
    left_to_default = "transaction_mode" not in connection.settings_dict["OPTIONS"]
    if connection.alias == host.alias and connection.vendor == "sqlite" and left_to_default:
        # duly writes in the background, and a deferred transaction that reads before it writes would
        # then fail with "database is locked" instead of waiting.
        connection.transaction_mode = "IMMEDIATE"


def _on_migrate_or_flush(using: str, plan: Any = None, **_: object) -> None:
    if plan is None and using == host.alias and under_test():  # A TransactionTestCase has ended.
        empty_tables(connections[using])
