"""Times typed arguments, hooks and callers' connections, and what programs that use none of them pay."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID, uuid4

from benchmarks.harness import ROOT, medians, row, trial

# The last commit at which arguments could only be plain JSON.
BEFORE = "8e5b96c"
PLAIN = {"customer": 42, "note": "for March", "lines": [{"cents": 1999, "count": 2}]}
KINDS = (
    *("psycopg", "psycopg2", "asyncpg", "Session-psycopg", "AsyncSession-asyncpg"),
    *("sqlite3", "Session-pysqlite", "AsyncSession-aiosqlite"),
)
IMPORT = "import time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def imports() -> dict:
    """The best of five, in milliseconds."""
    programs = {
        "import duly": "import duly",
        "app": "from duly import App; App('a').job(name='a')(lambda: 0)",
    }
    return {
        name: 1e3 * min(float(subprocess.check_output(command)) for _ in range(5))
        for name, code in programs.items()
        for command in [[sys.executable, "-c", IMPORT.format(code)]]
    }


async def plain_runs(n: int = 20_000, hooks: bool = False) -> dict:
    """Microseconds of CPU for each run, on an SQLite file."""
    from contextlib import nullcontext

    from duly import App

    left, done = n, asyncio.Event()

    async def handler(customer: int, note: str, lines: list[dict[str, int]]) -> None:
        nonlocal left
        if not (left := left - 1):
            done.set()

    with tempfile.TemporaryDirectory() as folder:
        app = App("bench", database=f"sqlite:///{folder}/duly.db", concurrency=500)
        job = app.job(handler)
        if hooks:
            app.around(lambda tick: nullcontext(tick.meta))
            app.on_enqueue(lambda: {"tenant": "acme"})
        app.migrate()
        began = time.process_time()
        job.enqueue_many([PLAIN] * n)
        enqueued = time.process_time()
        async with app:
            await done.wait()
        return {"enqueue": (enqueued - began) / n * 1e6, "run": (time.process_time() - enqueued) / n * 1e6}


def round_trip(lines: int) -> dict:
    """What a model adds, in microseconds, to storing and reading a dict with the same data."""
    from pydantic import BaseModel

    from duly.runtime.calling.arguments import Arguments
    from duly.store.lifecycle.rows import read_kwargs

    class Line(BaseModel):
        name: str
        price: Decimal

    class Order(BaseModel):
        id: UUID
        at: datetime
        total: Decimal
        note: str
        count: int

    class LongOrder(Order):
        lines: list[Line]

    def typed(order: LongOrder if lines else Order) -> None: ...
    def plain(order: dict) -> None: ...

    def microseconds(handler, order) -> float:
        arguments, number = Arguments("job", handler), 5000 // (1 + lines)
        once = lambda: arguments.load(read_kwargs(arguments.dump({"order": order})))  # noqa: E731
        return min(timeit.repeat(once, number=number, repeat=9)) / number * 1e6

    fields = {"id": uuid4(), "at": datetime.now(UTC), "total": Decimal("19.99"), "note": "March", "count": 2}
    order = Order(**fields)
    if lines:
        order = LongOrder(**fields, lines=[Line(name=str(n), price=Decimal(n)) for n in range(lines)])
    return {"added": microseconds(typed, order) - microseconds(plain, order.model_dump(mode="json"))}


async def joined(url: str, kind: str, n: int = 1000) -> dict:
    """Microseconds inside the caller's open transaction."""
    from duly import App
    from tests.connections.kinds import ON_POSTGRES, ON_SQLITE

    job = App(kind, database=url).job(name="job")(lambda customer, note, lines: None)
    async with (ON_POSTGRES | ON_SQLITE)[kind](url, False) as db:

        async def microseconds(work, times: int) -> float:
            await work()
            began = time.perf_counter()
            for _ in range(times):
                await work()
            return (time.perf_counter() - began) / times * 1e6

        joined = job.using(connection=db.connection)
        return {
            "one": await microseconds(partial(db.call, joined, "enqueue", **PLAIN), n),
            "many": await microseconds(partial(db.call, joined, "enqueue_many", [PLAIN] * 10 * n), 1)
            / 10
            / n,
        }


def _joined_rows() -> Iterator[dict]:
    from tests.support.servers import PostgresServer

    with PostgresServer() as server, tempfile.TemporaryDirectory() as folder:
        for kind in KINDS:
            url = f"sqlite:///{folder}/{kind}.db" if "sqlite" in kind else server.create_database()
            found = medians({"duly": partial(trial, joined, url=url, kind=kind)})
            yield row(f"An enqueue in the transaction of {kind}", "µs", found["one"])
            yield row("The same, for each of 10,000 in one call", "µs", found["many"])


def _on_source(folder: str, function, **arguments: object) -> dict:
    outer = os.environ.copy()
    os.environ["PYTHONPATH"] = f"{folder}/src"
    try:
        return trial(function, **arguments)
    finally:
        os.environ.clear()
        os.environ.update(outer)


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as before:
        subprocess.run(f"git archive {BEFORE} src | tar -xC {before}", shell=True, cwd=ROOT, check=True)
        sources = {"duly": ROOT, "plain JSON only": before}
        started, runs = (
            medians({name: partial(_on_source, folder, work) for name, folder in sources.items()}, rounds=7)
            for work in (imports, plain_runs)
        )
    hooked = medians({"duly": partial(trial, plain_runs, hooks=True)})
    added = {lines: trial(round_trip, lines=lines)["added"] for lines in (0, 10, 100, 1000)}
    return [
        row("`import duly`", "ms", started["import duly"]),
        row("Importing `App`, and declaring a job", "ms", started["app"]),
        row("Enqueueing a run with plain arguments, CPU", "µs", runs["enqueue"]),
        row("Running it, CPU", "µs", runs["run"]),
        row("Running it inside an `around` that reads `tick.meta`, CPU", "µs", hooked["run"]),
        row("Added by a model of five fields, there and back", "µs", added.pop(0), most=20),
        *(row(f"The same with {lines:,} nested models", "µs", value) for lines, value in added.items()),
        *_joined_rows(),
    ]
