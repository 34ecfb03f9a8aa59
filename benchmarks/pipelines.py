"""Times limits, children and progress."""

import asyncio
import logging
import time
import tracemalloc
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

from benchmarks import graphile
from benchmarks.harness import launch, medians, outcome, row
from benchmarks.jobs import KINDS, Starts, empty_databases, second_soon
from duly import App, Limit, Tick

KEYS = 10_000
RATE, BURST = 1000, 100


async def drain(url: str, n: int, limit: dict | None = None, keys: int = 1, stuck: int = 0) -> dict:
    """With `stuck`, that many runs wait on one key whose slot is taken."""
    starts, app = Starts(n), App("bench", database=url, concurrency=500, grace=0)

    @app.job(limit=limit and Limit("limit", **limit))
    async def work(key: int) -> None:
        await asyncio.Event().wait() if key < 0 else await starts.anote()

    work.enqueue_many([{"key": -1}] * stuck)
    work.enqueue_many({"key": index % keys} for index in range(n))
    began = time.perf_counter()
    async with app:
        await starts.all_in()
    return {"rate": n / (time.perf_counter() - began)}


async def procrastinate_drain(url: str, n: int, keys: int) -> dict:
    import procrastinate

    starts = Starts(n)
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))
    work = app.task(name="work")(starts.anote)
    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        jobs = [work.configure(lock=f"key{index % keys}").make_new_job() for index in range(n)]
        await app.job_manager.batch_defer_jobs_async(jobs)
        await app.connector.execute_query_async("ANALYZE")
        began = time.perf_counter()
        await app.run_worker_async(concurrency=24, wait=False, delete_jobs="always")
    return {"rate": n / (time.perf_counter() - began)}


def _rate_limited(url: str, starts: list[float]) -> tuple[App, object]:
    app = App("bench", database=url, concurrency=100)

    @app.job(limit=Limit("api", rate=f"{RATE}/s", burst=BURST))
    async def call() -> None:
        starts.append(time.time())

    return app, call


async def share_of_rate(url: str, at: float, seconds: float) -> dict:
    app, _ = _rate_limited(url, starts := [])
    await asyncio.sleep(at - time.time())
    async with app:
        await asyncio.sleep(seconds)
    return {"starts": starts}


def rate_in_three(url: str, seconds: int = 10) -> dict:
    _rate_limited(url, [])[1].enqueue_many([{}] * RATE * (seconds + 2))
    at = second_soon(3)
    workers = [launch(share_of_rate, url=url, at=at, seconds=seconds) for _ in range(3)]
    starts = sorted(start for worker in workers for start in outcome(worker)["starts"])
    steady = starts[BURST:]
    return {
        "rate": (len(steady) - 1) / (steady[-1] - steady[0]),
        "busiest": max(bisect_right(starts, start + 1) - index for index, start in enumerate(starts)),
    }


async def fan_out(url: str, n: int) -> dict:
    app, children, waiters = App("bench", database=url, concurrency=500), Starts(n), Starts(1)
    child, waiter = app.job(name="child")(children.anote), app.job(name="waiter")(waiters.anote)

    @app.job
    def parent(tick: Tick) -> None:
        child.using(parent=tick).enqueue_many([{}] * n)

    waiter.using(after=[parent.enqueue()]).enqueue()
    began = time.time()
    async with app:
        await waiters.all_in()
    return {"seconds": waiters.last - began, "delay": (waiters.last - children.last) * 1e3}


def chatter(url: str, n: int, watch_memory: bool = False) -> dict:
    app, log, figures = App("bench", database=url), logging.getLogger("chatty"), {}
    log.addHandler(logging.NullHandler())
    log.setLevel(logging.INFO)

    @app.job
    def chatty(tick: Tick) -> None:
        if watch_memory:
            tracemalloc.start()
        for name, say in {"log": partial(log.info, "row %d"), "progress": tick.progress}.items():
            began = time.perf_counter()
            for index in range(n):
                say(index)
            figures[name] = (time.perf_counter() - began) / n * 1e6
        figures["memory"] = tracemalloc.get_traced_memory()[1] / 1e6

    with app:
        app.result(chatty.enqueue())
    return figures


def measure() -> Iterator[dict]:
    with empty_databases() as on:
        keyed = {"slots": 1, "by": "key"}
        for kind in KINDS:
            drained = partial(on, kind, drain, n=50_000)
            limits = {"none": None, "roomy": {"slots": 10_000}}
            rates = medians({name: partial(drained, limit=limit) for name, limit in limits.items()})["rate"]
            yield row(f"{kind}: draining 50,000 runs with no limit", "runs/s", rates["none"])
            yield row(
                f"{kind}: the same under a limit that is never full",
                "runs/s",
                rates["roomy"],
                least=rates["none"] / 2,
            )

            by_key = partial(on, kind, drain, n=2 * KEYS, limit=keyed, keys=KEYS)
            trials = {"duly": by_key}
            if kind == "PostgreSQL":
                trials["Procrastinate"] = partial(on, kind, procrastinate_drain, n=KEYS // 5, keys=KEYS // 10)
                if graphile.is_available():
                    trials["Graphile Worker"] = partial(
                        on, kind, graphile.run, scenario="drain", n=2 * KEYS, keys=KEYS
                    )
            rates = medians(trials)["rate"]
            yield row(
                f"{kind}: two runs for each of {KEYS:,} keys, `slots=1`",
                "runs/s",
                rates,
                3 if len(rates) > 1 else None,
            )
            beside = by_key(stuck=1_000_000)["rate"]
            yield row(
                f"{kind}: the same while a million runs wait on one full key",
                "runs/s",
                beside,
                least=rates["duly"] * 0.8,
            )

            found = on(kind, rate_in_three)
            work = f'{kind}: `rate="{RATE}/s", burst={BURST}` over three processes'
            yield row(work, "runs/s", found["rate"], least=0.95 * RATE)
            yield row(
                f"{kind}: the most that started in any one second",
                "",
                found["busiest"],
                most=RATE + BURST + 1,
            )
            for n in (10_000, 100_000):
                found = on(kind, fan_out, n=n)
                yield row(f"{kind}: a parent, {n:,} children and a waiter", "s", found["seconds"])
            yield row(f"{kind}: from the last child's start to the waiter's", "ms", found["delay"], most=100)
        found = on("SQLite", chatter, n=100_000)
        yield row("a line that a handler logs, with its capture", "µs", found["log"])
        yield row("`tick.progress`", "µs", found["progress"])
        memory = on("SQLite", chatter, n=100_000, watch_memory=True)["memory"]
        yield row("peak memory for 100,000 of each", "MB", memory)
