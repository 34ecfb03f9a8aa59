"""What the transitions need of a database: transactions, and SQL with a few portable macros.

Parameters are `:name`. `{macro}` and `{macro: argument}` are looked up in the dialect's table.
`{rows: a int, b text}` is a table with those columns, made from the tuples in the parameter `rows`; a short
tuple ends in NULLs.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import compress, islice, zip_longest
from operator import itemgetter
from threading import Event
from typing import Any, ClassVar, Literal, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]
# "single": each statement is complete in itself, so a database may commit it without BEGIN.
# "guest": the write is only right as a part of the caller's transaction.
Mode = Literal["write", "read", "single", "guest"]
Execute = Callable[[str, dict[str, Any]], list[Row]]

NO_TRANSACTION = (
    "this connection commits each statement by itself, so tick.complete() would not be tied to the "
    "handler's writes; begin a transaction first"
)

MOST_COLUMNS = 16
_COLUMN_PARAMETERS = [f"column{index}" for index in range(MOST_COLUMNS)]
# Smaller batches are alike by chance, and each pattern of likeness is another statement to prepare.
_FEW_ROWS = 20

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def batches(items: Iterable[T], size: int = 2000) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def _lay_out_rows(parameters: dict[str, Any]) -> tuple[bool, ...]:
    """Send a column once if it is the same in every row, as most are. Gives which of them vary."""
    rows = parameters.pop("rows")
    columns = list(zip_longest(*rows))
    if 1 < len(rows) < _FEW_ROWS:
        varies = [True] * len(columns)
    else:
        varies = [column.count(column[0]) < len(rows) for column in columns]
    if len(rows) > 1:
        varies[0] = True  # Something has to tell the number of rows.
        parameters["rows"] = list(zip(*compress(columns, varies), strict=True))
    parameters.update(zip(_COLUMN_PARAMETERS, map(itemgetter(0), columns), strict=False))
    return tuple(varies)


class Tx:
    """An open transaction, for one app."""

    __slots__ = ("_execute", "_fixed", "_now", "database")

    def __init__(self, database: "Database", execute: Execute, now: float | None = None) -> None:
        self.database = database
        self._execute = execute
        virtual = database.clock and database.clock()
        self._now = now if virtual is None else virtual
        self._fixed = {"app": database.app, "virtual_now": virtual}

    def __call__(self, sql: str, **parameters: Any) -> list[Row]:
        """Run a statement. `:app` is always bound."""
        parameters |= self._fixed
        layout = _lay_out_rows(parameters) if "rows" in parameters else ()
        return self._execute(_translate(type(self.database), sql, layout), parameters)

    def bulk(self, sql: str, rows: Iterable[object], **parameters: Any) -> list[Row]:
        """Run a statement over `rows`, which it reads as `{rows: ...}` or `{ids}`."""
        found: list[Row] = []
        for batch in batches(rows):
            if "{rows:" in sql:
                found += self(sql, rows=batch, **parameters)
            else:
                found += self(sql, ids=to_json(batch), **parameters)
        return found

    @property
    def now(self) -> float:
        """The database's clock, read once."""
        if self._now is None:
            self._now = self("SELECT {now}")[0][0]
        return self._now

    def announce(self) -> None:
        """On commit, tell the app's processes that there may be something to do."""
        if self.database.macros["announce"] != "NULL":
            self("SELECT {announce}")

    def take_lock(self, name: str) -> None:
        """Wait for other transactions that took the same lock."""
        if not self.database.one_writer:
            self("SELECT {take_lock}", name=name)


class Database(ABC):
    macros: ClassVar[Mapping[str, str]]
    one_writer: ClassVar[bool]

    def __init__(self, url: str, app: str, lease: float, clock: Callable[[], float] | None) -> None:
        self.url = url
        self.app = app
        self.lease = lease
        self.clock = clock

    @staticmethod
    @abstractmethod
    def spell(sql: str) -> str:
        """The statement with the driver's own placeholders."""

    @abstractmethod
    def __str__(self) -> str:
        """Where it is, with no password."""

    @abstractmethod
    def transact(self, work: Callable[[Tx], T], mode: Mode = "write", timeout: float = 30) -> T:
        """Run `work` in a transaction on a migrated database; again, if it merely lost a race."""

    @abstractmethod
    def join(self, connection: object, work: Callable[[Tx], T], mode: Mode = "write") -> T:
        """Run `work` inside the transaction of the caller's own connection."""

    def for_worker(self) -> "Database":
        """A handle that the program's own calls cannot leave without a connection."""
        return self

    @abstractmethod
    def exists(self) -> bool:
        """Whether duly's tables are there. Creates nothing."""

    @abstractmethod
    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Until `stop`, call `changed` within a second of another process's announcement."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. The next use opens new ones."""


def _table_of_rows(macros: Mapping[str, str], columns: str, layout: tuple[bool, ...]) -> str:
    picks = []
    for index, (name, kind) in enumerate(map(str.split, columns.split(","))):
        value = f":{_COLUMN_PARAMETERS[index]}" if index < len(layout) else "NULL"
        if index < len(layout) and layout[index]:
            value = macros["cell"].format(sum(layout[:index]))
        picks.append(f"{macros['typed'].format(value, kind)} AS {name}")
    return f"(SELECT {', '.join(picks)} {macros['from_rows'] if any(layout) else ''})"


@lru_cache(maxsize=1024)
def _translate(dialect: type[Database], sql: str, layout: tuple[bool, ...]) -> str:
    def expand(match: re.Match[str]) -> str:
        name, argument = match.groups()
        if name == "rows":
            return _table_of_rows(dialect.macros, argument, layout)
        return dialect.macros[name] if argument is None else dialect.macros[name].format(argument)

    return dialect.spell(re.sub(r"\{(\w+)(?::([^}]+))?\}", expand, sql))
