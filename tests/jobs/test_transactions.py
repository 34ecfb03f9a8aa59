"""Writes that commit or roll back with the caller's own."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from duly import App, ConfigError, LeaseLost
from tests.support.databases import connect, sql
from tests.support.timing import MINUTE, Cluster


@pytest.mark.parametrize("commit", [True, False])
def test_enqueueing_and_scheduling_join_the_callers_transaction(url, commit):
    app = App("test", database=url)
    job = app.job(name="job")(lambda: None)
    with closing(connect(url)) as connection:
        joined = job.using(connection=connection)
        joined.enqueue()
        joined.enqueue_many([{}, {}])
        joined.schedule("a", "@daily")
        assert url.startswith("sqlite") or app.runs() == []
        connection.commit() if commit else connection.rollback()
    assert (len(app.runs()), len(app.schedules(kind="stored"))) == ((3, 1) if commit else (0, 0))


def test_an_async_connection_can_be_joined(postgres_url):
    app = App("test", database=postgres_url)
    job = app.job(name="job")(lambda number: None)

    async def main():
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            await job.using(connection=connection).aenqueue(number=1)
            await connection.rollback()
            await job.using(connection=connection).aenqueue(number=2)

    asyncio.run(main())
    assert [run.kwargs for run in app.runs()] == [{"number": 2}]


def test_a_connection_to_another_database_is_refused(url, postgres):
    job = App("test", database=url).job(name="job")(lambda: None)
    for other in (sqlite3.connect(":memory:"), psycopg.connect(postgres.url())):
        with closing(other), pytest.raises(ConfigError, match="the connection"):
            job.using(connection=other).enqueue()


def billing(cluster, after_completing):
    sql(cluster.url, "CREATE TABLE invoices (attempt INTEGER)")
    app = App("test")

    @app.job
    def bill(tick):
        with closing(connect(cluster.url)) as connection:
            connection.execute(f"INSERT INTO invoices VALUES ({tick.attempt})")
            tick.complete(connection)
            after_completing(connection, tick)

    cluster.start(app)
    run_id = bill.enqueue()
    cluster.advance(MINUTE)
    return app.get_run(run_id), sql(cluster.url, "SELECT attempt FROM invoices")


def test_complete_is_refused_outside_a_transaction(cluster):
    app = App("test")

    @app.job(retry=None)
    def bill(tick):
        with closing(connect(cluster.url)) as connection:
            if isinstance(connection, psycopg.Connection):
                connection.autocommit = True
            else:
                connection.isolation_level = None
            tick.complete(connection)

    cluster.start(app)
    bill.enqueue()
    cluster.advance(0)
    [run] = app.runs()
    assert run.state == "failed"
    assert "begin a transaction first" in run.error


def test_once_complete_has_committed_the_run_has_succeeded(cluster, caplog):
    def commit_then_fail(connection, _):
        connection.commit()
        raise OSError("too late to matter")

    run, invoices = billing(cluster, commit_then_fail)
    assert (run.state, run.attempt, run.errors, invoices) == ("succeeded", 1, [], [(1,)])
    assert "OSError: too late to matter" in caplog.text


def test_if_complete_rolls_back_the_attempt_has_failed(cluster):
    run, invoices = billing(cluster, lambda connection, tick: tick.attempt == 2 and connection.commit())
    assert (run.state, invoices) == ("succeeded", [(2,)])
    assert run.errors == ["the transaction that called tick.complete() was not committed"]


def test_complete_refuses_a_run_that_has_moved_on(cluster):
    app, ticks = App("test"), []

    @app.job
    async def bill(tick):
        ticks.append(tick)
        assert tick.attempt > 1
        await asyncio.sleep(100)

    cluster.start(app)
    bill.enqueue()
    cluster.advance(10)
    with closing(connect(cluster.url)) as connection, pytest.raises(LeaseLost):
        ticks[0].complete(connection)
    assert [(run.state, run.attempt) for run in app.runs()] == [("running", 2)]


def test_complete_works_on_an_async_connection(postgres_url):
    app = App("test")

    @app.job(retry=None)
    async def bill(tick):
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            await tick.acomplete(connection)
        raise OSError("too late to matter")

    with Cluster(postgres_url) as cluster:
        cluster.start(app)
        bill.enqueue()
        cluster.advance(1)
        assert [run.state for run in app.runs()] == ["succeeded"]
