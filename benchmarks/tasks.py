"""Times in-process tasks beside aiocron and APScheduler.

Each contestant imports its library itself, so that memory is its own.
"""

import asyncio
import time
from array import array
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import cycle

from benchmarks.harness import idle_cpu, medians, peak_megabytes, percentile, row, trial

EVERY_SECOND = "* * * * * *"
SECONDS = 5
ZONES = ["Europe/Paris", "America/New_York", "Asia/Kolkata", "Australia/Sydney", "UTC"]


class Stopwatch:
    """The lateness of `n` handlers that fire every `period` seconds. Overload shows as growing lateness."""

    def __init__(self, n: int, period: int = 1) -> None:
        self.period = period
        self.due = array("d", [0]) * n
        self.late = array("f")
        self.fires = 0
        self.window = (0.0, 0.0)

    def note(self, index: int) -> None:
        now = time.time()
        due = self.due[index] or now - now % self.period
        self.due[index] = due + self.period
        self.fires += 1
        if self.window[0] <= due < self.window[1]:
            self.late.append(now - due)

    async def handler(self, index: int) -> None:
        self.note(index)

    async def read(self) -> dict:
        first = (time.time() // self.period + 2) * self.period
        self.window = first, first + SECONDS * self.period
        await asyncio.sleep(first - 0.02 - time.time())
        cpu, fires = time.process_time(), self.fires
        while len(self.late) < SECONDS * len(self.due):
            assert time.time() < self.window[1] + 60, "fires were lost"
            await asyncio.sleep(0.25)
        cpu, memory = (time.process_time() - cpu) / (self.fires - fires), peak_megabytes()
        return {"late": percentile(self.late, 99) * 1e3, "cpu": cpu * 1e6, "memory": memory}


async def ours(n: int, blocking: bool = False, distinct: bool = False, period: int = 1) -> dict:
    from duly import App

    watch, app = Stopwatch(n, period), App("bench")
    for index, zone in zip(range(n), cycle(ZONES)):
        # The minute field differs, but lets every minute through.
        minutes = f"*,{index % 60},{index // 60 % 60},{index // 3600}"
        spec = f"*/{period} {minutes} * * * * {zone}" if distinct else f"*/{period} * * * * *"
        app.local(spec, name=f"t{index}", kwargs={"index": index})(watch.note if blocking else watch.handler)
    async with app:
        return await watch.read()


async def with_aiocron(n: int) -> dict:
    import aiocron

    watch = Stopwatch(n)
    await asyncio.sleep(1.01 - time.time() % 1)
    crons = [aiocron.Cron(EVERY_SECOND, watch.handler, args=(index,), tz=UTC) for index in range(n)]
    offset = time.time() - asyncio.get_running_loop().time()
    for index, cron in enumerate(crons):
        cron.start()
        watch.due[index] = round(cron.handle.when() + offset)
    result = await watch.read()
    for cron in crons:
        cron.stop()
    await asyncio.sleep(0.1)
    return result


async def with_apscheduler(n: int, blocking: bool = False) -> dict:
    from apscheduler.schedulers.asyncio import AsyncIOScheduler
    from apscheduler.triggers.cron import CronTrigger

    watch = Stopwatch(n)
    # By default it drops or merges late fires, which would hide its lateness.
    defaults = {"misfire_grace_time": None, "coalesce": False, "max_instances": 100}
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
    first = int(time.time()) + 2 + n // 5000
    for index in range(n):
        trigger = CronTrigger(second="*", start_date=datetime.fromtimestamp(first, UTC), timezone=UTC)
        scheduler.add_job(watch.note if blocking else watch.handler, trigger, args=(index,))
        watch.due[index] = first
    scheduler.start()
    await asyncio.sleep(first - 1 - time.time())
    result = await watch.read()
    scheduler.pause()
    await asyncio.sleep(0.5)
    return result


async def floor(n: int) -> dict:
    """One sleep, and an asyncio task for each fire."""
    watch = Stopwatch(n)
    reading = asyncio.create_task(watch.read())
    while not reading.done():
        await asyncio.sleep(1.0005 - time.time() % 1)
        await asyncio.wait([asyncio.create_task(watch.handler(index)) for index in range(n)][-1:])
    return reading.result()


def _far_off(n: int) -> Iterator[tuple[str, str]]:
    """Daily and weekly times in several zones, in a month that is half a year away."""
    month = (datetime.now(UTC).month + 5) % 12 + 1
    for index, zone in zip(range(n), cycle(ZONES)):
        yield f"{index % 60} {index // 60 % 24} {index // 1440 % 28 + 1} {month} *", zone


async def _nothing() -> None: ...


async def our_start(n: int) -> dict:
    from duly import App, Schedule

    began, app = time.perf_counter(), App("bench")
    for index, (text, zone) in enumerate(_far_off(n)):
        app.local(Schedule(text, tz=zone), name=f"t{index}")(_nothing)
    async with app:
        return {"start": (time.perf_counter() - began) * 1e3, "idle": await idle_cpu(5)}


async def aiocron_start(n: int) -> dict:
    from zoneinfo import ZoneInfo

    import aiocron

    began = time.perf_counter()
    for text, zone in _far_off(n):
        aiocron.Cron(text, _nothing, tz=ZoneInfo(zone)).start()
    return {"start": (time.perf_counter() - began) * 1e3, "idle": await idle_cpu(5)}


def measure() -> Iterator[dict]:
    contestants = {"duly": ours, "aiocron": with_aiocron, "APScheduler": with_apscheduler}
    for n, rounds in ((10_000, 3), (1000, 1), (1, 1)):
        found = medians({name: partial(trial, run, n=n) for name, run in contestants.items()}, rounds)
        work, aim = f"{n:,} async task{'s' * (n > 1)} every second", n == 10_000
        yield row(f"{work}: p99 lateness", "ms", found["late"], 10 if aim else None)
        yield row(f"{work}: CPU a fire", "µs", found["cpu"], 10 if aim else None)
        yield row(f"{work}: peak memory", "MB", found["memory"], 2 if aim else None)
    found = medians(
        {name: partial(trial, contestants[name], n=1000, blocking=True) for name in ("duly", "APScheduler")},
        1,
    )
    yield row("1,000 `def` tasks every second: p99 lateness", "ms", found["late"])
    yield row("1,000 `def` tasks every second: CPU a fire", "µs", found["cpu"])
    for work, result in (
        ("10,000 bare asyncio tasks, with no scheduler", trial(floor, n=10_000)),
        ("10,000 distinct expressions in five zones", trial(ours, n=10_000, distinct=True)),
        ("100,000 async tasks every two seconds", trial(ours, n=100_000, period=2)),
    ):
        yield row(f"{work}: p99 lateness", "ms", result["late"])
        yield row(f"{work}: CPU a fire", "µs", result["cpu"])
        yield row(f"{work}: peak memory", "MB", result["memory"])
    for n in (10_000, 100_000):
        found = medians(
            {"duly": partial(trial, our_start, n=n), "aiocron": partial(trial, aiocron_start, n=n)}, 1
        )
        yield row(f"declaring and starting {n:,} varied tasks", "ms", found["start"])
        yield row(f"idle with {n:,} tasks: CPU a minute", "ms", found["idle"])
