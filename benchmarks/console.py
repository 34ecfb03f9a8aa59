"""The console over 100,000 schedules and a million runs.

The server is a real process that also runs the scheduler, and pages are fetched over HTTP.
"""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle

import httpx

from benchmarks.harness import launch, outcome, percentile, row
from duly import App, Job, Tick
from duly.console import serving
from tests.support.databases import sql
from tests.support.servers import PostgresServer, free_port, wait_until

SCHEDULES = 100_000
RUNS = 1_000_000
BACKLOG = 10_000
JOBS = 20
DAYS = 13
VIEWERS = 4
WATCHED_SECONDS = 15
ZONES = ("UTC", "Europe/Paris", "Asia/Tokyo", "America/New_York")
PAGES = {
    "overview": "/",
    "schedules": "/schedules",
    "schedules, far in": "/schedules?after=report/tenant-9",
    "schedules, soonest": "/schedules?order=next",
    "schedules, blocked": "/schedules?blocked=1",
    "schedules, a search that finds none": "/schedules?search=nowhere",
    "a job": "/schedule?name=report",
    "a stored schedule": "/schedule?name=report/tenant-500",
    "timeline, an hour": "/timeline",
    "timeline, a week": "/timeline?span=7d",
    "timeline, stored schedules": "/timeline?span=7d&kind=stored",
    "runs": "/runs",
    "runs, far back": "/runs?before=1000",
    "runs, queued": "/runs?state=queued",
    "runs, failed": "/runs?state=failed",
    "runs, failed, of a job with none": "/runs?state=failed&name=heartbeat",
    "a run": "/runs/500000",
    "processes": "/processes",
    "playground": "/playground",
    "/api/schedules": "/api/schedules",
    "/api/runs": "/api/runs",
    "/metrics": "/metrics",
    "/healthz": "/healthz",
}


def declare(url: str, starts: dict[str, list[tuple[float, float]]]) -> tuple[App, Job]:
    app = App("bench", database=url, queues=["default"])

    async def nothing(tenant: int = 0) -> None:
        pass

    async def note_start(tick: Tick, kind: str) -> None:
        starts.setdefault(kind, []).append((tick.at.timestamp(), time.time()))

    app.local("@every 1s", name="pulse", kwargs={"kind": "task"})(note_start)
    app.job("@every 1s", name="heartbeat", kwargs={"kind": "job"})(note_start)
    app.job(name="import", queue="unserved")(nothing)
    for number in range(JOBS):
        app.job("* * * * *", name=f"job-{number}")(nothing)
    return app, app.job(name="report")(nothing)


def fill(url: str) -> None:
    """Three runs in five are of stored schedules. One in a hundred failed, and as many were missed."""
    app, report = declare(url, {})
    report.schedule_many(
        (f"tenant-{n}", f"{n % 60} {n // 60 % 24} * * * ({ZONES[n % len(ZONES)]})", {"tenant": n})
        for n in range(SCHEDULES)
    )
    for number in range(JOBS):
        app.resume(f"job-{number}")  # This makes its row.
    began, step = time.time() - DAYS * 86400, DAYS * 86400 / RUNS
    log = f'[[1, {began}, {began + 1}, "host:1:a", "ValueError: no", "{"x" * 1500}", null]]'
    sql(
        url,
        f"""WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {RUNS})
            INSERT INTO duly_runs (schedule_id, app, job, name, kwargs, queue, origin, priority, ticks,
                                   attempt, state, log, tick_at, since, created, due, started, finished)
            SELECT s.id, s.app, s.job, s.name, s.kwargs, 'default', 'tick', 0, 1, 1,
                   CASE n % 101 WHEN 0 THEN 'failed' WHEN 1 THEN 'missed' ELSE 'succeeded' END,
                   CASE n % 101 WHEN 0 THEN '{log}' END, t, t - 60, t, t, t, t + n % 97 / 100.0
            FROM (SELECT n, CAST({began} AS float8) + n * CAST({step} AS float8) AS t FROM numbers) times
            CROSS JOIN duly_schedules s
            WHERE s.app = 'bench' AND s.name = CASE WHEN n % 5 < 3
                THEN 'report/tenant-' || ((n / 5 * 3 + n % 5) % {SCHEDULES})
                ELSE 'job-' || (n / 5 % {JOBS}) END
            ORDER BY n""",
    )
    report.using(queue="unserved").enqueue_many([{}] * BACKLOG)
    if url.startswith("postgresql"):
        sql(url, "VACUUM ANALYZE", autocommit=True)  # As autovacuum would have by now.


def server(url: str, port: int) -> dict[str, list[tuple[float, float]]]:
    starts: dict[str, list[tuple[float, float]]] = {}
    app, _ = declare(url, starts)
    app.run(beside=lambda: serving(app, str(port)))
    return starts


def milliseconds(client: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1e3


def is_running(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/healthz").json()["running"]
    return False


def watch(client: httpx.Client, viewers: int) -> tuple[float, float]:
    """Have each viewer fetch every page in turn, with no pause. Gives when that began and ended."""
    began = time.time()

    def view(_: int) -> None:
        for path in cycle(PAGES.values()):
            if time.time() > began + WATCHED_SECONDS:
                return
            milliseconds(client, path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(view, range(viewers)))
    time.sleep(max(began + WATCHED_SECONDS - time.time(), 0))
    return began, began + WATCHED_SECONDS


def measure_on(database: str, url: str) -> Iterator[dict]:
    fill(url)
    port = free_port()
    process = launch(server, url=url, port=port)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            wait_until(lambda: is_running(client))
            times = {
                page: percentile([milliseconds(client, path) for _ in range(9)], 50)
                for page, path in PAGES.items()
            }
            yield row(f"{database}: the median of {len(PAGES)} pages", "ms", percentile(times.values(), 50))
            for page in sorted(times, key=times.get)[-3:]:
                yield row(f"{database}: a slow page: {page}", "ms", times[page], most=100)
            spells = {
                "no viewers": watch(client, 0),
                f"{VIEWERS} viewers who never pause": watch(client, VIEWERS),
            }
    finally:
        process.terminate()
        starts = outcome(process)
    for kind in ("task", "job"):
        for spell, (began, ended) in spells.items():
            late = [(started - at) * 1e3 for at, started in starts[kind] if began < at < ended]
            yield row(f"{database}: a {kind}'s lateness, worst, with {spell}", "ms", max(late))


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as postgres:
        return [
            *measure_on("SQLite", f"sqlite:///{folder}/duly.db"),
            *measure_on("PostgreSQL", postgres.create_database()),
        ]
