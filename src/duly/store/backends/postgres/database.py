"""Transactions on PostgreSQL: on duly's own connections, or on a caller's."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Self, TypeVar
from weakref import WeakSet

import psycopg
from psycopg.pq import TransactionStatus

from duly.errors import ConfigError
from duly.store.backends import awaiting, callers
from duly.store.backends.database import (
    NO_TRANSACTION,
    Database,
    InThread,
    Listener,
    Mode,
    Settings,
    Work,
    with_topics,
)
from duly.store.backends.postgres.callers import Caller, adapt
from duly.store.backends.postgres.connection import Connection, NoAnswer, Pool, read_parameters
from duly.store.backends.postgres.errors import explain
from duly.store.backends.postgres.transaction import CHANNEL, Execute, PostgresTransaction, quoted
from duly.store.backends.transaction import Topic, Transaction

T = TypeVar("T")

_POLL_SECONDS = 0.5
_LOST_A_RACE = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)


@dataclass
class _Silence:
    """When one connection stops answering, those that were opened before then have probably stopped too."""

    noticed_at: float = 0.0


class Postgres(Database):
    has_one_writer = False

    def __init__(self, url: str, settings: Settings, current_url: Callable[[], str] | None) -> None:
        super().__init__(url, settings)
        given = read_parameters(url)
        server = f"{given.get('host', 'localhost')}:{given.get('port', '')}".removesuffix(":")
        self._where = f"PostgreSQL database {given.get('dbname', '(default)')} at {server}"
        self._current_url = current_url or (lambda: url)
        self._silence = _Silence()
        self._pool = Pool(self._connect)
        self._checked: WeakSet[object] = WeakSet()

    def __str__(self) -> str:
        return self._where

    def separate(self, timeout: float) -> Self:
        handle = copy(self)
        handle.timeout, handle._pool = timeout, Pool(handle._connect)
        return handle

    def close(self) -> None:
        self._pool.close()

    def _connect(self) -> Connection:
        connection = Connection.open(self._current_url(), timeout=self.timeout, lease=self.settings.lease)
        opened_at, silence = time.monotonic(), self._silence
        connection.has_gone_silent = lambda: opened_at < silence.noticed_at
        return connection

    def _transaction(self, execute: Execute, now: float | None, *, is_callers: bool = False) -> Transaction:
        schema = self.shared.tables.schema if self.shared.tables else None
        return PostgresTransaction(execute, self.settings, schema, self._now() or now, is_callers=is_callers)

    def _transact(self, work: Work[T], mode: Mode, *, migrating: bool = False) -> T:
        try:
            while True:
                connection = self._pool.borrow(self.timeout)
                try:
                    with suppress(*_LOST_A_RACE):
                        return self._transact_on(connection, work, mode, migrating)
                finally:
                    self._pool.give_back(connection)
        except psycopg.Error as error:
            raise explain(error, self) from None

    async def atransact(self, work: Work[T], mode: Mode, in_thread: InThread = asyncio.to_thread) -> T:
        """Handing one quick statement to a thread and back would take half as long again as the statement.

        A longer transaction still gets a thread: a handler that blocked the loop would prolong its locks.
        """
        # Windows' loop cannot watch a socket.
        is_real_loop = self.settings.clock is None and os.name == "posix"
        connection = (
            mode is Mode.ONE_WRITE and is_real_loop and self.shared.tables and self._pool.borrow_idle()
        )
        if connection:
            try:
                if not connection.through_pooler:
                    connection.waits_on_loop = True
                    transact = partial(
                        self._transact_on, connection, with_topics(work), mode, migrating=False
                    )
                    return self._tell_listeners(*await awaiting.call(transact))
            except psycopg.Error as error:
                raise explain(error, self) from None
            finally:
                connection.waits_on_loop = False
                self._pool.give_back(connection)
        return await super().atransact(work, mode, in_thread)

    def _transact_on(self, connection: Connection, work: Work[T], mode: Mode, migrating: bool) -> T:
        try:
            if mode is Mode.ONE_WRITE and not connection.through_pooler:
                return work(self._transaction(connection.run, None))
            now = connection.begin("REPEATABLE READ" if mode is Mode.READ else "READ COMMITTED")
            if migrating:
                _allow_any_time(connection)
            result = work(self._transaction(connection.run, now))
            connection.commit()
        except BaseException as error:
            if isinstance(error, NoAnswer) and not connection.has_gone_silent():
                self._silence.noticed_at = time.monotonic()
            _roll_back_or_close(connection, error)
            raise
        finally:
            if migrating:
                connection.close()
        return result

    def _join(self, connection: object, work: Work[T], mode: Mode) -> T:
        connection = callers.unwrap(connection)
        if (caller := adapt(connection)) is None:
            raise callers.refusal(connection, self)
        self.open_tables()
        tx = self._transaction(caller.execute, None, is_callers=True)
        outside = caller.commits_each_statement()
        if outside and mode is Mode.WITH_CALLERS_WRITES:
            raise ConfigError(NO_TRANSACTION)
        self._require_same_database(caller, tx)
        if mode in (Mode.WRITE, Mode.WITH_CALLERS_WRITES):
            work = partial(_reading_only_what_it_needs, work)
        if mode is not Mode.WRITE:
            return work(tx)
        return _in_own_transaction(work, tx) if outside else _in_savepoint(work, tx)

    def _require_same_database(self, caller: Caller, tx: Transaction) -> None:
        tables = self.shared.tables
        if caller.identity in self._checked or tables is None:
            return
        # The first look cannot fail, because an error would end the caller's transaction.
        [(has_table,)] = tx.run(
            "SELECT to_regclass(:table) IS NOT NULL FROM pg_namespace LIMIT 1",
            table=f"{quoted(tables.schema or '')}.duly_schema",
        )
        # It sees no row if its snapshot is older than the tables.
        if not has_table or tx.run("SELECT 1 FROM duly_schema WHERE identity <> :ours", ours=tables.identity):
            raise ConfigError(f"the connection is not to the app's own {self}")
        self._checked.add(caller.identity)

    def listen(self, heard: Listener, stop: Event) -> None:
        through_pooler = False
        while not stop.is_set():
            if not through_pooler:
                with suppress(psycopg.Error), self._connect() as connection:  # The lease reports outages.
                    through_pooler = connection.through_pooler
                    if not through_pooler:
                        self._listen_on(connection, heard, stop)
            if not stop.wait(_POLL_SECONDS):
                heard(tuple(Topic))

    def _listen_on(self, connection: Connection, heard: Listener, stop: Event) -> None:
        connection.execute(f"LISTEN {CHANNEL}")
        connection.seconds_to_answer = None
        heard(tuple(Topic))  # Whatever was committed before now was not heard.
        payloads = {f"{topic} {self.settings.app}": topic for topic in Topic}
        while not stop.is_set() and not connection.has_gone_silent():
            for notice in connection.notifies(timeout=0.25):
                if notice.payload in payloads:
                    heard((payloads[notice.payload],))


def _in_own_transaction(work: Work[T], tx: Transaction) -> T:
    """Even if it is cancelled during BEGIN or COMMIT, the connection is not left in a transaction."""
    try:
        tx.run_as_written("BEGIN ISOLATION LEVEL READ COMMITTED")
        result = work(tx)
        tx.run_as_written("COMMIT")
    except BaseException:
        with suppress(Exception):  # The connection may be what failed.
            tx.run_as_written("ROLLBACK")
        raise
    return result


def _in_savepoint(work: Work[T], tx: Transaction) -> T:
    tx.run_as_written("SAVEPOINT duly")
    try:
        result = work(tx)
    except BaseException:
        with suppress(Exception):
            tx.run_as_written("ROLLBACK TO duly")
            tx.run_as_written("RELEASE duly")
        raise
    tx.run_as_written("RELEASE duly")
    return result


def _reading_only_what_it_needs(work: Work[T], tx: Transaction) -> T:
    """SERIALIZABLE transactions that read a whole small table would all conflict with each other."""
    is_changed = tx.run_as_written(
        """SELECT set_config('enable_seqscan', 'off', true)
           WHERE current_setting('transaction_isolation') = 'serializable'
           AND current_setting('enable_seqscan') = 'on'"""
    )
    result = work(tx)
    if is_changed:
        tx.run_as_written("SET LOCAL enable_seqscan = on")
    return result


def _allow_any_time(connection: Connection) -> None:
    """For a migration, which may copy millions of rows, or wait for another process to do so."""
    connection.seconds_to_answer = None
    for name in ("statement_timeout", "lock_timeout"):
        connection.run(f"SET LOCAL {name} = 0", [])
    for name in ("enable_seqscan", "enable_sort", "enable_hashjoin"):
        connection.run(f"SET LOCAL {name} = on", [])


def _roll_back_or_close(connection: Connection, error: BaseException) -> None:
    if (
        not isinstance(error, psycopg.Error)
        and connection.info.transaction_status != TransactionStatus.ACTIVE
    ):
        with suppress(psycopg.Error):
            connection.rollback()
            return
    connection.close()
