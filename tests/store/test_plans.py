"""Statements use their indexes, counted in rows read rather than in time."""

import pytest

from duly import App, Retry
from duly.records import STATES
from tests.support.databases import sql
from tests.support.servers import wait_until
from tests.support.timing import HOUR, MINUTE, START, Cluster, at

BALLAST = 20_000
ROWS_READ = """SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes
               UNION ALL SELECT relname, seq_tup_read FROM pg_stat_user_tables"""


def grow(url):
    now, later = START.timestamp(), START.timestamp() + 1e8
    sql(
        url,
        f"""INSERT INTO duly_schedules (app, name, job, stored, spec, cursor_at, wake)
            SELECT 'test', 'report/far-' || n, 'report', TRUE, '@yearly', {now}, {later}
            FROM generate_series(1, {BALLAST}) n;
            WITH added AS (
                INSERT INTO duly_runs (app, job, name, origin, state, queue, priority, created, due, tick_at,
                                       since, ticks, schedule_id)
                SELECT 'test', 'report', 'report', 'tick', state, 'default', 0, {now}, {later}, 0, 0, 0, -n
                FROM generate_series(1, {BALLAST}) n,
                     unnest(ARRAY['succeeded', 'failed', 'queued', 'waiting_turn']) state RETURNING *
            ), queued AS (
                INSERT INTO duly_queue SELECT app, job, queue, priority, 0, due, id FROM added
                WHERE state = 'queued'
            )
            INSERT INTO duly_unique SELECT app, job, 'far-' || id, id FROM added""",
    )


@pytest.mark.parametrize("batch", [1, 30])
@pytest.mark.parametrize("statistics", ["none", "of empty tables", "of small tables"])
def test_work_does_not_grow_with_the_tables(postgres_url, statistics, batch):
    """PostgreSQL keeps a statement's plan, so one made for small tables must suit large ones."""
    app = App("test", concurrency=100)

    @app.job(retry=Retry(attempts=2, delay=1), max_delay=50)
    async def report(tick, fail=False):
        assert not fail

    def everything(cluster, turn):
        report.schedule_many(
            (n, f"{turn} * * * * *", {"fail": n == turn % 2}) for n in range(turn % 2, turn % 2 + batch)
        )
        report.enqueue_many([{}] * batch)
        report.using(unique="one", delay=1).enqueue()
        waiting = report.using(unique="one").enqueue()
        app.cancel(waiting)
        app.retry(waiting)
        app.trigger("report/1" if turn % 2 else "report/0")
        cluster.advance(MINUTE)
        assert app.get_run(waiting).state == "succeeded"
        assert app.runs(state="running") == []
        app.pause("report/1" if turn % 2 else "report/0")
        app.resume("report/1" if turn % 2 else "report/0")
        report.unschedule(turn % 2)

    with Cluster(postgres_url) as cluster:
        cluster.start(app)
        for table in ("duly_runs", "duly_schedules", "duly_queue", "duly_unique"):
            sql(postgres_url, f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
        if statistics == "of small tables":
            everything(cluster, 0)
        if statistics != "none":
            sql(postgres_url, "VACUUM ANALYZE", autocommit=True)
        everything(cluster, 1)
        everything(cluster, 2)
        grow(postgres_url)
        everything(cluster, 3)
        everything(cluster, 4)
    # A session publishes its counts when it ends.
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: not sql(postgres_url, others))
    assert {name: rows for name, rows in sql(postgres_url, ROWS_READ) if rows >= BALLAST} == {}


def test_sqlite_reads_no_history_that_it_was_not_asked_for(sqlite_url):
    app, instructions = App("test"), []
    busy = app.job(name="busy")(lambda: None)
    quiet = app.job("* * * * *", name="quiet")(lambda: None)
    with Cluster(sqlite_url) as cluster:
        cluster.attach(app)
        quiet.schedule("one", "* * * * *")
        busy.enqueue_many([{}] * 5 * BALLAST)
        sql(sqlite_url, "UPDATE duly_runs SET state = 'succeeded', started = due, finished = due")
        sql(sqlite_url, "DELETE FROM duly_queue")
        connection = app._client.database._file.connection(create=False)
        connection.set_progress_handler(lambda: instructions.append(1000), 1000)
        app.schedules()
        app.stats()
        app.timeline(at(-HOUR), at(HOUR))
        for name in ("quiet", "quiet/one"):
            for state in (None, *STATES):
                assert app.runs(name, state) == []
        cluster.start(app)
        cluster.advance(MINUTE)
        assert len(app.runs("quiet", "succeeded")) == 2
    assert 0 < sum(instructions) < 5 * BALLAST
