"""Times jobs beside PgQueuer and Huey."""

import asyncio
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from benchmarks.harness import launch, medians, outcome, percentile, row, trial
from duly import App, Job, Tick
from tests.support.databases import sql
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


async def drain(url: str, n: int, concurrency: int = 500, blocking: bool = False, history: int = 0) -> dict:
    """From the worker's start until it has recorded every result and stopped."""
    starts = Starts(n)
    app, job = _app(url, starts.note if blocking else starts.anote, concurrency)
    if history:
        job.enqueue_many([{}] * history)
        sql(url, "UPDATE duly_runs SET state = 'succeeded', started = due, finished = due, attempt = 1")
        if url.startswith("postgres"):
            sql(url, "VACUUM", autocommit=True)  # As autovacuum would have, while such a history built up.
            sql(url, "CHECKPOINT")
    job.enqueue_many([{}] * n)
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

        def race(kind: str, ours: Callable, theirs: Callable, n: int, **extra: object) -> dict:
            peer = "Huey" if kind == "SQLite" else "PgQueuer"
            trials = {"duly": partial(on, kind, ours, n=n, **extra), peer: partial(on, kind, theirs, n=n)}
            [found] = medians(trials, 5).values()
            return found

        pg, lite = KINDS
        work = "1,000 schedules due together, to the last start"
        yield row(f"{pg}: {work}", "ms", race(pg, burst, queues.pgqueuer_burst, 1000), 20)
        yield row(f"{pg}: draining 20,000 runs", "runs/s", race(pg, drain, queues.pgqueuer_drain, 20_000), 2)
        yield row(f"{pg}: single enqueues", "runs/s", race(pg, enqueue, queues.pgqueuer_enqueue, 3000), 1.1)
        found = race(pg, enqueue, queues.pgqueuer_enqueue, 3000, twin=True)
        yield row(f"{pg}: single enqueues by `aenqueue`", "runs/s", found)
        yield row(f"{lite}: draining 10,000 runs", "runs/s", race(lite, drain, queues.huey_drain, 10_000), 8)
        yield row(f"{lite}: single enqueues", "runs/s", race(lite, enqueue, queues.huey_enqueue, 3000))
        yield row(f"{lite}: {work}", "ms", on(lite, burst, n=1000)["last"])
        for kind in KINDS:
            late = on(kind, latency)
            yield row(f"{kind}: one tick to its handler, median", "ms", late["median"], most=10)
            yield row(f"{kind}: one tick to its handler, worst of ten", "ms", late["worst"])
            for how, function, arguments in (
                ("200,000 runs", drain, {"n": 200_000}),
                ("at the default concurrency of 16", drain, {"concurrency": 16}),
                ("`def` handlers", drain, {"blocking": True}),
                ("in two processes", drain_in_two, {"n": 40_000}),
                ("beside a million finished runs", drain, {"history": 1_000_000}),
            ):
                rate = on(kind, function, **{"n": 20_000} | arguments)["rate"]
                yield row(f"{kind}: draining {how}", "runs/s", rate)
        idle = on(pg, idle_transactions)["count"]
        yield row(f"{pg}: transactions of an idle process", "a minute", idle, most=20)
