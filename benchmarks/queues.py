"""The peers of duly's jobs, each at the fastest settings found, with durable commits."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from threading import Event

import asyncpg
from huey import SqliteHuey
from pgqueuer import AsyncpgDriver, PgQueuer

from benchmarks.jobs import Starts, second_soon

BATCH = 250


@asynccontextmanager
async def _pgqueuer(url: str) -> AsyncIterator[PgQueuer]:
    connection = await asyncpg.connect(url)
    queuer = PgQueuer(AsyncpgDriver(connection))
    await queuer.queries.install()
    yield queuer
    await connection.close()


async def _work_until(starts: Starts, queuer: PgQueuer, run: Coroutine) -> None:
    worker = asyncio.create_task(run)
    await starts.all_in()
    queuer.shutdown.set()
    await worker


async def pgqueuer_drain(url: str, n: int) -> dict:
    starts = Starts(n)
    async with _pgqueuer(url) as queuer:

        @queuer.entrypoint("nothing")
        async def nothing(job: object) -> None:
            starts.note()

        await queuer.queries.enqueue(["nothing"] * n, [None] * n, [0] * n)
        await queuer.connection.execute("ANALYZE")  # Without statistics its claims are far slower.
        began = time.perf_counter()
        await _work_until(starts, queuer, queuer.qm.run(batch_size=BATCH))
        return {"rate": n / (time.perf_counter() - began)}


async def pgqueuer_enqueue(url: str, n: int) -> dict:
    async with _pgqueuer(url) as queuer:
        began = time.perf_counter()
        for _ in range(n):
            await queuer.queries.enqueue("nothing", None)
        return {"rate": n / (time.perf_counter() - began)}


async def pgqueuer_burst(url: str, n: int) -> dict:
    starts, tick = Starts(n), second_soon(4)

    async def nothing(schedule: object) -> None:
        starts.note()

    async with _pgqueuer(url) as queuer:
        for index in range(n):
            queuer.schedule(f"s{index}", f"* * * * * {tick % 60}")(nothing)  # Its seconds come last.
        gc.collect()
        await _work_until(starts, queuer, queuer.run())
    return {"last": (starts.last - tick) * 1e3}


def _huey(url: str) -> SqliteHuey:
    return SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True)


def huey_drain(url: str, n: int) -> dict:
    huey, done, countdown = _huey(url), Event(), iter(range(n - 1, -1, -1))

    @huey.task()
    def nothing() -> None:
        if not next(countdown):
            done.set()

    for _ in range(n):
        nothing()
    consumer = huey.create_consumer(workers=1, periodic=False)  # More threads only contend for the file.
    began = time.perf_counter()
    consumer.start()
    done.wait()
    seconds = time.perf_counter() - began
    consumer.stop(graceful=True)
    return {"rate": n / seconds}


def huey_enqueue(url: str, n: int) -> dict:
    @_huey(url).task()
    def nothing() -> None: ...

    began = time.perf_counter()
    for _ in range(n):
        nothing()
    return {"rate": n / (time.perf_counter() - began)}
