"""duly fits databases as they really are."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest

from duly import App, ConfigError, DatabaseError
from duly.errors import DatabaseUnavailable
from duly.store.backends.postgres import connection as connections
from tests.support.databases import connect, sql
from tests.support.servers import ended, pgbouncer, wait_until

LEVELS = ["read committed", "repeatable read", "serializable"]


def simple(url, **settings):
    app = App("test", database=url, **settings)
    return app, app.job(name="job")(lambda: None)


def name_of(url):
    return url.rpartition("/")[2]


def schemas(url):
    return sorted(s for (s,) in sql(url, "SELECT schemaname FROM pg_tables WHERE tablename = 'duly_runs'"))


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("level", LEVELS)
def test_racing_enqueues_of_one_unique_value_get_one_id_at_any_default_isolation(
    postgres, postgres_url, level, pooled
):
    postgres.execute(f"ALTER DATABASE {name_of(postgres_url)} SET default_transaction_isolation = '{level}'")
    with pgbouncer(postgres) as through, ThreadPoolExecutor(4) as threads:
        app, job = simple(through(postgres_url) if pooled else postgres_url)
        together = threading.Barrier(4)

        def send(_):
            return [(together.wait(), job.using(unique=f"k{n}").enqueue())[1] for n in range(25)]

        first, *others = threads.map(send, range(4))
        assert (others, len(app.runs())) == ([first] * 3, 25)


@pytest.mark.parametrize("level", LEVELS)
def test_handlers_can_complete_at_any_isolation_side_by_side_and_during_a_stop(postgres_url, level):
    app, together = App("test", database=postgres_url), threading.Barrier(4)

    @app.job(retry=None)
    def report(tick):
        with psycopg.connect(postgres_url, autocommit=True) as db:
            db.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
            together.wait()
            wait_until(lambda: sql(postgres_url, "SELECT 1 FROM duly_processes WHERE leaving"))
            tick.complete(db)
            together.wait(5)
            db.execute("COMMIT")

    with app:
        report.enqueue_many([{}] * 4)
        wait_until(lambda: len(app.runs(state="running")) == 4)
        sql(postgres_url, "ANALYZE")  # The planner would now rather read the whole of such a small table.
    assert [(run.state, run.error) for run in app.runs()] == [("succeeded", None)] * 4


def test_every_table_can_be_published(postgres_url):
    sql(postgres_url, "CREATE PUBLICATION everything FOR ALL TABLES")
    app, job = simple(postgres_url)
    with app:
        assert ended(app, job.using(unique="one").enqueue()).state == "succeeded"
        assert ended(app, app.trigger("job")).state == "succeeded"
    keyless = """SELECT relname FROM pg_class c WHERE relname LIKE 'duly%' AND relkind = 'r'
                 AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
    assert sql(postgres_url, keyless) == []


def test_a_callers_connection_works_in_any_encoding_and_with_any_search_path(postgres):
    postgres.execute(
        f"CREATE DATABASE {(name := f'ascii_{uuid4().hex}')} ENCODING SQL_ASCII TEMPLATE template0"
    )
    app = App("é", database=postgres.url(name))

    @app.job(name="jöb")
    def job(word, tick):
        with psycopg.connect(app.database, options="-c search_path=nowhere") as db:
            tick.complete(db)

    with psycopg.connect(app.database, options="-c search_path=nowhere") as db:
        joined = job.using(connection=db)
        assert joined.using(unique="ü").enqueue(word="ß") == joined.using(unique="ü").enqueue(word="ß")
        for spec in ("@daily", "@yearly"):
            joined.schedule("ñ", spec, word="ß")
    with app:
        assert ended(app, app.runs()[0].id).state == "succeeded"
    assert app.get_schedule("jöb/ñ").schedule == "@yearly"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url: url + "_missing", "create the database"),
        (lambda url: url.replace("postgres@", "nobody@"), "create the role"),
        (lambda url: url + "?sslmode=require", "correct `sslmode`"),
        (lambda url: url + "?sslmode=maybe", "correct `sslmode`"),
        (lambda url: url + "?connect_timeout=soon", "correct that option"),
        (lambda url: url + "?options=-c%20no_such_setting%3D1", "correct that option"),
    ],
)
def test_a_database_that_can_never_work_is_an_error_at_start(postgres_url, change, message):
    app, job = simple(change(postgres_url))
    for use in (app.start, job.enqueue):
        with pytest.raises(DatabaseError, match=message) as caught:
            use()
        assert not isinstance(caught.value, DatabaseUnavailable)
    assert not app.health().running


@pytest.fixture
def user_url(postgres, postgres_url):
    """For a role with no rights of its own."""
    postgres.execute(f"CREATE ROLE {(role := f'user_{uuid4().hex}')} LOGIN")
    sql(postgres_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    return postgres_url.replace("postgres@", f"{role}@")


def role_of(url):
    return url.partition("//")[2].partition("@")[0]


def test_a_role_that_may_not_make_tables_is_told_how_to_get_them(postgres_url, user_url):
    with pytest.raises(DatabaseError, match=r"permission denied.*`duly migrate APP`.*migrate=False"):
        simple(user_url)[0].start()
    simple(postgres_url)[0].migrate()
    role = role_of(user_url)
    sql(postgres_url, f"GRANT USAGE ON SCHEMA duly TO {role}")
    sql(postgres_url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA duly TO {role}")
    app, job = simple(user_url, migrate=False)
    with app:
        assert ended(app, job.enqueue()).state == "succeeded"


def test_new_tables_go_in_the_schema_duly_unless_that_may_not_be_made(postgres_url, user_url):
    sql(postgres_url, f"GRANT CREATE ON SCHEMA public TO {role_of(user_url)}")
    simple(user_url)[1].enqueue()
    assert schemas(postgres_url) == ["public"]
    sql(postgres_url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    simple(postgres_url)[1].enqueue()
    assert schemas(postgres_url) == ["duly"]


def test_tables_are_used_where_they_are_and_two_sets_are_an_error(postgres_url):
    sql(postgres_url, "CREATE SCHEMA tenant")
    with_path = f"{postgres_url}?options=-c%20search_path%3Dmissing,tenant,public"
    first = simple(with_path)[1].enqueue()
    assert [run.id for run in simple(postgres_url)[0].runs()] == [first]
    odd = 'Odd "name"; :app $1 %s'
    app, job = simple(postgres_url, schema=odd)
    with app:
        assert ended(app, job.enqueue()).state == "succeeded"
    assert schemas(postgres_url) == [odd, "tenant"]
    with pytest.raises(DatabaseError, match=r"several schemas \(Odd.*, tenant\); pass App\(schema="):
        simple(postgres_url)[0].start()
    for url in (with_path, f"{postgres_url}?schema=tenant"):
        assert [run.state for run in simple(url)[0].runs()] == ["queued"]


def test_a_role_and_search_path_in_the_url_work_through_pgbouncer(postgres, postgres_url, user_url):
    sql(postgres_url, f"CREATE SCHEMA tenant AUTHORIZATION {role_of(user_url)}")
    with pgbouncer(postgres) as through:
        options = f"-c%20role%3D{role_of(user_url)}%20-c%20search_path%3Dtenant"
        app, job = simple(f"{through(postgres_url)}?options={options}")
        with app:
            assert ended(app, job.enqueue()).state == "succeeded"
        with psycopg.connect(through(postgres_url)) as db:
            assert db.execute("SELECT current_user, current_setting('enable_seqscan')").fetchall() == [
                ("postgres", "on")
            ]
    owners = sql(postgres_url, "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'duly_runs'")
    assert owners == [("tenant", role_of(user_url))]


def test_a_unique_value_that_an_open_transaction_holds_is_named(postgres_url, monkeypatch):
    monkeypatch.setattr(connections, "LOCK_TIMEOUT", 0.2)
    app, job = simple(postgres_url)
    with connect(postgres_url) as db:
        job.using(unique="order-7", connection=db).enqueue()
        with pytest.raises(
            DatabaseError,
            match="another open transaction has enqueued `job` with the `unique` value `order-7`",
        ):
            job.using(unique="order-7").enqueue()
    assert len(app.runs()) == 1


@pytest.mark.parametrize(
    ("scheme", "query"),
    [
        ("postgres", "pgbouncer=true&connection_limit=1"),
        ("postgresql", "supa=base-pooler.x&sslmode=disable"),
        ("postgresql", "schema=public"),
        ("postgresql+asyncpg", "ssl=disable&prepared_statement_cache_size=0"),
    ],
)
def test_the_urls_that_hosts_give_out_work(postgres_url, scheme, query):
    app, job = simple(f"{postgres_url.replace('postgresql', scheme)}?{query}")
    with psycopg.connect(app.database) as db:
        job.using(connection=db).enqueue()
    assert schemas(postgres_url) == ["public" if "schema" in query else "duly"]


def test_an_unknown_option_of_a_url_is_named():
    with pytest.raises(ConfigError, match="the option `pool_size`"):
        simple("postgresql://me:hunter2@127.0.0.1/db?pool_size=3")[1].enqueue()


@pytest.mark.parametrize("has_tables", [False, True])
def test_a_deferred_sqlite_transaction_waits_for_the_writer_before_it(sqlite_url, has_tables):
    app, job = simple(sqlite_url)
    path = sqlite_url.removeprefix("sqlite:///")
    sql(sqlite_url, "CREATE TABLE orders (n)")
    if has_tables:
        app.migrate()
    with (
        closing(sqlite3.connect(path, check_same_thread=False)) as writer,
        closing(sqlite3.connect(path)) as db,
    ):
        writer.execute("INSERT INTO orders VALUES (1)")
        db.text_factory = bytes
        db.execute("BEGIN")
        threading.Timer(0.2, writer.commit).start()
        job.using(connection=db, unique="one").enqueue()
        db.commit()
        assert db.text_factory is bytes
    assert len(app.runs()) == 1


@pytest.mark.parametrize(
    ("version", "safe"),
    [("3.40.1", False), ("3.44.6", True), ("3.45.1", False), ("3.50.6", False), ("3.50.7", True),
     ("3.51.2", False), ("3.51.3", True), ("3.52.0", True)],
)  # fmt: skip
def test_a_new_file_gets_wal_only_where_its_reset_bug_is_fixed(version, safe, sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", tuple(map(int, version.split("."))))
    simple(sqlite_url)[1].enqueue()
    assert sql(sqlite_url, "PRAGMA journal_mode") == [("wal" if safe else "delete",)]


@pytest.mark.parametrize("version", [(3, 40, 1), (3, 52, 0)])
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_the_mode_of_a_users_own_file_is_left_alone(sqlite_url, monkeypatch, caplog, mode, version):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    sql(sqlite_url, f"PRAGMA journal_mode = {mode}")
    sql(sqlite_url, "CREATE TABLE orders (n)")
    app, job = simple(sqlite_url)
    with app:
        ended(app, job.enqueue())
    assert sql(sqlite_url, "PRAGMA journal_mode") == [(mode,)]
    assert ("can corrupt" in caplog.text) == (mode == "wal" and version < (3, 50))


def test_the_log_of_a_file_that_is_held_open_stays_small(sqlite_url):
    with closing(connect(sqlite_url)) as held:
        held.execute("PRAGMA journal_mode = WAL").execute("CREATE TABLE orders (n)")
        job = App("test", database=sqlite_url).job(name="job")(lambda text: None)
        for _ in range(60):
            job.enqueue(text="x" * 500_000)
        assert os.path.getsize(sqlite_url.removeprefix("sqlite:///") + "-wal") < 8_000_000


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_file_that_is_deleted_under_a_worker_is_an_error(sqlite_url, tmp_path, mode):
    sql(sqlite_url, f"PRAGMA journal_mode = {mode}")
    app, job = simple(sqlite_url, lease=0.9)
    with app:
        for path in tmp_path.iterdir():
            path.unlink()
        wait_until(lambda: any("deleted or replaced" in problem for problem in app.health().problems))
        with pytest.raises(DatabaseError, match="deleted or replaced"):
            job.enqueue()
    assert not (tmp_path / "duly.db").exists()
    app.disconnect()
    assert job.enqueue() == 1


def test_commits_reach_the_disk_on_macos_too(sqlite_url):
    app, _ = simple(sqlite_url)
    assert app._client.write(lambda tx: tx.run_as_written("PRAGMA fullfsync")) == [(1,)]
