"""`Transaction`: all that the store needs of a database.

Statements are plain SQL that both databases understand. A parameter is `:name`; a list of ids is `IN :ids`.
`:app` and `:now` are always there. Tables are named without their schema.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, StrEnum, auto
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec

from duly.values import Value

T = TypeVar("T")
Row = tuple[Any, ...]

_TOKEN = re.compile(r"'[^']*'|--.*|::\w+|(?P<in>\bIN )?:(?P<parameter>\w+)|\b(?P<table>duly_\w+)")


class Topic(StrEnum):
    """What a commit has changed that a worker may be waiting for."""

    QUEUE = auto()
    SCHEDULES = auto()
    GATES = auto()
    CANCELS = auto()
    VERSIONS = auto()


class Lock(Enum):
    WAIT = auto()
    SKIP = auto()  # Leave out the rows that another transaction has locked.
    SKIP_TO_DELETE = auto()  # Also leave out those that another transaction keeps.
    SHARE = auto()  # Keep the rows from being changed, together with any other transaction.
    KEEP = auto()  # Only keep the rows from being deleted.


class Stamp(NamedTuple):
    """Which tables there are. With `version` 0 there are none, and `schema` is where they would go."""

    version: int
    identity: str | None = None
    schema: str | None = None


class LaneHead(Value, frozen=True):
    """A lane of the queue, and the run that is first in it."""

    job: str
    queue: str
    priority: int
    suspect_group: int
    due: float
    run_id: int
    second_due: float | None


class Take(Value, frozen=True):
    """Up to `count` due runs from a lane. Those before `(due, run_id)` are known to be gone."""

    job: str
    queue: str
    priority: int
    suspect_group: int
    due: float
    run_id: int
    count: int


class Transaction(ABC):
    """An open transaction, for one app."""

    def __init__(self, app: str, now: float | None, *, is_callers: bool) -> None:
        self.app = app
        self.is_callers = is_callers  # whether it is the user's own, and so may stay open for long
        self.topics: set[Topic] = set()
        self._now = now

    @property
    @abstractmethod
    def now(self) -> float:
        """The database's clock, read once."""

    @abstractmethod
    def run(self, sql: str, /, **parameters: Any) -> list[Row]: ...

    @abstractmethod
    def lock(self, select: str, how: Lock, /, **parameters: Any) -> list[Row]:
        """Run a SELECT, and keep others from changing the rows that it gives."""

    @abstractmethod
    def lock_name(self, name: str) -> None:
        """Wait until no other transaction has this name, and keep it until the commit."""

    @abstractmethod
    def lock_names_briefly(self, names: Iterable[str]) -> bool:
        """Like `lock_name`, but false after a short wait, because the holder may be frozen."""

    def notify(self, topic: Topic) -> None:
        """On commit, tell the app's processes."""
        self.topics.add(topic)

    # These run a statement once for each of `rows`: values whose fields are further parameters.

    @abstractmethod
    def select_each(self, select: str, rows: Sequence[Value], /, **parameters: Any) -> list[Row]:
        """`select` must have a LIMIT."""

    @abstractmethod
    def lock_each(self, select: str, rows: Sequence[Value], how: Lock, /, **parameters: Any) -> list[Row]: ...

    @abstractmethod
    def update_each(self, update: str, rows: Sequence[Value], /, **parameters: Any) -> None:
        """`update` must end with `WHERE id = :id`."""

    @abstractmethod
    def delete_each(self, delete: str, rows: Sequence[Value], /, **parameters: Any) -> None:
        """`delete` must name one row."""

    @abstractmethod
    def insert_each(self, insert: str, rows: Sequence[Value], /, **parameters: Any) -> int:
        """`insert` must have `VALUES (...)`. Gives the number of rows inserted."""

    # The queue's three operations. PostgreSQL does each in one statement, which SQLite has no syntax for.

    @abstractmethod
    def insert_runs(self, insert: str, rows: Sequence[Value], /, **parameters: Any) -> list[int]:
        """`insert_each` for `duly_runs`. Those that are `queued` go into the queue too. Gives the ids."""

    @abstractmethod
    def lane_heads(self) -> list[LaneHead]:
        """Every lane that has a run. The cost does not depend on how many runs each has."""

    @abstractmethod
    def claim(self, takes: Sequence[Take], columns: str, process: str, token: int) -> list[Row]:
        """Move runs that are not locked from the queue to the claims. Gives those `columns` of them."""

    # For migrations.

    @abstractmethod
    def find_tables(self) -> Stamp: ...

    @abstractmethod
    def migration(self, found: Stamp) -> list[str]:
        """The statements that bring those tables up to date."""

    @abstractmethod
    def run_as_written(self, sql: str) -> list[Row]: ...


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def rewrite(sql: str, parameter: Callable[[str, bool], str], table_prefix: str = "") -> str:
    """Replace each `:name` with `parameter(name, is_list)`, which for a list also replaces the `IN`."""

    def replace(token: re.Match[str]) -> str:
        if token["parameter"]:
            return parameter(token["parameter"], bool(token["in"]))
        return table_prefix + token["table"] if token["table"] else token[0]

    return _TOKEN.sub(replace, sql)


def batches(items: Iterable[T], size: int = 2000) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
