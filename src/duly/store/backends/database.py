"""`Database`: opens transactions, on its own connections or on a caller's, once the tables are right."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from threading import Event
from typing import Any, ClassVar, Self, TypeVar

from duly.errors import DatabaseError
from duly.store.backends.migrations import VERSION
from duly.store.backends.transaction import Stamp, Topic, Transaction

T = TypeVar("T")
Work = Callable[[Transaction], T]
InThread = Callable[[Callable[[], Any]], Awaitable[Any]]
Listener = Callable[[Collection[Topic]], None]

TIMEOUT = 30.0
MIGRATE_COMMAND = "`duly migrate APP`"
NO_TRANSACTION = (
    "this connection commits each statement by itself, so tick.complete() would not be tied to the "
    "handler's writes; begin a transaction first"
)


class Mode(Enum):
    READ = auto()
    WRITE = auto()
    ONE_WRITE = auto()  # The work has one statement that writes, so it may do without BEGIN and COMMIT.
    WITH_CALLERS_WRITES = auto()  # One write that is only right as a part of the caller's transaction.


@dataclass(frozen=True)
class Settings:
    app: str
    lease: float = 30.0
    schema: str | None = None
    migrate: bool = True
    shares_schema: bool = False  # see `Host`
    clock: Callable[[], float] | None = None  # stands in for the database's own
    scratch: bool = False  # nothing in it has to survive a crash


@dataclass
class Shared:
    """What all the handles on one database have in common."""

    tables: Stamp | None = None  # once they are known to be there, and up to date
    listeners: list[Listener] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # for the log, when the app starts


class Database(ABC):
    has_one_writer: ClassVar[bool]

    def __init__(self, url: str, settings: Settings) -> None:
        self.url = url
        self.settings = settings
        self.shared = Shared()
        self.timeout = TIMEOUT

    @abstractmethod
    def __str__(self) -> str:
        """Where it is, with no password."""

    @abstractmethod
    def separate(self, timeout: float) -> Self:
        """A handle with that timeout, which other handles cannot leave without a connection."""

    @abstractmethod
    def _transact(self, work: Work[T], mode: Mode, *, migrating: bool = False) -> T:
        """Run `work` in a transaction; again, if it merely lost a race."""

    @abstractmethod
    def _join(self, connection: object, work: Work[T], mode: Mode) -> T: ...

    @abstractmethod
    def listen(self, heard: Listener, stop: Event) -> None:
        """Until `stop`, call `heard` within a second of another process's commit."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. The next use opens new ones."""

    def transact(self, work: Work[T], mode: Mode = Mode.WRITE) -> T:
        self.open_tables()
        return self._tell_listeners(*self._transact(with_topics(work), mode))

    async def atransact(self, work: Work[T], mode: Mode, in_thread: InThread = asyncio.to_thread) -> T:
        result: T = await in_thread(partial(self.transact, work, mode))
        return result

    def join(self, connection: object, work: Work[T], mode: Mode = Mode.WRITE) -> T:
        """Run `work` inside the transaction of the caller's own connection."""
        return self._tell_listeners(*self._join(connection, with_topics(work), mode))

    def _tell_listeners(self, result: T, topics: Collection[Topic]) -> T:
        if topics:
            for listener in tuple(self.shared.listeners):
                listener(topics)
        return result

    def _now(self) -> float | None:
        return self.settings.clock() if self.settings.clock else None

    def find_tables(self) -> Stamp:
        """Changes nothing."""
        return self._refuse_newer(self._transact(lambda tx: tx.find_tables(), Mode.READ))

    def has_tables(self) -> bool:
        """Creates nothing. With `migrate=False`, missing tables are an error."""
        if self.shared.tables is not None:
            return True
        found = self.find_tables()
        if not self.settings.migrate:
            self.require_current(found)
        return found.version > 0

    def open_tables(self) -> None:
        if self.shared.tables is None:
            found = self.find_tables()
            if found.version < VERSION and self.settings.migrate:
                self.migrate()
                found = self.find_tables()
            self.shared.tables = self.require_current(found)

    def require_current(self, found: Stamp) -> Stamp:
        if found.version == 0:
            raise DatabaseError(f"{self} does not have duly's tables; run {MIGRATE_COMMAND}")
        if found.version < VERSION:
            raise DatabaseError(
                f"{self} has schema version {found.version}, and this duly needs {VERSION}; "
                f"run {MIGRATE_COMMAND}"
            )
        return found

    def _refuse_newer(self, found: Stamp) -> Stamp:
        if found.version > VERSION:
            raise DatabaseError(
                f"{self} has schema version {found.version}, newer than this duly knows ({VERSION}); "
                "upgrade duly"
            )
        return found

    def migration(self) -> list[str]:
        """The statements that `migrate` would run now."""
        found = self.find_tables()
        return self._transact(lambda tx: tx.migration(found), Mode.READ) if found.version < VERSION else []

    def migrate(self) -> list[str]:
        """Bring the tables up to date in one transaction. Gives the statements that it ran."""
        return self._transact(self._migrate, Mode.WRITE, migrating=True)

    def _migrate(self, tx: Transaction) -> list[str]:
        tx.lock_name("duly migrations")
        found = self._refuse_newer(tx.find_tables())
        statements = tx.migration(found) if found.version < VERSION else []
        for statement in statements:
            tx.run_as_written(statement)
        return statements

    def check_tables(self, tx: Transaction) -> None:
        """Raise if the tables are no longer those that were opened."""
        found = [Stamp(*row) for row in tx.run("SELECT version, identity FROM duly_schema")]
        known = self.shared.tables
        if known and [stamp[:2] for stamp in map(self._refuse_newer, found)] != [known[:2]]:
            raise self.tables_changed("they were replaced")

    def tables_changed(self, cause: object) -> DatabaseError:
        return DatabaseError(
            f"duly's tables in {self} have vanished or changed ({cause}). Restore them, or restart this "
            "process to begin with empty ones; in a test, call app.disconnect() after dropping them"
        )


def with_topics(work: Work[T]) -> Work[tuple[T, Collection[Topic]]]:
    return lambda tx: (work(tx), tx.topics)
