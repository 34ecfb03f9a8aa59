"""What a caller may pass as `connection`. No driver is imported here: the caller has already done that."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from duly.errors import ConfigError
from duly.store.backends.database import Database

T = TypeVar("T")

CLOSED = "the connection is closed"
SQLALCHEMY = "sqlalchemy.Connection"
_SQLALCHEMY_ASYNC = ("sqlalchemy.ext.asyncio.AsyncSession", "sqlalchemy.ext.asyncio.AsyncConnection")
_ASYNC_SCOPED_SESSION = "sqlalchemy.ext.asyncio.async_scoped_session"
_SESSIONS = ("sqlalchemy.orm.Session", "sqlalchemy.orm.scoped_session")
_AIOSQLITE = "aiosqlite.Connection"
_ASYNC_POSTGRES = ("psycopg.AsyncConnection", "asyncpg.Connection")
_ASYNC = (*_SQLALCHEMY_ASYNC, _ASYNC_SCOPED_SESSION, _AIOSQLITE, *_ASYNC_POSTGRES)
_BLOCKING_POSTGRES = ("psycopg.Connection", "psycopg2.extensions.connection")
_BLOCKING = ("sqlite3.Connection", *_BLOCKING_POSTGRES, SQLALCHEMY, *_SESSIONS)


def is_a(value: object, *classes: str) -> bool:
    for name in classes:
        module, _, member = name.rpartition(".")
        if isinstance(value, getattr(sys.modules.get(module), member, ())):
            return True
    return False


def is_known(connection: object) -> bool:
    """Whether it is a library's own connection or session, rather than a host's or none."""
    return connection is not None and is_a(connection, *_BLOCKING, *_ASYNC)


async def call_with(connection: Any, database: Database, function: Callable[[Any], T]) -> T:
    """Call an ordinary function with a connection that it can use, in this task."""
    if is_a(connection, _ASYNC_SCOPED_SESSION):
        connection = connection()
    if is_a(connection, *_SQLALCHEMY_ASYNC):
        result: T = await connection.run_sync(function)
        return result
    if is_a(connection, _AIOSQLITE):
        return await in_aiosqlite_thread(connection, function)
    if is_a(connection, *_ASYNC_POSTGRES) and not database.has_one_writer:
        from duly.store.backends import awaiting

        return await awaiting.call(partial(function, connection))
    return function(connection)


async def in_aiosqlite_thread(connection: Any, function: Callable[[Any], T]) -> T:
    """All of its statements run there, in order. So a rollback that follows a cancellation comes after this.

    aiosqlite has no public way to call a function with its sqlite3 connection.
    """
    if connection._connection is None:
        raise ConfigError(CLOSED)
    result: T = await connection._execute(function, connection._connection)
    return result


def unwrap(given: Any) -> Any:
    """A session's present connection. SQLAlchemy's own transaction is begun, as any statement would do."""
    if is_a(given, *_SESSIONS):
        from sqlalchemy.exc import UnboundExecutionError

        try:
            return given.connection()
        except UnboundExecutionError:
            raise ConfigError(
                "the session has no single engine; pass the connection to the app's database, "
                "as in session.connection(bind_arguments={'mapper': Order})"
            ) from None
    if is_a(given, SQLALCHEMY):
        if given.closed:
            raise ConfigError(CLOSED)
        if not given.in_transaction():
            given.begin()
    return given


def refusal(connection: Any, database: Database) -> ConfigError:
    """For a connection that `database` cannot use at all."""
    kind = type(connection)
    if not is_known(connection):
        is_source = kind.__name__.lower().endswith(("engine", "pool", "maker"))
        advice = "; pass a session or connection that you have taken from it" * is_source
        return ConfigError(
            "the connection must be a session or connection of SQLAlchemy, psycopg, psycopg2, asyncpg, "
            f"sqlite3 or aiosqlite, not {kind.__module__}.{kind.__name__}{advice}"
        )
    if is_a(connection, *_ASYNC) and not (database.has_one_writer and is_a(connection, *_ASYNC_POSTGRES)):
        return ConfigError(
            f"the connection is an async one ({kind.__name__}), so it needs an async twin, "
            "such as `await job.aenqueue()` or `await tick.acomplete()`"
        )
    if is_a(connection, SQLALCHEMY):
        return other_database(f"a {connection.dialect.name} database", database)
    return other_database("SQLite" if is_a(connection, "sqlite3.Connection") else "PostgreSQL", database)


def other_database(theirs: str, database: Database) -> ConfigError:
    if database.settings.scratch:
        return ConfigError(
            f"the connection is to {theirs}, but this simulation keeps its runs in a scratch SQLite file; "
            "pass the URL of your test database, as in Simulation(app, database=url)"
        )
    return ConfigError(f"the connection is to {theirs}, but the app's database is {database}")
