"""Which database an app uses, and how calls from the program reach it."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, TypeVar
from weakref import finalize

from duly.errors import ConfigError
from duly.host import Host
from duly.store.database import Database, Mode, Tx
from duly.store.url import normalise, open_database

T = TypeVar("T")

VARIABLE = "DULY_DATABASE_URL"
DEFAULT = "sqlite:///duly.db"


@dataclass(frozen=True)
class _Standalone:
    """Set while duly is the program, rather than a part of one."""

    named: str | None
    fallback: str
    scratch: bool = False  # `named` is a simulation's, and not the host's own


_standalone: _Standalone | None = None


@contextmanager
def standalone(database: str | None) -> Iterator[None]:
    global _standalone
    outer = _standalone
    setting = outer or _Standalone(None, normalise(DEFAULT, "the default"))
    _standalone = setting if database is None else replace(setting, named=normalise(database, "--database"))
    try:
        yield
    finally:
        _standalone = outer


class _ChildHost(Host):
    """Makes a child process find the database that its parent did."""

    def __init__(self, host: Host, setting: _Standalone | None) -> None:
        self._host = host
        self._setting = setting

    def prepare_process(self) -> None:
        global _standalone
        _standalone = self._setting
        self._host.prepare_process()

    def attempt(self) -> AbstractContextManager[object]:
        return self._host.attempt()


class Client:
    def __init__(self, app: str, url: str | None, lease: float, host: Host) -> None:
        self.app = app
        self.lease = lease
        self.host = host
        self.changed: Callable[[], None] = lambda: None
        self._given = None if url is None else normalise(url, "`database`")
        self._pinned: Database | None = None
        self._scratch = False
        self._current: tuple[str, Database] | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.app, self.database.url, self.lease, self.host)

    def named(self) -> str | None:
        """The URL that somebody chose, as they wrote it."""
        if self._pinned:
            return self._pinned.url
        return (
            (_standalone and _standalone.named)
            or self._given
            or self.host.database()
            or os.environ.get(VARIABLE)
        )

    @property
    def database(self) -> Database:
        if self._pinned:
            return self._pinned
        url = self.named()
        if url is None:
            if _standalone is None:
                raise ConfigError(
                    f"app `{self.app}` has jobs but no database. For one machine, pass "
                    f'database="{DEFAULT}". For several, pass database="postgresql://..." or set {VARIABLE}: '
                    "replicas with a file each would all fire"
                )
            url = _standalone.fallback
        current = self._current
        if current is None or current[0] != url:
            with self._lock:
                if self._current is None or self._current[0] != url:
                    self.close()
                    self._current = url, open_database(normalise(url, VARIABLE), self.app, lease=self.lease)
                    finalize(self, self._current[1].close).atexit = False
                current = self._current
        return current[1]

    def close(self) -> None:
        """Close idle connections. The next use opens new ones."""
        if current := self._current:
            current[1].close()

    @contextmanager
    def pinned(self, database: Database) -> Iterator[None]:
        outer = self._pinned, self._scratch
        self._pinned, self._scratch = database, not self._is_hosts(database.url)
        try:
            with self.host.simulation() if self._scratch else nullcontext():
                yield
        finally:
            self._pinned, self._scratch = outer
            database.close()

    def _is_hosts(self, url: str) -> bool:
        try:
            return normalise(self.host.database(), "the host's database") == url
        except ConfigError:  # It has none that duly can use.
            return False

    def host_for_child(self) -> Host:
        pinned = self._pinned and _Standalone(self._pinned.url, self._pinned.url, self._scratch)
        return _ChildHost(self.host, pinned or _standalone)

    def _on_scratch(self) -> bool:
        return self._scratch or (_standalone is not None and _standalone.scratch)

    def _joined(self, given: object | None) -> object | None:
        if not self._on_scratch():
            return self.host.connection(given)
        # The host's own connections are to another database.
        return given if given is not None and self.host.connection(given) is given else None

    def write(self, work: Callable[[Tx], T], connection: object | None = None, mode: Mode = "write") -> T:
        joined = self._joined(connection)
        result = (
            self.database.transact(work, mode) if joined is None else self.database.join(joined, work, mode)
        )
        self.changed()
        return result

    async def awrite(
        self, work: Callable[[Tx], T], connection: object | None = None, mode: Mode = "write"
    ) -> T:
        sqlite3, psycopg = sys.modules.get("sqlite3"), sys.modules.get("psycopg")
        if sqlite3 and isinstance(connection, sqlite3.Connection):
            return self.write(work, connection, mode)  # It belongs to the caller's thread.
        if psycopg and isinstance(connection, psycopg.AsyncConnection):
            from duly.store.postgres import AsyncBridge

            connection = AsyncBridge(connection, asyncio.get_running_loop())
        return await self.host.to_thread(partial(self.write, work, connection, mode))

    def read(self, work: Callable[[Tx], T], otherwise: T) -> T:
        """Never creates a database: where there is none, the answer is `otherwise`."""
        if (joined := self._joined(None)) is not None:
            return self.database.join(joined, work, "read")
        return self.database.transact(work, "read") if self.database.exists() else otherwise

    def require_connection(self, given: object | None) -> None:
        if given is None and not self.host.in_transaction():
            raise ConfigError(
                "tick.complete() needs the connection whose transaction holds the handler's writes; "
                "under Django, call it inside transaction.atomic()"
            )

    def complete(self, work: Callable[[Tx], None], connection: object | None) -> None:
        """Make a write that only counts if the caller's transaction commits."""
        self.require_connection(connection)
        if self._on_scratch() and self._joined(connection) is None:
            self.host.on_commit(partial(self.write, work, None, "single"))
        else:
            self.write(work, connection, "guest")
