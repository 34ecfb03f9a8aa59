"""`Simulation` beside a web test client, a frozen clock and the test's own connections."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime

import asyncpg
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from psycopg_pool import AsyncConnectionPool
from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

from duly import App, ConfigError
from duly.testing import Simulation
from tests.support.databases import connect
from tests.support.timing import DAY, HOUR, START, at


def web_app(url):
    app = App("test", database=url)
    app.job("@hourly", name="hourly")(lambda: None)
    welcome = app.job(name="welcome")(lambda: None)

    @asynccontextmanager
    async def lifespan(_):
        async with app:
            yield

    api = FastAPI(lifespan=lifespan)

    @api.post("/")
    async def sign_up():
        return await welcome.aenqueue()

    return app, api


def test_a_test_client_joins_the_simulation_and_leaves_it_running(sqlite_url):
    app, api = web_app(sqlite_url)
    with Simulation(app, START) as sim:
        with TestClient(api) as client:
            run_id = client.post("/").json()
            assert app.get_run(run_id).state == "queued"
            sim.advance(HOUR)
            assert app.get_run(run_id).state == "succeeded"
            sim.outage(HOUR)
        with TestClient(api):  # It does not start an app that the simulation has stopped.
            assert not app.health().running
            sim.advance(0)
        with app:
            sim.advance(HOUR)
        sim.advance(HOUR)
        assert [run.at for run in sim.runs("hourly")] == [at(n * HOUR) for n in (1, 2, 3, 4)]
    with TestClient(api):
        assert (app.health().running, app.runs()) == (True, [])
    assert not app.health().running


def test_the_other_order_is_told_the_remedy(sqlite_url):
    app, api = web_app(sqlite_url)
    with TestClient(api), pytest.raises(RuntimeError, match="enter the Simulation first"):
        Simulation(app).__enter__()
    with Simulation(app), pytest.raises(RuntimeError, match="in another simulation"):
        Simulation(app).__enter__()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_freeze_moves_the_time_of_day_for_handlers_and_the_test(kind):
    app, seen, zone = App("test"), [], time.tzname

    def note():
        seen.append((datetime.now(UTC), time.time()))

    async def note_later():
        await asyncio.sleep(0.000001)
        note()

    app.job("@daily", name="job")(note if kind == "def" else note_later)
    with Simulation(app, START, freeze=True) as sim:
        assert (datetime.now(UTC), time.tzname) == (START, zone)
        for move, seconds in [(sim.advance, DAY + 0.25), (sim.outage, 5), (sim.jump, -60)]:
            move(seconds)
            assert datetime.now(UTC) == sim.now
        assert sim.now == at(DAY - 54.75)
    when = at(DAY + 0.000001 * (kind != "def"))
    assert seen == [(when, pytest.approx(when.timestamp(), abs=1e-6, rel=0))]
    with Simulation(app, START):
        assert abs(datetime.now(UTC) - sim.now).total_seconds() > 100


def test_freeze_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "time_machine", None)
    app = App("test")
    with pytest.raises(ConfigError, match="pip install time-machine"):
        Simulation(app, freeze=True).__enter__()
    with Simulation(app):
        assert app.health().running


def test_what_the_test_commits_late_is_noticed(postgres_url):
    app = App("test")
    job = app.job(name="job")(lambda: None)
    with Simulation(app, START, database=postgres_url) as sim, closing(connect(postgres_url)) as connection:
        job.using(connection=connection).enqueue()
        job.using(connection=connection).schedule("a", "* * * * *")
        sim.advance(1)
        connection.commit()
        sim.advance(60)
        assert [run.started_at for run in sim.runs()] == [at(1), at(60)]


@asynccontextmanager
async def open_asyncpg(url):
    pool = await asyncpg.create_pool(url, min_size=1)
    try:
        yield lambda: pool.fetch("SELECT 1")
    finally:
        pool.terminate()


@asynccontextmanager
async def open_engine(url, **options):
    engine = create_async_engine(url.replace(":", "+asyncpg:", 1), **options)

    async def query():
        async with engine.begin() as connection:
            await connection.execute(text("SELECT 1"))

    await query()
    yield query


@asynccontextmanager
async def open_psycopg(url):
    async def query():
        async with pool.connection(), pool.connection():
            pass

    async with AsyncConnectionPool(url, min_size=1, max_size=2, open=False) as pool:
        await pool.wait()
        yield query


def simulate(app, query):
    job = app.job(name="job", retry=None)(query)
    with Simulation(app) as sim:
        job.enqueue()
        sim.advance(60)
        return [run.state for run in sim.runs()]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("open_pool", [open_asyncpg, open_engine, open_psycopg])
def test_an_async_test_whose_pool_is_already_open_is_told_the_remedy(open_pool, postgres_url):
    async def test():
        async with open_pool(postgres_url) as query:
            with pytest.raises(ConfigError, match=r"`job` used a pool .* of another event loop .*NullPool"):
                simulate(App("test"), query)

    asyncio.run(test())


def test_the_remedies_work(postgres_url):
    async def test():
        async with open_engine(postgres_url, poolclass=NullPool) as query:
            assert simulate(App("test"), query) == ["succeeded"]
        for open_pool in (open_asyncpg, open_psycopg):
            app = App("test", lifespan=lambda open_pool=open_pool: open_pool(postgres_url))
            assert simulate(app, lambda resources: resources()) == ["succeeded"]

    asyncio.run(test())
