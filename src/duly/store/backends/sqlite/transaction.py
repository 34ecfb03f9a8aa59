"""The operations of `Transaction` on SQLite. It has one writer at a time, so it needs no row locks."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from msgspec.structs import astuple

from duly.store.backends import migrations
from duly.store.backends.transaction import (
    LaneHead,
    Lock,
    Row,
    Stamp,
    Take,
    Topic,
    Transaction,
    rewrite,
    to_json,
)
from duly.values import Value, fields_of

_MIGRATION_WORDS = {
    "id": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "key": "INTEGER",
    "name": "TEXT",
    "without_rowid": "WITHOUT ROWID",
    "join_text": "group_concat",
    "find_text": "instr",
}


@lru_cache(maxsize=1024)
def _translate(sql: str) -> tuple[str, tuple[str, ...], frozenset[str]]:
    """The statement with `?` for each parameter, their names in order, and which of them are lists."""
    names, lists = [], []

    def parameter(name: str, is_list: bool) -> str:
        names.append(name)
        lists.extend([name] * is_list)
        return "IN (SELECT value FROM json_each(?))" if is_list else "?"

    return rewrite(sql, parameter), tuple(names), frozenset(lists)


@lru_cache(maxsize=256)
def _picker(names: tuple[str, ...], available: tuple[str, ...]) -> Callable[[Row], Row]:
    """Picks the values of `names` from a row of the `available` ones."""
    places = [*map(available.index, names)]
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


class SQLiteTransaction(Transaction):
    def __init__(
        self, connection: sqlite3.Connection, app: str, now: float | None, *, is_callers: bool = False
    ) -> None:
        super().__init__(app, now, is_callers=is_callers)
        # A plain cursor, whatever row factory or subclass the connection's owner chose.
        self._cursor = sqlite3.Cursor(connection)

    @property
    def now(self) -> float:
        if self._now is None:
            self._now = time.time()
        return self._now

    def _bind_each(
        self, sql: str, rows: Sequence[Value], shared: dict[str, Any]
    ) -> tuple[str, Iterator[Row]]:
        text, names, _ = _translate(sql)
        pick = _picker(names, (*fields_of(type(rows[0])), *shared, "app", "now"))
        rest = (*shared.values(), self.app, self.now)
        return text, (pick(astuple(row) + rest) for row in rows)

    def run(self, sql: str, /, **parameters: Any) -> list[Row]:
        text, names, lists = _translate(sql)
        parameters["app"], parameters["now"] = self.app, self.now
        for name in lists:
            parameters[name] = to_json(parameters[name])
        return self._cursor.execute(text, [parameters[name] for name in names]).fetchall()

    def run_as_written(self, sql: str) -> list[Row]:
        return self._cursor.execute(sql).fetchall()

    def lock(self, select: str, how: Lock, /, **parameters: Any) -> list[Row]:
        return self.run(select, **parameters)

    def lock_name(self, name: str) -> None:
        pass

    def lock_names_briefly(self, names: Iterable[str]) -> bool:
        return True

    def select_each(self, select: str, rows: Sequence[Value], /, **parameters: Any) -> list[Row]:
        if not rows:
            return []
        text, each = self._bind_each(select, rows, parameters)
        return [found for values in each for found in self._cursor.execute(text, values)]

    def lock_each(self, select: str, rows: Sequence[Value], how: Lock, /, **parameters: Any) -> list[Row]:
        return self.select_each(select, rows, **parameters)

    def update_each(self, update: str, rows: Sequence[Value], /, **parameters: Any) -> None:
        if rows:
            self._cursor.executemany(*self._bind_each(update, rows, parameters))

    def delete_each(self, delete: str, rows: Sequence[Value], /, **parameters: Any) -> None:
        self.update_each(delete, rows, **parameters)

    def insert_each(self, insert: str, rows: Sequence[Value], /, **parameters: Any) -> int:
        return self._cursor.executemany(*self._bind_each(insert, rows, parameters)).rowcount if rows else 0

    def insert_runs(self, insert: str, rows: Sequence[Value], /, **parameters: Any) -> list[int]:
        if not self.insert_each(insert, rows, **parameters):
            return []
        [(last,)] = self.run_as_written("SELECT last_insert_rowid()")
        first = last - len(rows) + 1
        self.run(
            """INSERT INTO duly_queue SELECT app, job, queue, priority, suspect_group, due, id, bucket
               FROM duly_runs WHERE id >= :first AND state = 'queued'""",
            first=first,
        )
        self.notify(Topic.QUEUE)
        return list(range(first, last + 1))

    def lane_heads(self) -> list[LaneHead]:
        heads: list[LaneHead] = []
        job, queue, priority, group = "", "", 0, 0
        while rows := self.run(
            """SELECT job, queue, priority, suspect_group, due, run_id FROM duly_queue
               WHERE (app, job, queue, priority, suspect_group) >= (:app, :job, :queue, :priority, :group + 1)
               AND app <= :app ORDER BY app, job, queue, priority, suspect_group, due, run_id LIMIT 2""",
            job=job,
            queue=queue,
            priority=priority,
            group=group,
        ):
            job, queue, priority, group, due, run_id = rows[0]
            second_due = rows[1][4] if len(rows) > 1 and rows[1][:4] == rows[0][:4] else None
            heads.append(LaneHead(job, queue, priority, group, due, run_id, second_due))
            if len(rows) == 1:
                break
        return heads

    def claim(self, takes: Sequence[Take], columns: str, process: str, token: int) -> list[Row]:
        found = self.select_each(
            """SELECT job, queue, priority, suspect_group, due, run_id FROM duly_queue
               WHERE app = :app AND job = :job AND queue = :queue AND priority = :priority
               AND suspect_group = :suspect_group AND due <= :now ORDER BY due, run_id LIMIT :count""",
            takes,
        )
        if not found:
            return []
        self._cursor.executemany(
            """DELETE FROM duly_queue WHERE app = ? AND job = ? AND queue = ? AND priority = ?
               AND suspect_group = ? AND (due, run_id) <= (?, ?)""",
            [(self.app, *last) for last in {row[:4]: row for row in found}.values()],
        )
        ids = [row[5] for row in found]
        self.run(
            """INSERT INTO duly_claims (run_id, token, started, state, app, job, process)
               SELECT id, :token, :now, 'running', app, job, :process FROM duly_runs WHERE id IN :ids""",
            ids=ids,
            token=token,
            process=process,
        )
        return self.run(
            f"SELECT {columns} FROM duly_runs WHERE id IN :ids", ids=ids, token=token, process=process
        )

    def find_tables(self) -> Stamp:
        if not self.run_as_written("SELECT 1 FROM sqlite_master WHERE name = 'duly_schema'"):
            return Stamp(0)
        return Stamp(*max(self.run("SELECT version, identity FROM duly_schema"), default=(0,)))

    def migration(self, found: Stamp) -> list[str]:
        return migration_from(found)


def migration_from(found: Stamp) -> list[str]:
    return migrations.statements("sqlite", _MIGRATION_WORDS, found.version, found.identity)
