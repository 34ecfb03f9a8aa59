"""A caller's own connection to PostgreSQL, seen in one way whatever its driver."""

import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from duly.errors import ConfigError
from duly.store.backends import awaiting
from duly.store.backends.callers import CLOSED, SQLALCHEMY, is_a
from duly.store.backends.transaction import Row

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\$(\d+)""")
# psycopg sends these types with the values. The other drivers leave the server to guess.
_TYPES = {bool: "boolean", int: "bigint", float: "float8"}


class Caller(ABC):
    """Runs statements whose parameters are `$1`, `$2` and so on."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @property
    def identity(self) -> object:
        """An object that lives as long as the connection to the server."""
        return self.connection

    @abstractmethod
    def execute(self, sql: str, values: list[Any]) -> list[Row]: ...

    @abstractmethod
    def commits_each_statement(self) -> bool: ...

    def is_closed(self) -> bool:
        return bool(self.connection.closed)


class _Psycopg(Caller):
    def commits_each_statement(self) -> bool:
        idle = self.connection.info.transaction_status == TransactionStatus.IDLE
        return bool(self.connection.autocommit and idle)

    def execute(self, sql: str, values: list[Any]) -> list[Row]:
        rows = self._fetch(sql, values)
        if self.connection.info.encoding == "ascii":  # With SQL_ASCII, psycopg gives text as bytes.
            return [tuple(cell.decode() if isinstance(cell, bytes) else cell for cell in row) for row in rows]
        return rows

    def _fetch(self, sql: str, values: list[Any]) -> list[Row]:
        cursor = psycopg.RawCursor(self.connection, row_factory=tuple_row)
        cursor.execute(sql, values or None, prepare=False)
        return [] if cursor.rownumber is None else cursor.fetchall()


class _AsyncPsycopg(_Psycopg):
    def _fetch(self, sql: str, values: list[Any]) -> list[Row]:
        cursor = psycopg.AsyncRawCursor(self.connection, row_factory=tuple_row)
        awaiting.wait_for(cursor.execute(sql, values or None, prepare=False))
        return [] if cursor.rownumber is None else awaiting.wait_for(cursor.fetchall())


class _Psycopg2(_Psycopg):
    def commits_each_statement(self) -> bool:
        if super().commits_each_statement():
            self.execute("SELECT 1", [])  # Inside `with connection:`, this begins a transaction all the same.
        return super().commits_each_statement()

    def execute(self, sql: str, values: list[Any]) -> list[Row]:
        from psycopg2.extensions import cursor as plain_cursor

        with self.connection.cursor(cursor_factory=plain_cursor) as cursor:
            cursor.execute(*_with_percent_markers(sql, values))
            return cursor.fetchall() if cursor.description else []


class _Asyncpg(Caller):
    @property
    def identity(self) -> object:
        """A pool lends out a new proxy each time."""
        return getattr(self.connection, "_con", self.connection)

    def is_closed(self) -> bool:
        return self.identity is None or bool(self.connection.is_closed())

    def commits_each_statement(self) -> bool:
        return not self.connection.is_in_transaction()

    def execute(self, sql: str, values: list[Any]) -> list[Row]:
        records = awaiting.wait_for(self.connection.fetch(_with_types(sql, values), *values))
        return [tuple(record) for record in records]


class _SQLAlchemy(Caller):
    """Statements go through SQLAlchemy, which may not begin the transaction until it has seen one."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._pooled = connection.connection
        self._is_asyncpg = connection.dialect.driver == "asyncpg"

    @property
    def identity(self) -> object:
        return self._pooled.driver_connection

    def commits_each_statement(self) -> bool:
        if not self._pooled.dbapi_connection.autocommit:
            return False
        return (_Asyncpg if self._is_asyncpg else _Psycopg)(self.identity).commits_each_statement()

    def execute(self, sql: str, values: list[Any]) -> list[Row]:
        parameters: Any
        if self._is_asyncpg:
            sql, parameters = _with_types(sql, values), tuple(values)
        else:
            sql, parameters = _with_percent_markers(sql, values)
        options = {"no_parameters": not values, "stream_results": False, "yield_per": None}
        result = self.connection.exec_driver_sql(sql, parameters, options)
        return [tuple(row) for row in result] if result.returns_rows else []


def _with_types(sql: str, values: list[Any]) -> str:
    return _rewrite(sql, tuple(map(type, values)), "${}")


def _with_percent_markers(sql: str, values: list[Any]) -> tuple[str, dict[str, Any] | None]:
    if not values:
        return sql, None
    text = _rewrite(sql.replace("%", "%%"), tuple(map(type, values)), "%({})s")
    return text, {str(number): value for number, value in enumerate(values, 1)}


@lru_cache(maxsize=1024)
def _rewrite(sql: str, types: tuple[type, ...], marker: str) -> str:
    def replace(token: re.Match[str]) -> str:
        if not token[1]:
            return token[0]
        kind = _TYPES.get(types[int(token[1]) - 1])
        return f"CAST({marker.format(token[1])} AS {kind})" if kind else marker.format(token[1])

    return _TOKEN.sub(replace, sql)


def adapt(connection: Any) -> Caller | None:
    """None if it cannot be used for PostgreSQL from here."""
    caller: Caller
    if isinstance(connection, psycopg.Connection):
        caller = _Psycopg(connection)
    elif is_a(connection, "psycopg2.extensions.connection"):
        caller = _Psycopg2(connection)
    elif is_a(connection, SQLALCHEMY) and connection.dialect.name == "postgresql":
        if not connection.dialect.driver.startswith(("psycopg", "asyncpg")):
            raise ConfigError(
                f"the connection uses {connection.dialect.driver}; use psycopg, psycopg2 or asyncpg"
            )
        caller = _SQLAlchemy(connection)
    elif isinstance(connection, psycopg.AsyncConnection) and awaiting.is_possible():
        caller = _AsyncPsycopg(connection)
    elif is_a(connection, "asyncpg.Connection") and awaiting.is_possible():
        caller = _Asyncpg(connection)
    else:
        return None
    if caller.is_closed():
        raise ConfigError(f"{CLOSED}, or has gone back to its pool")
    return caller
