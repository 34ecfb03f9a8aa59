"""No work is lost or doubled."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import psycopg
import pytest

from duly import App, ConfigError, DatabaseError, LeaseLost, Retry, Schedule
from duly.testing import Simulation
from tests.chaos.proxy import Proxy
from tests.support.databases import connect, sql
from tests.support.servers import ended, wait_until
from tests.support.timing import DAY, HOUR, MINUTE, START, Cluster, at, forever, offset, periods


async def cancel_after(steps, coroutine):
    """Cancel it at that `await`. Gives whether it had finished before then."""
    task = asyncio.ensure_future(coroutine)
    for _ in range(steps):
        await asyncio.sleep(0)
    finished = not task.cancel()
    await asyncio.wait([task])
    return finished


@pytest.mark.parametrize("write", ["acomplete", "aenqueue", "aschedule"])
def test_a_write_that_is_cancelled_at_any_await_goes_with_its_transaction(postgres_url, write):
    sql(postgres_url, "CREATE TABLE ledger (step INTEGER)")
    app = App("test", database=postgres_url, concurrency=1)
    follow_up = app.job(name="follow_up", queue="unserved")(lambda step: None)

    @app.job(retry=None)
    async def pay(step, tick):
        async def transaction():
            async with db.transaction():
                await db.execute(f"INSERT INTO ledger VALUES ({step})")
                joined = follow_up.using(connection=db)
                if write == "acomplete":
                    await tick.acomplete(db)
                else:
                    await (
                        joined.aenqueue(step=step)
                        if write == "aenqueue"
                        else joined.aschedule(step, "@yearly", step=step)
                    )

        async with await psycopg.AsyncConnection.connect(postgres_url, autocommit=True) as db:
            finished = await cancel_after(step, transaction())
            await asyncio.sleep(0.002)  # A thread would be using the connection now.
        assert finished

    with app:
        runs = [ended(app, pay.enqueue(step=step)) for step in [*range(1, 200, 5), 100_000]]
    found = {
        "acomplete": [run for run in runs if run.state == "succeeded"],
        "aenqueue": app.runs("follow_up"),
        "aschedule": app.schedules(kind="stored"),
    }[write]
    committed = sorted(step for (step,) in sql(postgres_url, "SELECT step FROM ledger"))
    assert sorted(each.kwargs["step"] for each in found) == committed
    assert 0 < len(committed) < len(runs)


def test_a_callers_connection_is_used_in_the_callers_own_thread(postgres_url):
    job, threads = App("test", database=postgres_url).job(name="job")(lambda: None), set()

    class Watched(psycopg.Connection):
        def wait(self, *arguments, **keywords):
            threads.add(threading.current_thread())
            return super().wait(*arguments, **keywords)

    with Watched.connect(postgres_url) as db:
        asyncio.run(job.using(connection=db).aenqueue())
    assert threads == {threading.current_thread()}


def every_minute(cluster, kind="job", name="job", **options):
    app, ticks = App("test"), []
    job = getattr(app, kind)("* * * * *" if name == "job" else None, name="job", **options)(
        lambda tick: ticks.append(tick)
    )
    cluster.start(app)
    if name != "job":
        job.schedule("stored", "* * * * *")
    return app, ticks


def paused_from_70_to_370(cluster, app):
    cluster.advance(70)
    app.pause("job")
    cluster.advance(300)


@pytest.mark.parametrize("overlap", ["wait", "skip", "allow"])
@pytest.mark.parametrize("kind", ["job", "local"])
def test_with_missed_all_each_tick_of_a_pause_gets_its_run(cluster, kind, overlap):
    app, ticks = every_minute(cluster, kind, missed="all", overlap=overlap)
    paused_from_70_to_370(cluster, app)
    app.resume("job")
    cluster.advance(50)
    assert sorted(periods(ticks)) == [(start, start + 60, 1) for start in range(0, 420, 60)]


@pytest.mark.parametrize("kind", ["job", "local"])
def test_skip_passes_over_the_ticks_of_a_pause(cluster, kind):
    app, ticks = every_minute(cluster, kind, missed="all")
    paused_from_70_to_370(cluster, app)
    app.resume("job", skip=True)
    cluster.advance(50)
    assert periods(ticks) == [(0, 60, 1), (60, 420, 6)]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_backfill_leaves_out_the_ticks_that_are_still_to_come(cluster, resumed):
    app, ticks = every_minute(cluster, missed="all")
    paused_from_70_to_370(cluster, app)
    if resumed:
        app.resume("job")
    assert app.backfill("job", at(0), at(370), dry_run=True) == app.backfill("job", at(0), at(370)) == 1
    app.resume("job")
    cluster.advance(1)
    assert sorted(offset(tick.at) for tick in ticks) == [60, 60, 120, 180, 240, 300, 360]


@pytest.mark.parametrize("name", ["job", "job/stored"])
@pytest.mark.parametrize("options", [{}, {"missed": "all"}, {"max_delay": 30}, {"overlap": "allow"}])
@pytest.mark.parametrize(
    ("backfilled", "afterwards"),
    [
        ((60, 370), [(360, 420, 1)]),
        ((60, 180), [(180, 420, 4)]),
        ((120, 240), [(60, 120, 1), (240, 420, 3)]),
        ((240, 370), [(60, 240, 3), (360, 420, 1)]),
    ],
)
def test_paused_ticks_that_were_backfilled_are_not_covered_again(
    cluster, name, options, backfilled, afterwards
):
    app, _ = every_minute(cluster, name=name, **options)
    paused_from_70_to_370(cluster, app)
    app.resume("job", skip=True)
    app.backfill(name, *map(at, backfilled))
    cluster.advance(50)
    runs = app.runs()[::-1]
    assert periods(run for run in runs if run.origin == "tick") == [(0, 60, 1), *afterwards]
    assert {run.state for run in runs} == {"succeeded"}
    assert sum(run.count for run in runs) == 7


def test_a_month_that_was_paused_and_backfilled_is_billed_once():
    app, billed = App("test"), []
    app.job("0 0 1 * *", name="bill")(lambda tick: billed.append((tick.since.month, tick.at.month)))
    with Simulation(app, datetime(2027, 3, 15, tzinfo=UTC)) as sim:
        sim.advance(30 * DAY)
        app.pause("bill")
        sim.advance(30 * DAY)
        app.backfill("bill", datetime(2027, 4, 2, tzinfo=UTC), sim.now)
        app.resume("bill")
        sim.advance(30 * DAY)
    assert billed == [(3, 4), (4, 5), (5, 6)]


@pytest.mark.parametrize("options", [{}, {"max_delay": 5}])
def test_ticks_of_an_outage_that_were_backfilled_are_not_covered_again(cluster, options):
    app, ticks = every_minute(cluster, **options)
    cluster.advance(70)
    cluster.stop(app)
    cluster.advance(120)
    app.backfill("job", at(60), at(190))
    cluster.start(app)
    cluster.advance(50)
    assert periods(ticks) == [(start, start + 60, 1) for start in range(0, 240, 60)]


@pytest.mark.parametrize(("skip", "covered"), [(False, [60, 120, 180, 240, 360]), (True, [60, 360])])
def test_a_schedule_that_changes_during_a_pause_keeps_the_ticks_of_both_definitions(cluster, skip, covered):
    app, ticks = App("test"), []
    job = app.job(name="job", missed="all")(lambda tick: ticks.append(tick))
    cluster.start(app)
    job.schedule("stored", "* * * * *")
    cluster.advance(70)
    app.pause("job/stored")
    cluster.advance(120)
    job.schedule("stored", "*/2 * * * *")
    cluster.advance(60)
    app.resume("job/stored", skip=skip)
    cluster.advance(110)
    assert [offset(tick.at) for tick in ticks] == covered
    assert [offset(tick.since) for tick in ticks] == [0, *covered[:-1]]


def test_a_cancelled_run_is_no_twin(cluster):
    app, built = App("test"), []

    @app.job
    async def build(commit):
        try:
            await asyncio.sleep(100)
            built.append(commit)
        finally:
            await asyncio.sleep(5)

    cluster.start(app)
    first = build.using(unique="repo").enqueue(commit="old")
    cluster.advance(1)
    app.cancel(first)
    second = build.using(unique="repo").enqueue(commit="new")
    cluster.advance(200)
    assert (second != first, built, app.get_run(first).state) == (True, ["new"], "cancelled")


def test_a_handler_that_has_completed_can_enqueue_itself_with_its_own_unique_value(cluster):
    app = App("test")

    @app.job
    def page(number, tick):
        with closing(connect(cluster.url)) as db:
            tick.complete(db)
            if number < 3:
                page.using(unique="sync", connection=db).enqueue(number=number + 1)
            db.commit()

    cluster.start(app)
    page.using(unique="sync").enqueue(number=1)
    cluster.advance(1)
    assert [(run.kwargs["number"], run.state) for run in app.runs()] == [(n, "succeeded") for n in (3, 2, 1)]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("delay", [0, 5])
def test_a_waiting_twin_does_not_start_before_the_callers_transaction_ends(postgres_url, delay, ending):
    app, started = App("test"), []
    index = app.job(name="index")(lambda name: started.append((name, cluster.now)))
    with Cluster(postgres_url) as cluster, connect(postgres_url) as db:
        cluster.attach(app)
        twin = index.using(unique="doc", delay=delay, priority=1).enqueue(name="twin")
        index.using(delay=delay).enqueue(name="other")
        assert index.using(unique="doc", connection=db).enqueue(name="dropped") == twin
        cluster.start(app)
        cluster.advance(13)
        assert started == [("other", delay)]
        getattr(db, ending)()
        cluster.advance(1)
        assert [name for name, _ in started] == ["other", "twin"]


@pytest.mark.parametrize(("looks", "state"), [(False, "succeeded"), (True, "cancelled")])
def test_a_cancelled_run_is_running_until_its_handler_ends(url, looks, state):
    app, began, release, ticks = App("test", database=url), threading.Event(), threading.Event(), []

    @app.job
    def job(tick):
        ticks.append(tick)
        began.set()
        release.wait()
        return looks and tick.cancelled

    with app:
        run_id = job.enqueue()
        began.wait()
        app.cancel(run_id)
        run = app.get_run(run_id)
        assert (run.state, run.stopping, app.runs(state="running"), app.stats()[0].running) == (
            "running",
            True,
            [run],
            1,
        )
        with pytest.raises(ConfigError, match="still stopping"):
            app.retry(run_id)
        with closing(connect(url)) as db, pytest.raises(LeaseLost):
            ticks[0]._receipt.complete(db)
        wait_until(lambda: ticks[0]._notes.should_stop)
        release.set()
        run = ended(app, run_id)
    assert (run.state, run.stopping, len(run.attempts), len(ticks)) == (state, False, 1, 1)


def test_a_schedule_is_stored_although_the_pruner_is_deleting_its_old_row(postgres_url):
    app = App("test", database=postgres_url)
    job = app.job(name="job")(lambda: None)
    job.schedule("a", "@daily")
    job.unschedule("a")
    with connect(postgres_url) as pruner:
        pruner.execute("SELECT 1 FROM duly.duly_schedules WHERE removed FOR UPDATE")
        storing = threading.Thread(target=job.schedule, args=("a", "@hourly"))
        storing.start()
        wait_until(lambda: sql(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        pruner.execute("DELETE FROM duly.duly_schedules WHERE removed")
    storing.join()
    assert app.get_schedule("job/a").schedule == "@hourly"


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("calendar", [None, lambda day: True], ids=["removed", "loosened"])
def test_a_calendar_that_is_removed_or_loosened_goes_on_from_the_deploy(cluster, calendar, rolling):
    def version(open_on):
        app = App("test")
        app.job(Schedule("@hourly", open_on=open_on), name="job", missed="all")(lambda: None)
        return app

    old = cluster.start(version(lambda day: day >= (START + timedelta(days=5)).date()))
    cluster.advance(2.5 * HOUR)
    new = version(calendar)
    for step, app in [(cluster.stop, old), (cluster.start, new)][:: -1 if rolling else 1]:
        step(app)
        cluster.advance(15)
    cluster.advance(2 * HOUR)
    assert [offset(run.at) / HOUR for run in new.runs()] == [4, 3]


def test_a_process_whose_connections_go_silent_keeps_its_lease(postgres_url):
    with closing(Proxy(urlsplit(postgres_url).port)) as proxy:
        wired = App(
            "test", database=postgres_url.replace(str(urlsplit(postgres_url).port), str(proxy.port)), lease=3
        )
        direct, attempts = App("test", database=postgres_url, lease=3, concurrency=0), []
        for app in (wired, direct):
            app.job("* * * * * *", name="beat")(lambda: None)

            @app.job
            async def long(tick):
                attempts.append(tick.attempt)
                await forever()

        with wired, direct:
            run_id = long.enqueue()
            wait_until(lambda: len(direct.runs("beat", "succeeded")) > 3)
            proxy.silence_connections()
            before = len(direct.runs("beat", "succeeded"))
            wait_until(lambda: len(direct.runs("beat", "succeeded")) > before + 3, 20)
            assert (attempts, direct.get_run(run_id).errors) == ([1], [])
            direct.cancel(run_id)


def test_tables_that_vanish_are_an_error_and_are_not_made_anew(url, caplog):
    app = App("test", database=url, lease=0.9)
    job = app.job(name="job")(lambda: None)
    with app:
        if url.startswith("sqlite"):
            for (name,) in sql(url, "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE duly%'"):
                sql(url, f"DROP TABLE {name}")
        else:  # A DROP of all the tables could lose a deadlock with the app.
            sql(url, "ALTER SCHEMA duly RENAME TO gone")
            sql(url, "DROP TABLE gone.duly_schema")
        wait_until(lambda: any("vanished" in problem for problem in app.health().problems))
        with pytest.raises(DatabaseError, match="vanished or changed"):
            job.enqueue()
        if url.startswith("sqlite"):
            with closing(connect(url)) as db, pytest.raises(DatabaseError, match="vanished or changed"):
                job.using(connection=db).enqueue()
        assert App("other", database=url).migrate(dry_run=True)
        App("other", database=url).migrate()
        wait_until(lambda: any("they were replaced" in problem for problem in app.health().problems))
    assert "waiting for the database" not in caplog.text


def test_a_rollback_of_the_very_first_enqueue_does_not_count_as_tables_that_vanished(sqlite_url):
    app = App("test", database=sqlite_url)
    job = app.job(name="job")(lambda: None)
    with closing(connect(sqlite_url)) as db:
        for ending in (db.rollback, db.commit):
            job.using(connection=db).enqueue_many([{}])
            job.using(connection=db).enqueue()
            ending()
    assert len(app.runs()) == 2


def test_alembic_leaves_the_tables_alone(postgres_url):
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext
    from sqlalchemy import MetaData, create_engine

    App("test", database=postgres_url).migrate()
    engine = create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), MetaData()) == []
    engine.dispose()


def test_the_options_of_an_sqlite_url_are_no_part_of_the_files_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    App("test", database="sqlite+pysqlite:///shop.db?check_same_thread=False&timeout=5").migrate()
    assert {path.name.removesuffix("-journal") for path in tmp_path.iterdir()} <= {
        "shop.db",
        "shop.db-wal",
        "shop.db-shm",
    }
    with pytest.raises(ConfigError, match="the option `mode`"):
        App("test", database="sqlite:///shop.db?mode=ro")
    sqlite3.connect("old.db?timeout=5").execute("CREATE TABLE made_by_mistake (n)").connection.close()
    with pytest.raises(ConfigError, match=r"rename it to `old\.db`"):
        App("test", database="sqlite:///old.db?timeout=5")


@pytest.mark.parametrize(
    "path", [":memory:", ":memory:?cache=shared", "file::memory:", "file:a?mode=memory", "file:"]
)
def test_a_database_in_memory_is_refused(path):
    with pytest.raises(ConfigError, match="is in memory"):
        App("test", database=f"sqlite:///{path}")


@pytest.mark.parametrize("process", [False, True])
def test_the_database_option_redirects_only_the_app_that_the_command_names(programs, tmp_path, process):
    programs.write("other.py", """
        import duly
        app = duly.App("other", database="sqlite:///other.db")
        mail = app.job(name="mail")(lambda when: None)
    """)  # fmt: skip
    programs.write("main.py", f"""
        import duly
        from other import mail
        app = duly.App("main", database="sqlite:///unused.db")

        @app.job(process={process}, retry=None)
        def forward():
            mail.enqueue(when="in a handler")
            print("uses", app.database_label)

        forward.schedule("stored at import", "@yearly")
        if __name__ == "main" and not app.runs():
            mail.enqueue(when="at import")
            forward.enqueue()
    """)  # fmt: skip
    worker = programs.python("-m", "duly", "run", "main.py", "--database", "sqlite:///chosen.db")
    wait_until(lambda: worker.find("forward succeeded"))
    assert worker.find("uses .*/(.*)") == ["chosen.db"]
    assert not (tmp_path / "unused.db").exists()
    assert sql(f"sqlite:///{tmp_path}/chosen.db", "SELECT DISTINCT app FROM duly_runs") == [("main",)]
    assert len(sql(f"sqlite:///{tmp_path}/other.db", "SELECT id FROM duly_runs")) == 2


def test_a_result_waits_for_the_transaction_that_completed_it_and_says_so(postgres_url, caplog):
    app = App("test")
    with Cluster(postgres_url) as cluster, connect(postgres_url) as db:
        job = app.job(name="job", retry=Retry())(lambda tick: tick.complete(db))
        cluster.start(app)
        run_id = job.enqueue()
        cluster.advance(MINUTE)
        assert "an open transaction has locked it" in app.get_run(run_id).waiting_for
        assert f"job is blocked: run {run_id} is stuck" in caplog.text
        db.commit()
        cluster.advance(1)
        assert (app.get_run(run_id).state, app.get_schedule("job").blocked) == ("succeeded", None)
