"""/metrics and /healthz."""

import asyncio
import re
import threading
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from duly import App
from duly.console import create
from duly.runtime import scheduler
from duly.testing import Simulation
from tests.console.support import START, client_of, served
from tests.support.servers import PostgresServer, wait_until


def scrape(client):
    """Each value by its name and then its labels' values."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_attempts_are_counted_and_timed(world):
    found = scrape(world.client)
    assert found["duly_runs_total", "steady", "succeeded"] == 10
    assert found["duly_runs_total", "flaky", "retried"] == found["duly_runs_total", "flaky", "failed"] == 2
    assert found["duly_runs_total", "warm", "succeeded"] == 5
    assert found["duly_runs_total", "invoice", "failed"] == 0
    assert round(found["duly_run_duration_seconds_sum", "steady"]) == 20
    assert found["duly_run_lateness_seconds_count", "flaky"] == 2


def test_gauges_cover_the_cluster(world):
    world.report.using(queue="other", delay=0).enqueue(tenant=3)
    world.sim.jump(5)
    found = scrape(world.client)
    assert (found["duly_queue_depth", "report"], round(found["duly_queue_age_seconds", "report"])) == (1, 5)
    assert (found["duly_blocked_schedules", "slow"], found["duly_blocked_schedules", "steady"]) == (1, 0)
    assert (found["duly_running_runs", "slow"], found["duly_failed_runs", "flaky"]) == (1, 2)
    last = "duly_last_success_timestamp_seconds"
    assert round(found[last, "steady"] - START.timestamp()) == 572
    assert round(found[last, "warm"] - START.timestamp()) == 571
    assert (last, "flaky") not in found
    assert found["duly_healthy",] == found["duly_database_up",] == found["duly_processes",] == 1


def test_stored_schedules_count_under_their_job(world):
    assert scrape(world.client)["duly_runs_total", "report", "succeeded"] == 2
    assert "tenant" not in world.client.get("/metrics").text


def test_lateness_and_missed_ticks():
    app = App("late")
    app.job("* * * * *", name="patient")(lambda: None)
    app.job("* * * * *", name="punctual", max_delay=5)(lambda: None)
    client = client_of(create(app, authorize=lambda request: True))
    with Simulation(app, START) as sim:
        sim.outage(180)
        sim.advance(1)
        found = scrape(client)
    assert round(found["duly_run_lateness_seconds_sum", "patient"]) == 30
    assert found["duly_missed_ticks_total", "punctual"] == 3


def test_the_manual_names_exactly_the_metrics_that_there_are(world):
    manual = (Path(__file__).parents[2] / "docs/console.md").read_text()
    exported = {re.sub("_(bucket|sum|count)$", "", key[0]) for key in scrape(world.client)}
    assert set(re.findall(r"\bduly_\w+", manual)) - {"duly_job"} == exported


def test_health_fails_while_a_handler_blocks_the_schedulers_loop(monkeypatch):
    monkeypatch.setattr(scheduler, "STALLED_SECONDS", 0.6)
    app, release = App("stalled"), threading.Event()

    @app.local("disabled")
    async def hog():
        release.wait()

    with served(app) as client, app:
        app.trigger("hog")
        try:
            wait_until(lambda: client.get("/healthz").status_code == 503)
            assert "stalled" in client.get("/healthz").json()["problems"][0]
            assert "blocked its event loop" in client.get("/").text
            assert scrape(client)["duly_healthy",] == 0
            assert client.post("/api/schedules/hog/pause").status_code == 503
        finally:
            release.set()
        wait_until(lambda: client.get("/healthz").status_code == 200)


def test_health_fails_while_the_scheduler_is_cut_off():
    with PostgresServer(fsync="off") as postgres:
        app = App("cut-off", database=postgres.url(), lease=1)
        app.job(name="work")(lambda: None)
        with served(app) as client, app:
            assert client.get("/healthz").status_code == 200
            postgres.stop()
            wait_until(lambda: client.get("/healthz").status_code == 503)
            assert "cut off" in client.get("/healthz").json()["problems"][0]
            assert scrape(client)["duly_database_up",] == 0
            postgres.start()
            wait_until(lambda: client.get("/healthz").status_code == 200)
            assert client.get("/").status_code == 200


def test_a_page_that_is_stuck_holds_up_neither_a_shared_loop_nor_the_probe(monkeypatch):
    app, entered, release = App("busy"), threading.Event(), threading.Event()
    monkeypatch.setattr(app, "runs", lambda *_: entered.set() or (release.wait(30) and []))
    transport = httpx.ASGITransport(create(app, authorize=lambda request: True))

    async def main():
        ticked = asyncio.Event()

        @app.local("disabled")
        async def work():
            ticked.set()

        async with app, httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            page = asyncio.create_task(client.get("/runs"))
            await asyncio.to_thread(entered.wait)
            assert (await client.get("/healthz")).status_code == 200
            await client.post("/api/schedules/work/trigger")
            await ticked.wait()
            assert not page.done()
            release.set()
            assert (await page).status_code == 200

    asyncio.run(main())
