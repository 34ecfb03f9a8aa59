"""Making jobs behave, in a project's tests, as its models do."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Self

from django.core.management.color import no_style
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper


def under_test() -> bool:
    """Whether a test runner has called `setup_test_environment`. Django has no public way to ask."""
    utilities = sys.modules.get("django.test.utils")
    return utilities is not None and hasattr(utilities._TestState, "saved_data")


def empty_tables(database: BaseDatabaseWrapper) -> None:
    """What `flush` does for models. The schema's version stays, as the table of migrations does."""
    names = database.introspection.table_names()
    tables = [name for name in names if name.startswith("duly_") and name != "duly_schema"]
    database.ops.execute_sql_flush(database.ops.sql_flush(no_style(), tables))


class SharedConnections:
    """Lends the test's connections to handlers, which could not otherwise see inside its transaction."""

    def __enter__(self) -> Self:
        self._databases = connections.all()
        self._turn = Lock()
        for database in self._databases:
            database.inc_thread_sharing()
        return self

    def __exit__(self, *_: object) -> None:
        for database in self._databases:
            database.dec_thread_sharing()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        from django.test import TestCase

        with self._turn, ExitStack() as commits:
            for database in self._databases:
                connections[database.alias] = database
                if database.in_atomic_block:  # A TestCase never commits, so the attempt's end stands in.
                    commits.enter_context(
                        TestCase.captureOnCommitCallbacks(using=database.alias, execute=True)
                    )
            yield
