"""Reading and writing a schedule's row."""

import json
from collections.abc import Iterable, Sequence
from itertools import starmap

from duly import policy
from duly.errors import DamagedRow
from duly.periods import Backlog, Blocked, Position, merged
from duly.schedule import Schedule
from duly.store.backends.transaction import Lock, Transaction, to_json
from duly.store.declared import Declared
from duly.values import Value, fields_of

_NO_TICKS = Schedule("disabled")
_EARLIEST, _LATEST = -6e10, 2.5e11  # The years 68 and 9892.


class ScheduleRow(Value, frozen=True):
    id: int
    name: str
    job: str
    stored: bool
    spec: str
    cursor_at: float
    since: float | None = None
    backlog: str | None = None
    covered: str | None = None
    blocked: Blocked | None = None
    wake: float | None = None
    turn_run_id: int | None = None
    has_waiting: bool = False
    kwargs_size: int = 0
    removed: bool = False
    broken: str | None = None
    paused_at: float | None = None
    job_is_paused: bool = False

    @property
    def paused(self) -> bool:
        return self.paused_at is not None or bool(self.job_is_paused)

    def position(self) -> Position:
        try:
            backlog = tuple(map(Backlog._make, json.loads(self.backlog))) if self.backlog else ()
            covered = merged(map(tuple, json.loads(self.covered))) if self.covered else ()
            if _EARLIEST < self.cursor_at < _LATEST and _EARLIEST < (self.since or 0) < _LATEST:
                return Position(self.cursor_at, self.since, backlog, covered, self.blocked)
        except (TypeError, ValueError):
            pass
        raise DamagedRow("its stored position cannot be read")


PAUSED_JOBS = "SELECT name FROM duly_schedules WHERE app = :app AND name = job AND paused_at IS NOT NULL"
COLUMNS = f"{', '.join(fields_of(ScheduleRow)[:-1])}, job IN ({PAUSED_JOBS})"
_NAMED = f"SELECT {COLUMNS} FROM duly_schedules WHERE app = :app AND name = :name LIMIT 1"
SET_POSITION = (
    "cursor_at = :cursor, since = :since, backlog = :backlog, covered = :covered, blocked = :blocked"
)


class Name(Value, frozen=True):
    name: str


class _PositionRow(Value, frozen=True):
    id: int
    cursor: float
    since: float | None
    backlog: str | None
    covered: str | None
    blocked: Blocked | None


def position_columns(
    position: Position,
) -> tuple[float, float | None, str | None, str | None, Blocked | None]:
    cursor, since, backlog, covered, blocked = position
    return (
        cursor,
        since,
        to_json(backlog) if backlog else None,
        to_json(covered) if covered else None,
        blocked,
    )


def write_positions(tx: Transaction, positions: Sequence[tuple[int, Position]]) -> None:
    rows = [_PositionRow(row_id, *position_columns(position)) for row_id, position in positions]
    tx.update_each(f"UPDATE duly_schedules SET {SET_POSITION} WHERE id = :id", rows)


def lock_named(tx: Transaction, names: Iterable[str], how: Lock = Lock.WAIT) -> list[ScheduleRow]:
    """In the order of their names, so that two callers cannot wait for each other."""
    return [*starmap(ScheduleRow, tx.lock_each(_NAMED, [*map(Name, sorted(names))], how))]


def read_named(tx: Transaction, names: Iterable[str]) -> list[ScheduleRow]:
    return [*starmap(ScheduleRow, tx.select_each(_NAMED, [*map(Name, names)]))]


def schedule_of(row: ScheduleRow, job: Declared | None) -> Schedule:
    if row.removed or not (row.spec or row.stored):
        return _NO_TICKS
    return policy.with_calendar(row.spec, job.schedule if job and not row.stored else None)


def stored_names(job: str) -> dict[str, str]:
    """Parameters for `name > :first AND name < :last`, which picks the schedules stored for a job."""
    return {"first": f"{job}/", "last": f"{job}0"}  # "0" is the character after "/".
