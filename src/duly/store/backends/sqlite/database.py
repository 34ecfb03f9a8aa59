"""Transactions on SQLite: waiting for its one lock, and joining a caller's."""

import gc
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from threading import Event
from typing import Self, TypeVar

from duly.errors import ConfigError, DatabaseError, DatabaseUnavailable, LockTimeout
from duly.store.backends import callers
from duly.store.backends.database import NO_TRANSACTION, Database, Listener, Mode, Settings, Work
from duly.store.backends.migrations import VERSION
from duly.store.backends.sqlite.file import File, FileReplaced
from duly.store.backends.sqlite.transaction import SQLiteTransaction, migration_from
from duly.store.backends.transaction import Stamp, Topic, Transaction

T = TypeVar("T")

_POLL_SECONDS = 0.2
_COLLECT_GARBAGE_AFTER = 0.8
_LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}
_MAY_PASS = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_PROTOCOL}


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _names_missing_table(error: sqlite3.Error) -> bool:
    return any(words in str(error) for words in ("no such table", "no such column", "has no column"))


class SQLite(Database):
    has_one_writer = True

    def __init__(self, url: str, settings: Settings, path: str) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise DatabaseError(f"duly needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}")
        super().__init__(url, settings)
        self._file = File(path, scratch=settings.scratch, warnings=self.shared.warnings)
        self._made_tables_for_caller = False

    def __str__(self) -> str:
        return self._file.path

    def separate(self, timeout: float) -> Self:
        """It shares the connection: a second one could not write any sooner."""
        handle = copy(self)
        handle.timeout = timeout
        return handle

    def close(self) -> None:
        self._file.close()

    def find_tables(self) -> Stamp:
        return super().find_tables() if self._file.exists() else Stamp(0)

    def migration(self) -> list[str]:
        return super().migration() if self._file.exists() else migration_from(Stamp(0))

    def _transact(self, work: Work[T], mode: Mode, *, migrating: bool = False) -> T:
        def attempt() -> T:
            connection = self._file.connection(create=migrating)
            connection.execute("BEGIN" if mode is Mode.READ else "BEGIN IMMEDIATE")
            try:
                result = work(SQLiteTransaction(connection, self.settings.app, self._now()))
                connection.commit()
            except BaseException:
                connection.rollback()
                raise
            return result

        if migrating:
            self.close()  # The journal is chosen when it connects.
        return self._with_retries(attempt, self.timeout)

    def _with_retries(self, attempt: Callable[[], T], timeout: float) -> T:
        began, collected = time.monotonic(), False
        while True:
            try:
                with self._file.lock:
                    return attempt()
            except FileReplaced:
                raise self.tables_changed("the file was deleted or replaced") from None
            except sqlite3.Error as error:
                if not _code(error):  # It is not the database's, so it is a bug.
                    raise
                if _code(error) not in _LOCKED:
                    self.close()
                    raise self._explain(error) from None
            waited = time.monotonic() - began
            if waited > _COLLECT_GARBAGE_AFTER and not collected:
                # A connection that a handler did not close keeps its lock until the collector finds it.
                gc.collect()
                collected = True
            elif waited > timeout:
                raise LockTimeout(
                    f"{self} stayed locked for {timeout:g} s (to enqueue inside a transaction of "
                    "your own, pass its connection with `using(connection=...)`)"
                )
            time.sleep(0.002)

    def _explain(self, error: sqlite3.Error) -> DatabaseError:
        if _names_missing_table(error):
            return self.tables_changed(error)
        return (DatabaseUnavailable if _code(error) in _MAY_PASS else DatabaseError)(
            f"cannot use {self}: {error}"
        )

    def _join(self, connection: object, work: Work[T], mode: Mode) -> T:
        given = callers.unwrap(connection)
        join = partial(self._join_sqlite3, work=work, mode=mode)
        if callers.is_a(given, callers.SQLALCHEMY) and given.dialect.name == "sqlite":
            given, is_async = given.connection.dbapi_connection, given.dialect.is_async
            if is_async:
                result: T = given.run_async(partial(callers.in_aiosqlite_thread, function=join))
                return result
        if not isinstance(given, sqlite3.Connection):
            raise callers.refusal(given, self)
        return join(given)

    def _join_sqlite3(self, connection: sqlite3.Connection, work: Work[T], mode: Mode) -> T:
        try:
            connection.total_changes  # noqa: B018
        except sqlite3.ProgrammingError:
            raise ConfigError(callers.CLOSED) from None
        with _plain_text(connection):
            tx = SQLiteTransaction(connection, self.settings.app, self._now(), is_callers=True)
            theirs = tx.run_as_written("PRAGMA database_list")[0][2]
            if not self._file.is_uri and os.path.realpath(theirs) != os.path.realpath(self._file.path):
                raise callers.other_database(theirs or "memory", self)
            with _all_or_nothing(connection, mode):
                self._open_tables_for_caller(tx, mode)
                return work(tx)

    def _open_tables_for_caller(self, tx: Transaction, mode: Mode) -> None:
        """On the caller's connection, because duly's own would wait for the caller's lock."""
        if mode is not Mode.READ:
            _take_write_lock(tx)
        found = self._refuse_newer(tx.find_tables())
        if found.version == VERSION:
            if not self._made_tables_for_caller:  # Otherwise a rollback may still take them away.
                self.shared.tables = self.shared.tables or found
        elif self.shared.tables is not None:
            raise self.tables_changed("this connection does not see them")
        elif not self.settings.migrate:
            self.require_current(found)
        else:
            self._made_tables_for_caller = True
            self._migrate(tx)

    def listen(self, heard: Listener, stop: Event) -> None:
        def version() -> object:
            connection = self._file.connection(create=False)
            return connection, connection.execute("PRAGMA data_version").fetchall()

        seen = None
        while not stop.wait(_POLL_SECONDS):
            with suppress(DatabaseError):  # The lease reports it.
                if (found := self._with_retries(version, _POLL_SECONDS)) != seen:
                    seen = found
                    heard(tuple(Topic))


def _take_write_lock(tx: Transaction) -> None:
    """Once a transaction has read, SQLite refuses to wait for this lock. So it is taken first."""
    try:
        tx.run_as_written("UPDATE duly_schema SET version = version WHERE FALSE")
    except sqlite3.OperationalError as error:
        if not _names_missing_table(error):
            raise
        tx.run_as_written("CREATE TABLE duly_write_lock (unused)")
        tx.run_as_written("DROP TABLE duly_write_lock")


@contextmanager
def _plain_text(connection: sqlite3.Connection) -> Iterator[None]:
    theirs, connection.text_factory = connection.text_factory, str
    try:
        yield
    finally:
        connection.text_factory = theirs


@contextmanager
def _all_or_nothing(connection: sqlite3.Connection, mode: Mode) -> Iterator[None]:
    """Inside the caller's transaction, which begins here if the caller's next write would begin it."""
    autocommit = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
    ours = not connection.in_transaction and (autocommit or mode is Mode.READ)
    if ours and mode is Mode.WITH_CALLERS_WRITES:
        raise ConfigError(NO_TRANSACTION)
    if not connection.in_transaction:
        connection.execute("BEGIN" if mode is Mode.READ else "BEGIN IMMEDIATE")
    connection.execute("SAVEPOINT duly")
    try:
        yield
        connection.execute("COMMIT" if ours else "RELEASE duly")
    except BaseException:
        if connection.in_transaction:
            for statement in ("ROLLBACK",) if ours else ("ROLLBACK TO duly", "RELEASE duly"):
                connection.execute(statement)
        raise
