"""A caller's own connection to PostgreSQL, seen in one way whatever its driver."""

from abc import ABC, abstractmethod
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from duly.errors import ConfigError
from duly.store.backends import awaiting
from duly.store.backends.transaction import Row


class Caller(ABC):
    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @abstractmethod
    def execute(self, sql: str, values: list[Any]) -> list[Row]: ...

    @abstractmethod
    def commits_each_statement(self) -> bool: ...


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


def adapt(connection: object, database: object) -> Caller:
    if isinstance(connection, psycopg.Connection):
        return _Psycopg(connection)
    if isinstance(connection, psycopg.AsyncConnection) and awaiting.is_possible():
        return _AsyncPsycopg(connection)
    kind = f"{type(connection).__module__}.{type(connection).__name__}"
    hint = " (an async connection needs an async twin: `aenqueue`, `acomplete`)" * ("Async" in kind)
    raise ConfigError(f"the connection must be psycopg 3's, to {database}, not {kind}{hint}")
