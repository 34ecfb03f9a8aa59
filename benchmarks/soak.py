"""Ten minutes under load on each database, to see whether anything grows."""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Iterator

import psutil

from benchmarks.harness import launch, outcome, row
from duly import App, Retry, Tick
from tests.support.databases import sql
from tests.support.servers import PostgresServer

MINUTES = 10
UNITS = {"memory": "MB", "threads": "", "file handles": "", "rows of runs": "", "size of the tables": "MB"}


def in_a_child() -> None: ...


def _loaded_app(url: str) -> App:
    app = App("soak", database=url, concurrency=50, keep=30)

    async def nap(number: int = 0) -> None:
        await asyncio.sleep(0.01)

    @app.job(retry=Retry(attempts=2, delay=1))
    def flaky(tick: Tick) -> None:
        assert tick.attempt > 1

    @app.local("@every 1s")
    async def feed() -> None:
        await flaky.aenqueue_many([{}] * 20)
        await stored.aenqueue_many({"number": number} for number in range(100))

    stored = app.job(name="stored")(nap)
    stored.schedule_many((number, "* * * * * *", None) for number in range(200))
    app.job("@every 5s", process=True)(in_a_child)
    for number in range(200):
        app.local("@every 1s", name=f"task-{number}")(nap)
    app.on_run(lambda run: None)
    return app


def _sample(url: str) -> dict[str, float]:
    process = psutil.Process()
    if url.startswith("sqlite"):
        size = os.path.getsize(url.removeprefix("sqlite:///"))
    else:
        [(size,)] = sql(url, "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    [(rows,)] = sql(url, "SELECT COUNT(*) FROM duly_runs")
    figures = process.memory_info().rss / 2**20, process.num_threads(), process.num_fds(), rows, size / 2**20
    return dict(zip(UNITS, map(float, figures), strict=True))


async def soak(url: str) -> dict:
    """The peak of each figure in each minute, and the number of runs."""
    logging.disable(logging.ERROR)
    peaks: list[dict[str, float]] = [{} for _ in range(MINUTES)]
    async with _loaded_app(url):
        began = time.monotonic()
        while (minute := int(time.monotonic() - began) // 60) < MINUTES:
            for name, value in (await asyncio.to_thread(_sample, url)).items():
                peaks[minute][name] = max(value, peaks[minute].get(name, 0))
            await asyncio.sleep(5)
    return {"peaks": peaks, "runs": sql(url, "SELECT MAX(id) FROM duly_runs")[0][0]}


def measure() -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as server:
        urls = {"PostgreSQL": server.create_database(), "SQLite": f"sqlite:///{folder}/soak.db"}
        processes = {kind: launch(soak, url=url) for kind, url in urls.items()}
        for kind, process in processes.items():
            found = outcome(process)
            yield row(f"{kind}: runs made", "", found["runs"], shown=False)
            for name, unit in UNITS.items():
                for minute in (4, MINUTES):
                    yield row(
                        f"{kind}: {name}, minute {minute}",
                        unit,
                        found["peaks"][minute - 1][name],
                        shown=False,
                    )
