"""What is particular to one library."""

import asyncio
from contextlib import closing

import asyncpg
import psycopg2
import pytest
from sqlalchemy import URL, create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

from duly import App, ConfigError
from duly.testing import Simulation
from tests.support.databases import connect, sql


def job_on(database):
    app = App("test", database=database)
    return app, app.job(name="job")(lambda: None)


def engine_for(url, **options):
    return create_engine(url.replace("postgresql:", "postgresql+psycopg:"), **options)


def test_the_database_may_be_sqlalchemys_url(postgres_url, tmp_path):
    sql(postgres_url, "CREATE SCHEMA mine")
    url = make_url(postgres_url).set(
        drivername="postgresql+asyncpg", password="a b+c@d/e?%20", query={"options": "-c search_path=mine"}
    )
    job_on(url)[1].enqueue()
    assert sql(postgres_url, "SELECT count(*) FROM mine.duly_runs") == [(1,)]
    with pytest.raises(ConfigError, match=r"pass SQLAlchemy's URL, not str\(url\)"):
        job_on(str(url))

    job_on(URL.create("sqlite+aiosqlite", database=str(tmp_path / "a b%20.db")))[1].enqueue()
    assert (tmp_path / "a b%20.db").exists()
    with pytest.raises(ConfigError, match="in memory"):
        job_on(make_url("sqlite://"))


def test_what_only_makes_connections_is_refused_with_advice(sqlite_url):
    _, job = job_on(sqlite_url)
    engine = create_engine(sqlite_url)
    for source in (engine, sessionmaker(engine), create_async_engine("sqlite+aiosqlite://")):
        with pytest.raises(ConfigError, match="pass a session or connection that you have taken from it"):
            job.using(connection=source).enqueue()
    with pytest.raises(ConfigError, match="the session has no single engine"):
        job.using(connection=Session()).enqueue()


def test_an_event_listener_of_an_async_session_can_enqueue(url):
    app, job = job_on(url)

    async def main():
        engine = create_async_engine(url.replace(":", "+asyncpg:" if "postgres" in url else "+aiosqlite:", 1))
        async with AsyncSession(engine) as session:
            event.listen(session.sync_session, "before_commit", lambda s: job.using(connection=s).enqueue())
            await session.execute(text("SELECT 1"))
            await session.commit()
        await engine.dispose()

    asyncio.run(main())
    assert len(app.runs()) == 1


def test_a_connection_that_streams_its_results_can_be_joined(postgres_url):
    app, job = job_on(postgres_url)
    engine = engine_for(postgres_url, execution_options={"stream_results": True, "yield_per": 5})
    with engine.begin() as connection:
        job.using(connection=connection, unique="one").enqueue()
    engine.dispose()
    assert len(app.runs()) == 1


def test_a_with_block_on_an_autocommit_psycopg2_connection_is_a_transaction(postgres_url):
    app, job = job_on(postgres_url)
    with closing(psycopg2.connect(postgres_url)) as connection:
        connection.autocommit = True
        for _ in range(2):
            with pytest.raises(KeyError), connection:
                job.using(connection=connection).enqueue_many([{}, {}])
                raise KeyError
    assert app.runs() == []


def test_an_asyncpg_connection_that_has_gone_back_to_its_pool_is_refused(postgres_url):
    app, job = job_on(postgres_url)

    async def main():
        async with asyncpg.create_pool(postgres_url, min_size=1) as pool:
            async with pool.acquire() as connection, connection.transaction():
                await job.using(connection=connection).aenqueue()
            with pytest.raises(ConfigError, match="gone back to its pool"):
                await job.using(connection=connection).aenqueue()
            with pytest.raises(ConfigError, match="that you have taken from it"):
                await job.using(connection=pool).aenqueue()

    asyncio.run(main())
    assert len(app.runs()) == 1


def test_a_fixture_that_rolls_back_can_assert_an_enqueue(url, caplog):
    app, job = job_on(url)
    engine = engine_for(url)
    with engine.connect() as connection, connection.begin() as outer:
        session = Session(connection)
        run_id = job.using(connection=session).enqueue()
        session.commit()
        assert [run.id for run in job.using(connection=session).runs()] == [run_id]
        assert caplog.text == ""
        assert app.runs("job") == []
        assert "use job.using(connection=...).runs()" in caplog.text
        outer.rollback()
    engine.dispose()
    assert job.runs() == []


def test_a_connection_in_a_default_simulation_is_told_the_remedy(url):
    app, job = job_on(url)
    with Simulation(app), closing(connect(url)) as connection:  # noqa: SIM117
        with pytest.raises(ConfigError, match=r"Simulation\(app, database=url\)"):
            job.using(connection=connection).enqueue()


def test_a_missing_package_is_named(programs):
    output = programs.run("""
        import sys, uuid, duly
        sys.modules["psycopg"] = sys.modules["pydantic"] = None
        app = duly.App("test", database="postgresql+asyncpg://127.0.0.1/nothing")

        @app.job
        def job(customer: uuid.UUID | None = None): ...

        for kwargs in ({}, {"customer": uuid.uuid4()}):
            try:
                job.enqueue(**kwargs)
            except duly.ConfigError as error:
                print(error)
    """)
    assert "pip install 'psycopg[binary]'" in output
    assert "pip install pydantic" in output
