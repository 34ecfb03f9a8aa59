"""Which database an app uses, and how calls from the program reach it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, TypeVar
from weakref import finalize, ref

from duly.errors import ConfigError
from duly.host import Host
from duly.store.backends import callers
from duly.store.backends.database import Database, Mode, Settings, Work
from duly.store.backends.urls import Address, open_database, read_url
from duly.store.group_commit import GroupCommit
from duly.store.lifecycle.writer import Payload, Request

T = TypeVar("T")
# Whether an override is meant for this app. None: that is not known yet.
IsMeant = Callable[[Any], bool | None]

VARIABLE = "DULY_DATABASE_URL"
DEFAULT = "sqlite:///duly.db"
_PASSWORD = re.compile(r"(?<=[?&])password=[^&]*|(?<=:)[^:@/]*(?=@)")


@dataclass(frozen=True)
class _ClockForChild:
    """A simulation's time stands still while a child process works, so the child is sent just that time."""

    now: Callable[[], float]

    def __call__(self) -> float:
        return self.now()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (float, self.now())


def _clock_for_child(database: Database | None) -> Callable[[], float] | None:
    return _ClockForChild(database.settings.clock) if database and database.settings.clock else None


@dataclass(frozen=True)
class _Standalone:
    """Set while duly is the program, rather than a part of one."""

    default: Address | None
    override: Address | None = None
    is_meant: IsMeant | None = None
    is_scratch: bool = False  # The override is a simulation's, and not the host's own.
    clock: Callable[[], float] | None = None  # for the override


_standalone: _Standalone | None = None


@contextmanager
def standalone(database: str | None, is_meant: IsMeant | None) -> Iterator[None]:
    global _standalone
    outer = _standalone
    _standalone = outer or _Standalone(read_url(DEFAULT, "the default"))
    try:
        if database is not None:
            _standalone = replace(_standalone, override=read_url(database, "--database"), is_meant=is_meant)
        yield
    finally:
        _standalone = outer


@dataclass(frozen=True)
class _HasName:
    name: str

    def __call__(self, app: Any) -> bool:
        return bool(app.name == self.name)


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
    def __init__(self, settings: Settings, given: Address | None, host: Host, app: object = None) -> None:
        self.settings = settings
        self.host = host
        self._app = ref(app) if app is not None else lambda: None
        self._given = given
        self._pinned: Database | None = None
        self._pinned_is_scratch = False
        self._current: tuple[object, Database] | None = None
        self._lock = Lock()
        self._group_commit = GroupCommit()
        self.jobs_in_callers_transactions: set[str] = set()  # for a hint, if their runs are not seen

    def __reduce__(self) -> tuple[Any, ...]:
        database = self.database
        return Client, (
            replace(database.settings, clock=_clock_for_child(database)),
            Address(database.url),
            self.host,
        )

    def _override(self) -> Address | None:
        setting = _standalone
        if setting is None or setting.override is None:
            return None
        app = self._app()
        is_meant = True if setting.is_meant is None or app is None else setting.is_meant(app)
        if is_meant is None:
            is_meant = self._given is None and self.host.database() is None
        return setting.override if is_meant else None

    def _chosen(self) -> Address | tuple[str, bool] | None:
        """An address, or else a URL that has not been read yet, with whether it is the host's."""
        if address := self._override() or self._given:
            return address
        if (url := self.host.database()) is not None:
            return url, True
        return (os.environ[VARIABLE], False) if VARIABLE in os.environ else None

    @property
    def lease(self) -> float:
        return (self._pinned or self).settings.lease

    def is_named(self) -> bool:
        return self._pinned is not None or self._chosen() is not None

    @property
    def database(self) -> Database:
        if self._pinned:
            return self._pinned
        chosen = self._chosen() or (_standalone and _standalone.default)
        if not chosen:
            raise ConfigError(
                f"app `{self.settings.app}` has jobs but no database. For one machine, pass "
                f'database="{DEFAULT}". For several, pass database="postgresql://..." or set {VARIABLE}: '
                "replicas with a file each would all fire"
            )
        current = self._current
        if current is None or current[0] != chosen:
            with self._lock:
                current = self._current = chosen, self._open(chosen)
        return current[1]

    def _open(self, chosen: Address | tuple[str, bool]) -> Database:
        is_hosts = not isinstance(chosen, Address) and chosen[1]
        if isinstance(chosen, Address):
            address = chosen
        else:
            address = read_url(
                chosen[0], "the host's database" if is_hosts else VARIABLE, in_memory_is_fine=is_hosts
            )
        if self._current:
            present, schema = self._current[1], self.settings.schema or address.schema
            urls = (_PASSWORD.sub("", url) if is_hosts else url for url in (present.url, address.url))
            if len(set(urls)) == 1 and present.settings.schema == schema:
                present.url = address.url
                return present
            present.close()
        is_override = _standalone is not None and address is _standalone.override
        settings = (
            replace(self.settings, clock=_standalone.clock) if _standalone and is_override else self.settings
        )
        database = open_database(address, settings, _HostsUrl(self.host, address.url) if is_hosts else None)
        finalize(self, database.close).atexit = False
        return database

    def disconnect(self, *, forget_tables: bool) -> None:
        if current := self._current:
            current[1].close()
            if forget_tables:
                current[1].shared.tables = None

    @contextmanager
    def pinned(self, database: Database) -> Iterator[None]:
        outer = self._pinned, self._pinned_is_scratch
        self._pinned, self._pinned_is_scratch = database, not self._is_hosts(database.url)
        try:
            with self.host.simulation() if self._pinned_is_scratch else nullcontext():
                yield
        finally:
            self._pinned, self._pinned_is_scratch = outer
            database.close()

    def _is_hosts(self, url: str) -> bool:
        try:
            return read_url(self.host.database(), "the host's database", in_memory_is_fine=True).url == url
        except ConfigError:  # It has none that duly can use.
            return False

    def host_for_child(self) -> Host:
        pinned = self._pinned and Address(self._pinned.url, self._pinned.settings.schema)
        default, override = _standalone.default if _standalone else None, pinned or self._override()
        return _ChildHost(
            self.host,
            _Standalone(
                default,
                override,
                _HasName(self.settings.app),
                self._is_scratch(),
                _clock_for_child(self._pinned),
            ),
        )

    def _is_scratch(self) -> bool:
        if self._pinned:
            return self._pinned_is_scratch
        return _standalone is not None and _standalone.is_scratch and self._override() is not None

    def _connection_to_join(self, given: object | None) -> object | None:
        if not self._is_scratch():
            return self.host.connection(given)
        # The host's own connections are to another database.
        return given if given is not None and self.host.connection(given) is given else None

    def _join(self, connection: object, work: Work[T], mode: Mode) -> T:
        database = self.database
        if database.has_one_writer and self.host.is_testing():
            # They are made in the test's transaction, and go with its rollback.
            database.shared.tables = None
        return database.join(connection, work, mode)

    def write(self, work: Work[T], connection: object | None = None, mode: Mode = Mode.WRITE) -> T:
        joined = self._connection_to_join(connection)
        return self.database.transact(work, mode) if joined is None else self._join(joined, work, mode)

    async def awrite(self, work: Work[T], connection: object | None = None, mode: Mode = Mode.WRITE) -> T:
        """A caller's connection is only used in the caller's own task, or in its host's thread for it."""
        if not callers.is_known(connection):
            return await self.host.to_thread(partial(self.write, work, connection, mode))
        database = self.database
        if database.shared.tables is None and not database.has_one_writer:
            await self.host.to_thread(database.open_tables)
        return await callers.call_with(connection, database, partial(self.write, work, mode=mode))

    @property
    def can_share_commits(self) -> bool:
        """A host may want any call to join a transaction of its own."""
        return type(self.host) is Host

    async def aenqueue_one(self, request: Request, payload: Payload) -> int:
        return await self._group_commit.enqueue(self.database, request, payload)

    def read(self, work: Work[T], otherwise: T) -> T:
        """Never creates a database: where there is none, the answer is `otherwise`."""
        if (joined := self._connection_to_join(None)) is not None:
            return self._join(joined, work, Mode.READ)
        return self.database.transact(work, Mode.READ) if self.database.has_tables() else otherwise

    def _require_transaction(self, connection: object | None) -> None:
        if connection is None and not self.host.in_transaction():
            raise ConfigError(
                "tick.complete() needs the connection whose transaction holds the handler's writes; "
                "under Django, call it inside transaction.atomic()"
            )

    def complete(self, work: Work[None], connection: object | None) -> None:
        """Make a write that only counts if the caller's transaction commits."""
        self._require_transaction(connection)
        if self._is_scratch() and self._connection_to_join(connection) is None:
            self.host.on_commit(partial(self.write, work, None, Mode.ONE_WRITE))
        else:
            self.write(work, connection, Mode.WITH_CALLERS_WRITES)

    async def acomplete(self, work: Work[None], connection: object | None) -> None:
        self._require_transaction(connection)
        await self.awrite(work, connection, Mode.WITH_CALLERS_WRITES)


@dataclass(frozen=True)
class _HostsUrl:
    """The host's URL with its present password, for as long as it names the same database."""

    host: Host
    first: str

    def __call__(self) -> str:
        url = read_url(self.host.database(), "the host's database").url
        return url if _PASSWORD.sub("", url) == _PASSWORD.sub("", self.first) else self.first
