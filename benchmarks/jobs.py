"""Times jobs beside Graphile Worker, PgQueuer and Huey."""

import asyncio
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from benchmarks import graphile
from benchmarks.harness import launch, medians, outcome, percentile, row, trial
from duly import App, Job, Tick
from tests.releases.record import FOLDER, restore
from tests.support.databases import connect, sql
from tests.support.servers import PostgresServer

KINDS = ("PostgreSQL", "SQLite")


class Starts:
    """Counts the handlers that have started, from any thread."""

    def __init__(self, expected: int) -> None:
        self._countdown = count(expected - 1, -1)
        self._loop = asyncio.get_running_loop()
        self._done = asyncio.Event()
        self.last = 0.0

    def note(self) -> None:
        if not next(self._countdown):
            self.last = time.time()
            self._loop.call_soon_threadsafe(self._done.set)

    async def anote(self) -> None:
        self.note()

    async def all_in(self) -> None:
        await asyncio.wait_for(self._done.wait(), 120)


def second_soon(seconds: int) -> int:
    return int(time.time()) + seconds


def _app(url: str, handler: Callable, concurrency: int = 500) -> tuple[App, Job]:
    app = App("bench", database=url, concurrency=concurrency)
    return app, app.job(name="nothing")(handler)


async def drain(
    url: str, n: int, concurrency: int = 500, blocking: bool = False, history: int = 0, snapshot: bool = False
) -> dict:
    """From the worker's start until it has recorded every result and stopped."""
    starts = Starts(n)
    app, job = _app(url, starts.note if blocking else starts.anote, concurrency)
    if history:
        job.enqueue_many([{}] * history)
        sql(url, "UPDATE duly_runs SET state = 'succeeded', started = due, finished = due, attempt = 1")
        sql(url, "DELETE FROM duly_queue")
        if url.startswith("postgres"):
            sql(url, "VACUUM", autocommit=True)  # As autovacuum would have, while such a history built up.
            sql(url, "CHECKPOINT")
    job.enqueue_many([{}] * n)
    if snapshot:  # As a report or a backup does. It keeps the server from clearing away dead rows.
        reader = connect(url)
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    began = time.perf_counter()
    async with app:
        await starts.all_in()
    seconds = time.perf_counter() - began
    assert sql(url, "SELECT COUNT(*) FROM duly_runs WHERE state = 'succeeded'") == [(n + history,)]
    return {"rate": n / seconds}


async def share_of_drain(url: str, at: float) -> dict:
    async def nothing() -> None: ...

    app, _ = _app(url, nothing)
    await asyncio.sleep(at - time.time())
    async with app:
        await asyncio.sleep(5)
    return {}


def drain_in_two(url: str, n: int) -> dict:
    _app(url, print)[1].enqueue_many([{}] * n)
    at = second_soon(2)
    for worker in [launch(share_of_drain, url=url, at=at) for _ in range(2)]:
        outcome(worker)
    [(done, last)] = sql(url, "SELECT COUNT(*), MAX(finished) FROM duly_runs WHERE state = 'succeeded'")
    assert done == n
    return {"rate": n / (last - at)}


async def enqueue(url: str, n: int, twin: bool = False) -> dict:
    _, job = _app(url, print)
    job.enqueue()  # Creates the tables.
    began = time.perf_counter()
    for _ in range(n):
        await job.aenqueue() if twin else job.enqueue()
    return {"rate": n / (time.perf_counter() - began)}


async def enqueue_together(url: str, n: int, coroutines: int = 64) -> dict:
    async def send() -> None:
        for _ in range(n // coroutines):
            await job.aenqueue()

    _, job = _app(url, print)
    job.enqueue()  # Creates the tables.
    began = time.perf_counter()
    await asyncio.gather(*(send() for _ in range(coroutines)))
    return {"rate": n // coroutines * coroutines / (time.perf_counter() - began)}


async def burst(url: str, n: int, stored: bool = False) -> dict:
    """From the second in which `n` schedules are due to the start of the last handler."""
    starts, tick = Starts(n), second_soon(3 + n // 10_000)
    app, job = _app(url, starts.anote)
    if stored:
        job.schedule_many((index, f"{tick % 60} * * * * *", None) for index in range(n))
    else:
        for index in range(n):
            app.job(f"{tick % 60} * * * * *", name=f"s{index}")(starts.anote)
    async with app:
        gc.collect()  # The first full collection after the imports is no part of a tick's cost.
        assert time.time() < tick
        await starts.all_in()
    return {"last": (starts.last - tick) * 1e3}


async def latency(url: str) -> dict:
    app, late = App("bench", database=url), []

    @app.job("* * * * * *")
    async def lateness(tick: Tick) -> None:
        late.append(time.time() - tick.at.timestamp())

    async with app:
        await asyncio.sleep(10)
    return {"median": percentile(late, 50) * 1e3, "worst": max(late) * 1e3}


async def idle_transactions(url: str) -> dict:
    server, _, name = url.rpartition("/")
    counter = f"SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = '{name}'"
    app, job = _app(url, print)
    job.schedule_many((index, "0 0 29 2 *", None) for index in range(1000))
    async with app:
        await asyncio.sleep(15)  # The server publishes its counts up to 10 s late.
        [(before,)] = sql(f"{server}/postgres", counter)
        await asyncio.sleep(60)
        return {"count": sql(f"{server}/postgres", counter)[0][0] - before}


def migration(url: str, n: int) -> dict:
    """Of the database that 0.1.0 left, with `n` copies of one of its runs."""
    restore(FOLDER / "0.1.0", url)
    columns = """app, job, name, origin, state, lane, priority, created, due, tick_at, since, ticks,
                 schedule_id, finished"""
    sql(
        url,
        f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {n})
            INSERT INTO duly_runs ({columns}) SELECT {columns} FROM numbers, (
                SELECT * FROM duly_runs WHERE origin = 'tick' AND state = 'succeeded' LIMIT 1) one""",
    )
    began = time.perf_counter()
    App("shop", database=url).migrate()
    return {"seconds": time.perf_counter() - began}


@contextmanager
def empty_databases() -> Iterator[Callable[..., dict]]:
    """Gives `on(kind, function, ...)`, which makes a trial on a new database of that kind."""

    def on(kind: str, function: Callable, **arguments: object) -> dict:
        if kind == "SQLite":
            with tempfile.TemporaryDirectory() as folder:
                return trial(function, url=f"sqlite:///{folder}/bench.db", **arguments)
        url = server.create_database()
        result = trial(function, url=url, **arguments)
        server.drop_database(url)
        return result

    with PostgresServer() as server:
        yield on


def measure() -> Iterator[dict]:
    from benchmarks import queues

    with empty_databases() as on:

        def race(kind: str, rounds: int = 5, **contestants: Callable) -> dict:
            if not graphile.is_available():
                contestants.pop("Graphile_Worker", None)
            trials = {
                name.replace("_", " "): partial(on, kind, trial.func, **trial.keywords)
                for name, trial in contestants.items()
            }
            [found] = medians(trials, rounds).values()
            return found

        pg, lite = KINDS
        work = "1,000 schedules due together, to the last start"
        found = race(
            pg,
            3,
            duly=partial(burst, n=1000),
            PgQueuer=partial(queues.pgqueuer_burst, n=1000),
            Graphile_Worker=partial(graphile.run, scenario="burst", n=1000),
        )
        yield row(f"{pg}: {work}", "ms", found, 6)
        found = race(
            pg,
            duly=partial(drain, n=50_000),
            PgQueuer=partial(queues.pgqueuer_drain, n=20_000),
            Graphile_Worker=partial(graphile.run, scenario="drain", n=50_000),
        )
        yield row(f"{pg}: draining 50,000 runs, 500 at once", "runs/s", found, 1.3)
        unhindered = found["duly"]
        found = race(
            pg,
            duly=partial(drain, n=50_000, concurrency=16),
            Graphile_Worker=partial(graphile.run, scenario="drain", n=50_000, slots=16),
        )
        yield row(f"{pg}: draining 50,000 runs, 16 at once (the default)", "runs/s", found, 1)
        found = race(pg, 3, duly=partial(drain, n=50_000, snapshot=True))
        yield row(
            f"{pg}: draining while another connection holds an old snapshot",
            "runs/s",
            found,
            least=unhindered / 1.5,
        )

        for kind, peer, target in (
            (pg, {"PgQueuer": queues.pgqueuer_enqueue}, 1),
            (lite, {"Huey": queues.huey_enqueue}, None),
        ):
            one_at_a_time = {name: partial(function, n=3000) for name, function in peer.items()}
            for how, ours, times in (
                ("`enqueue`, one at a time", partial(enqueue, n=3000), target),
                ("`aenqueue`, one at a time", partial(enqueue, n=3000, twin=True), target),
                ("`aenqueue` from 64 coroutines", partial(enqueue_together, n=20_000), target and 4),
            ):
                yield row(f"{kind}: {how}", "runs/s", race(kind, 3, duly=ours, **one_at_a_time), times)
        found = race(lite, duly=partial(drain, n=10_000), Huey=partial(queues.huey_drain, n=10_000))
        yield row(f"{lite}: draining 10,000 runs, 500 at once", "runs/s", found, 8)
        yield row(f"{lite}: draining 16 at once", "runs/s", on(lite, drain, n=20_000, concurrency=16)["rate"])
        yield row(f"{lite}: {work}", "ms", race(lite, 3, duly=partial(burst, n=1000)))
        for kind in KINDS:
            yield row(f"{kind}: one tick to its handler, median", "ms", on(kind, latency)["median"], most=10)
            for how, function, arguments in (
                ("200,000 runs", drain, {"n": 200_000}),
                ("`def` handlers", drain, {"blocking": True}),
                ("in two processes", drain_in_two, {"n": 40_000}),
                ("beside a million finished runs", drain, {"history": 1_000_000}),
            ):
                rate = on(kind, function, **{"n": 20_000} | arguments)["rate"]
                yield row(f"{kind}: draining {how}", "runs/s", rate)
            seconds = on(kind, migration, n=1_000_000)["seconds"]
            yield row(f"{kind}: migrating a million runs from 0.1.0", "s", seconds)
        idle = on(pg, idle_transactions)["count"]
        yield row(f"{pg}: transactions of an idle process", "a minute", idle, most=20)
