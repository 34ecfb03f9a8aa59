"""How runs come to be: the columns of a run, and the two ways to insert them.

A run's stored state is finer than the one users see:

    delayed     not due yet                              held        waits for its schedule's turn
    queued      waits only for a slot                    running     claimed by a process
    completed   `tick.complete` has committed            cancelling  cancelled while running

The last two last until the handler has stopped, so that the next run does not overlap it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from duly.options import Options
from duly.policy import Period, start_deadline, start_time
from duly.records import Origin, Run
from duly.schedule import Schedule
from duly.store.database import Tx
from duly.store.rows import RUN_COLUMNS, RunRow, to_run

# The `turn` of a run that must not overlap its schedule's others. Lower goes first.
LIVE, BACKFILL = 1, 2
_LARGEST_STATEMENT = 8_000_000


class Declared(Protocol):
    """What the store needs to know of a job."""

    @property
    def name(self) -> str: ...
    @property
    def options(self) -> Options: ...
    @property
    def schedule(self) -> Schedule | None: ...


Jobs = Mapping[str, Declared]


def lane_of(job: Declared, queue: str | None = None) -> str:
    """A job with a `limit` gets a lane to itself, so that its backlog is not in the way of other claims."""
    queue = queue or job.options.queue
    return queue if job.options.limit is None else f"{queue}/{job.name}"


class NewRun(NamedTuple):
    schedule_id: int
    job: str
    name: str
    origin: Origin
    state: str
    turn: int
    lane: str
    priority: int
    tick_at: float
    since: float
    ticks: int
    due: float
    gap: float | None
    start_by: float | None
    kwargs: str | None


def run_for(
    job: Declared,
    schedule_id: int,
    name: str,
    kwargs: str | None,
    origin: Origin,
    period: Period,
    now: float,
    *,
    held: bool,
) -> NewRun:
    """A run of a schedule. `held`: it waits for its turn, unless the job allows overlap."""
    options = job.options
    turn = 0 if options.overlap == "allow" else BACKFILL if origin == "backfill" else LIVE
    due = start_time(options, name, period) if origin == "tick" else now
    return NewRun(
        schedule_id,
        job.name,
        name,
        origin,
        "held" if held and turn else "queued" if due <= now else "delayed",
        turn,
        lane_of(job),
        options.priority - (origin == "backfill"),
        period.at,
        period.since,
        period.ticks,
        due,
        period.gap,
        start_deadline(options, due) if origin == "tick" else None,
        kwargs,
    )


_INSERT = """
INSERT INTO duly_runs (app, created, finished, schedule_id, job, name, origin, state, turn, lane, priority,
                       tick_at, since, ticks, due, gap, start_by, kwargs)
SELECT :app, :now, CASE WHEN state = 'missed' THEN :now END, r.*
FROM {rows: schedule_id bigint, job text, name text, origin text, state text, turn smallint, lane text,
            priority int, tick_at float8, since float8, ticks bigint, due float8, gap float8,
            start_by float8, kwargs text} r
"""


def insert(tx: Tx, runs: Iterable[NewRun]) -> None:
    tx.bulk(_INSERT, runs, now=tx.now)


def insert_and_read(tx: Tx, runs: Iterable[NewRun]) -> list[Run]:
    return [to_run(RunRow(*row)) for row in tx.bulk(f"{_INSERT} RETURNING {RUN_COLUMNS}", runs, now=tx.now)]


class Request(NamedTuple):
    """How to enqueue on demand."""

    job: str
    lane: str
    priority: int
    at: float | None = None
    delay: float = 0.0
    unique: str | None = None


_ENQUEUE = """
INSERT INTO duly_runs (app, job, name, origin, state, lane, priority, created, due, tick_at, since, ticks,
                       unique_key, kwargs)
SELECT CAST(:app AS text), CAST(:job AS text), CAST(:job AS text), 'enqueue',
       CASE WHEN t.due > t.now THEN 'delayed' ELSE 'queued' END,
       :lane, :priority, t.now, t.due, t.due, t.due, 0, :unique, r.kwargs
FROM (SELECT now, COALESCE(:at, now + :delay) AS due FROM (SELECT {now} AS now) clock LIMIT 1) t
CROSS JOIN {rows: kwargs text} r WHERE true
ON CONFLICT DO NOTHING RETURNING id, {announce}
"""


def enqueue(tx: Tx, request: Request, arguments: list[str | None]) -> list[int]:
    """The ids, in the order of `arguments`. With a `unique` value there is one, perhaps an older run's."""
    parameters = request._asdict()
    while True:
        rows = [row for part in _parts(arguments) for row in tx(_ENQUEUE, rows=part, **parameters)]
        if not rows and request.unique is not None:
            rows = unfinished_twin(tx, request.job, request.unique)
        if rows or not arguments:  # Otherwise the twin finished in between.
            return sorted(row[0] for row in rows)


def unfinished_twin(tx: Tx, job: str, unique: str) -> list[tuple[int]]:
    return tx(
        """SELECT id FROM duly_runs WHERE app = :app AND job = :job AND unique_key = :unique
           AND unique_key IS NOT NULL AND finished IS NULL""",
        job=job,
        unique=unique,
    )


def _parts(arguments: list[str | None]) -> Iterator[list[tuple[str | None]]]:
    part: list[tuple[str | None]] = []
    size = 0
    for text in arguments:
        part.append((text,))
        size += 500 + len(text or "")
        if size > _LARGEST_STATEMENT:
            yield part
            part, size = [], 0
    if part:
        yield part
