"""SQLite: one connection for each app in a process, used by one thread at a time."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, RLock
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

from duly.errors import ConfigError, DatabaseError, DatabaseUnavailable
from duly.store.database import MOST_COLUMNS, NO_TRANSACTION, Database, Mode, Row, Tx
from duly.store.migrate import MIGRATIONS, migrate, stamp

T = TypeVar("T")
log = logging.getLogger("duly")

# Short, so that threads sharing the connection take turns while another process holds the file.
_BUSY_SECONDS = 0.1
_POLL_SECONDS = 0.2
_UNUSABLE = {sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY}


def wal_is_safe(version: tuple[int, ...]) -> bool:
    """Whether this SQLite has the fix for the WAL-reset bug, which can corrupt a file shared in WAL mode."""
    return version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


_CELLS = [f"c{index}" for index in range(MOST_COLUMNS)]
_STAGING = f"CREATE TEMP TABLE IF NOT EXISTS duly_rows ({', '.join(_CELLS)})"


def _stage(cursor: sqlite3.Cursor, rows: list[Row]) -> None:
    """Put rows where a statement can read them. Unpacking them from JSON takes three times as long."""
    cursor.execute(_STAGING)
    cursor.execute("DELETE FROM temp.duly_rows")
    width = len(rows[0])
    columns, values = ", ".join(_CELLS[:width]), ", ".join("?" * width)
    cursor.executemany(f"INSERT INTO temp.duly_rows ({columns}) VALUES ({values})", rows)


class SQLite(Database):
    one_writer = True
    macros: ClassVar[dict[str, str]] = {
        "now": "COALESCE(:virtual_now, ROUND((julianday('now') - 2440587.5) * 86400, 3))",
        "ids": "SELECT value FROM json_each(:ids)",
        "from_rows": "FROM temp.duly_rows",
        "cell": "c{}",
        "typed": "{}",
        "equals": "= {}",
        "in": "IN",
        "array": "SELECT * FROM ",
        "locked": "",
        "skip_locked": "",
        "announce": "NULL",
        "position": "instr",
        "joined": "group_concat",
        "has_schema": "SELECT 1 FROM sqlite_master WHERE name = 'duly_schema'",
        "id": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "name": "TEXT",
        "time": "REAL",
        "clustered": "WITHOUT ROWID",
        "roomy": "",
        "only_with": "",
    }

    def __init__(
        self, url: str, app: str, lease: float, clock: Callable[[], float] | None, *, path: str, scratch: bool
    ) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise DatabaseError(f"duly needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}")
        super().__init__(url, app, lease, clock)
        self._path = path
        self._is_uri = path.startswith("file:")
        self._scratch = scratch
        self._lock = RLock()
        self._connection: sqlite3.Connection | None = None
        _open.add(self)

    @staticmethod
    def spell(sql: str) -> str:
        return sql

    def __str__(self) -> str:
        return self._path

    def _tx(self, connection: sqlite3.Connection) -> Tx:
        # A plain cursor, whatever row factory or subclass the connection's owner chose.
        cursor = sqlite3.Cursor(connection)

        def execute(sql: str, parameters: dict[str, Any]) -> list[Row]:
            if "rows" in parameters:
                _stage(cursor, parameters["rows"])
            return cursor.execute(sql, parameters).fetchall()

        return Tx(self, execute)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=self._is_uri
        )

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = self._connect()
            try:
                self._set_journal(connection)
                if self._run(connection, stamp, "read")[0] < len(MIGRATIONS):
                    self._run(connection, migrate, "write")
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _set_journal(self, connection: sqlite3.Connection) -> None:
        connection.execute(f"PRAGMA synchronous = {'OFF' if self._scratch else 'FULL'}")
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA temp_store = MEMORY")
        safe = wal_is_safe(sqlite3.sqlite_version_info)
        wanted = "memory" if self._scratch else "wal" if safe else "truncate"
        found = connection.execute("PRAGMA journal_mode").fetchone()[0]
        if found in (wanted, "memory"):
            return
        try:
            connection.execute(f"PRAGMA journal_mode = {wanted}")
            outcome = "duly switched it to a rollback journal"
        except sqlite3.OperationalError:
            if found != "wal":
                raise
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # The bug is in checkpoints.
            outcome = "another program holds it open in that mode, so upgrade SQLite or stop using WAL there"
        if found == "wal" and not safe:
            version = sqlite3.sqlite_version
            log.warning("%s was in WAL mode, which SQLite %s can corrupt; %s", self, version, outcome)

    def _run(self, connection: sqlite3.Connection, work: Callable[[Tx], T], mode: Mode) -> T:
        connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        try:
            result = work(self._tx(connection))
            connection.execute("COMMIT")
        except BaseException:
            connection.rollback()
            raise
        return result

    def _patiently(self, attempt: Callable[[], T], timeout: float) -> T:
        deadline = time.monotonic() + timeout
        while True:
            try:
                with self._lock:
                    return attempt()
            except sqlite3.Error as error:
                if _code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                    self.close()
                    kind = DatabaseError if _code(error) in _UNUSABLE else DatabaseUnavailable
                    raise kind(f"cannot use {self}: {error}") from None
                if time.monotonic() > deadline:
                    raise DatabaseUnavailable(
                        f"{self} stayed locked for {timeout:g} s (to enqueue inside a transaction of "
                        "your own, pass its connection with `using(connection=...)`)"
                    ) from None
            time.sleep(0.002)

    def transact(self, work: Callable[[Tx], T], mode: Mode = "write", timeout: float = 30) -> T:
        return self._patiently(lambda: self._run(self._connected(), work, mode), timeout)

    def join(self, connection: object, work: Callable[[Tx], T], mode: Mode = "write") -> T:
        if not isinstance(connection, sqlite3.Connection):
            raise ConfigError(f"the connection must be sqlite3's, to {self}, not {type(connection).__name__}")
        tx = self._tx(connection)
        theirs = tx("PRAGMA database_list")[0][2]
        if not self._is_uri and os.path.realpath(theirs) != os.path.realpath(self._path):
            raise ConfigError(f"the connection is to {theirs or 'memory'}, but the app's database is {self}")
        with _callers_transaction(connection, mode):
            migrate(tx)  # Here, because our own connection would wait for the caller's lock.
            return work(tx)

    def exists(self) -> bool:
        def look() -> bool:
            if self._connection is not None:
                return True
            connection = self._connect()
            try:
                return self._run(connection, stamp, "read")[0] > 0
            finally:
                connection.close()

        return (self._is_uri or os.path.exists(self._path)) and self._patiently(look, 30)

    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        def read() -> object:
            connection = self._connection
            return connection and (connection, connection.execute("PRAGMA data_version").fetchone())

        seen = None
        while not stop.wait(_POLL_SECONDS):
            with suppress(DatabaseError):  # The worker reports it.
                if (version := self._patiently(read, _POLL_SECONDS)) != seen:
                    seen = version
                    changed()

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()


@contextmanager
def _callers_transaction(connection: sqlite3.Connection, mode: Mode) -> Iterator[None]:
    """All or nothing inside the caller's transaction, which begins here if the caller's next write would."""
    autocommit = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
    ours = not connection.in_transaction and (autocommit or mode == "read")
    if ours and mode == "guest":
        raise ConfigError(NO_TRANSACTION)
    if not connection.in_transaction:
        connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
    connection.execute("SAVEPOINT duly")
    try:
        yield
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK TO duly")
        raise
    finally:
        if connection.in_transaction:
            connection.execute("COMMIT" if ours else "RELEASE duly")


# SQLite's record of the locks it holds must not cross a fork, so no connection is open during one.
_open: WeakSet[SQLite] = WeakSet()
_forking: list[SQLite] = []
_fork_lock = RLock()


def _before_fork() -> None:
    _fork_lock.acquire()
    for database in list(_open):
        database._lock.acquire()
        _forking.append(database)
        database.close()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _fork_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
