"""Django's side of `Host`: its database, its transactions and the life of its connections."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import django
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.db import DEFAULT_DB_ALIAS, connections, reset_queries, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from duly.contrib.django.testing import SharedConnections, under_test
from duly.contrib.django.thread import QueryThread
from duly.contrib.django.url import url_of
from duly.host import Host

T = TypeVar("T")


class DjangoHost(Host):
    """Keeps an app's jobs in the database that DATABASES has under `alias`."""

    shares_schema = True

    def __init__(self, alias: str = DEFAULT_DB_ALIAS) -> None:
        self.alias = alias
        self._shared: SharedConnections | None = None
        self._parents_databases: dict[str, object] = {}

    def database(self) -> str:
        return url_of(connections[self.alias])

    def is_testing(self) -> bool:
        return under_test()

    def in_transaction(self) -> bool:
        database = connections[self.alias]
        autocommit = database.autocommit if database.connection else database.settings_dict["AUTOCOMMIT"]
        return database.in_atomic_block or not autocommit

    def connection(self, given: object | None) -> object | None:
        if isinstance(given, BaseDatabaseWrapper | ConnectionProxy):
            return _driver_connection(given)
        if given is not None:
            return given
        if self.in_transaction():
            return _driver_connection(connections[self.alias])
        if under_test():
            # A test that may not use the database has the real one in its settings. Django refuses it.
            with suppress(SynchronousOnlyOperation):
                return _driver_connection(connections[self.alias])
        return None

    def on_commit(self, action: Callable[[], object]) -> None:
        transaction.on_commit(action, using=self.alias)

    async def to_thread(self, function: Callable[[], T]) -> T:
        return await sync_to_async(function)()

    def attempt(self) -> AbstractContextManager[object]:
        return self._shared.attempt() if self._shared else _own_connections()

    @asynccontextmanager
    async def async_attempt(self) -> AsyncIterator[None]:
        # As for an async view: the attempt's queries get a thread, and so connections, of their own.
        shared = self._shared
        with QueryThread(shared.attempt if shared else nullcontext) as thread:
            try:
                async with ThreadSensitiveContext(executor=thread):
                    yield
            finally:
                if thread.used and not shared:
                    await asyncio.get_running_loop().run_in_executor(thread, connections.close_all)

    @contextmanager
    def simulation(self) -> Iterator[None]:
        with SharedConnections() as self._shared:
            try:
                yield
            finally:
                self._shared = None

    def __getstate__(self) -> dict[str, Any]:
        """A child process reads the settings afresh, so it is told if test databases have replaced them."""
        names = {alias: entry["NAME"] for alias, entry in connections.settings.items()}
        return {"alias": self.alias, "_shared": None, "_parents_databases": names}

    def prepare_process(self) -> None:
        for alias, name in self._parents_databases.items():
            settings.DATABASES[alias]["NAME"] = name
        django.setup()


def _driver_connection(database: BaseDatabaseWrapper) -> object:
    database.validate_no_broken_transaction()
    database.cursor().close()  # Connects, with the checks that any query gets.
    connection: object = database.connection
    return connection


@contextmanager
def _own_connections() -> Iterator[None]:
    """None is kept, whatever CONN_MAX_AGE says: the thread may idle for hours, or end."""
    try:
        yield
    finally:
        reset_queries()
        connections.close_all()
