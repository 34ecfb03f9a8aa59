"""Times the calls on stored schedules and runs at one size and at ten times that, and simulations."""

import asyncio
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import available_timezones

from benchmarks.harness import idle_cpu, percentile, row, trial
from benchmarks.jobs import KINDS, burst, empty_databases
from duly import App, Job
from duly.testing import Simulation

SIZES = (10_000, 100_000)


def _tenants(n: int, day: int = 28) -> list[tuple[int, str, dict]]:
    """In every zone there is, on a day that is half a year away."""
    zones = sorted(zone for zone in available_timezones() if "/" in zone)
    month = (datetime.now(UTC).month + 5) % 12 + 1
    return [
        (i, f"{i % 4 * 15} {6 + i % 5} {day} {month} * ({zones[i % len(zones)]})", {"tenant": i})
        for i in range(n)
    ]


def _reports(url: str) -> tuple[App, Job]:
    app = App("bench", database=url)

    @app.job("* * * * *")
    async def report(tenant: int = 0) -> None: ...

    return app, report


def calls(url: str, n: int) -> dict:
    """Milliseconds for each call, on what the calls before it have stored."""
    app, report = _reports(url)
    tenants, moved, now = _tenants(n), _tenants(n, day=27), datetime.now(UTC)
    report.enqueue()  # Creates the tables.
    steps: dict[str, Callable[[], object]] = {
        "`schedule_many`": lambda: report.schedule_many(tenants),
        "`schedule_many`, unchanged": lambda: report.schedule_many(tenants),
        "`schedule_many`, all changed": lambda: report.schedule_many(moved),
        "`enqueue_many`": lambda: report.enqueue_many({"tenant": i} for i in range(n)),
        "`backfill`": lambda: app.backfill("report", now - timedelta(minutes=n), now),
        "`pause` and `resume` of the job": lambda: (app.pause("report"), app.resume("report")),
        "`schedule`, `trigger` and `unschedule` of one": lambda: (
            report.schedule("one", "@daily"),
            app.trigger("report/one"),
            report.unschedule("one"),
        ),
        "`schedules`, `runs` and `stats`": lambda: (app.schedules(), app.runs(), app.stats()),
    }
    times = {}
    for name, step in steps.items():
        began = time.perf_counter()
        step()
        times[name] = (time.perf_counter() - began) * 1e3
    return times


async def idle(url: str, n: int) -> dict:
    app = App("bench", database=url)
    app.job(name="report")(lambda tenant: None).schedule_many(_tenants(n))
    async with app:
        await asyncio.sleep(3)
        return {"cpu": await idle_cpu(30)}


def simulate(days: int, blocking: bool) -> dict:
    async def nothing() -> None: ...

    app, began = App("bench"), time.perf_counter()
    app.job("@hourly", name="hourly")((lambda: None) if blocking else nothing)
    with Simulation(app, start=datetime(2027, 1, 1, tzinfo=UTC)) as sim:
        sim.advance(timedelta(days=days))
        assert len(sim.runs("hourly")) == days * 24
    return {"seconds": time.perf_counter() - began}


def measure() -> Iterator[dict]:
    with empty_databases() as on:
        for kind in KINDS:
            times = {n: on(kind, calls, n=n) for n in SIZES}
            for call in times[SIZES[0]]:
                for n in SIZES:
                    yield row(f"{kind}, {n:,}: {call}", "ms", times[n][call], shown=n == SIZES[-1])
            for n in SIZES:
                yield row(
                    f"{kind}, {n:,}: idle CPU",
                    "ms a minute",
                    on(kind, idle, n=n)["cpu"],
                    shown=n == SIZES[-1],
                )
            for n in SIZES:
                last = percentile([on(kind, burst, n=n, stored=True)["last"] for _ in range(3)], 50)
                yield row(f"{kind}, {n:,}: all due together, to the last start", "ms", last)
    for handler, blocking in (("async def", False), ("def", True)):
        seconds = percentile([trial(simulate, days=365, blocking=blocking)["seconds"] for _ in range(3)], 50)
        yield row(f"a simulated year of an hourly `{handler}` job", "s", seconds, most=2)
