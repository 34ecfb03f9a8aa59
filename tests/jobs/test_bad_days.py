"""Damaged rows, awkward errors, lost leases and databases that are away."""

import asyncio
import subprocess
import sys
from contextlib import closing

import pytest

from duly import App, ConfigError, DatabaseError, Retry
from duly.errors import DatabaseUnavailable
from tests.support.databases import connect, sql
from tests.support.links import Link, cut_off
from tests.support.servers import free_port, pgbouncer, wait_until
from tests.support.timing import MINUTE, assert_tiles, forever, offset


def worker(cluster, calls, takes=0, schedule=None):
    app = App("test")

    @app.job(schedule)
    async def job(tick):
        calls.append((tick.attempt, cluster.now))
        await asyncio.sleep(takes if len(calls) == 1 else 0)

    return cluster.start(app), job


def test_an_outage_loses_no_result_and_doubles_no_work(cluster, caplog):
    calls = []
    (first, job), (second, _) = worker(cluster, calls, takes=100), worker(cluster, calls)
    links = Link(first), Link(second)
    job.enqueue()
    cluster.advance(1)
    with cut_off(links[0]):
        with cut_off(links[1]):
            cluster.advance(2 * MINUTE)
            assert "the link is down" in first.health().problems[0]
        cluster.advance(25)
    cluster.advance(MINUTE)
    assert calls == [(1, 0)]
    assert ([run.state for run in first.runs()], first.health().ok) == (["succeeded"], True)
    assert caplog.text.count("waiting for the database") == caplog.text.count("is back") == 2


def test_ticks_go_on_after_an_outage(cluster):
    app, _ = worker(cluster, [], schedule="* * * * *")
    cluster.advance(MINUTE)
    with cut_off(Link(app)):
        cluster.advance(130)
    cluster.advance(50)
    assert [offset(run.at) for run in app.runs()] == [240, 180, 60]
    assert_tiles(app.runs()[::-1])


@pytest.mark.parametrize("takes", [50, 1000])
def test_a_process_that_is_cut_off_loses_its_run_and_its_result_is_refused(cluster, takes):
    calls = []
    first, job = worker(cluster, calls, takes, "0 0 1 1 *")
    first.trigger("job")
    cluster.advance(1)
    second, _ = worker(cluster, calls)
    with cut_off(Link(first)):
        cluster.advance(MINUTE)
    cluster.advance(MINUTE)
    [run] = second.runs()
    assert [attempt for attempt, _ in calls] == [1, 2]
    assert 30 <= calls[1][1] <= 41
    assert (run.state, len(run.attempts)) == ("succeeded", 2)
    assert "stopped renewing its lease" in run.errors[0]
    assert (len(first.processes()), first.processes()[0].running) == (2, 0)
    job.enqueue()
    cluster.advance(0)
    assert len(calls) == 3


@pytest.mark.parametrize(("write", "after"), [("insert_runs", 59), ("claim", 59), ("update_each", 60)])
def test_a_commit_whose_reply_is_lost_changes_nothing(cluster, write, after):
    calls, seen = [], []
    app, _ = worker(cluster, calls, takes=1, schedule="* * * * *")
    app.on_run(seen.append)
    link = Link(app)
    cluster.advance(after)
    link.lose_reply_to = write
    cluster.advance(3)
    assert link.lose_reply_to is None
    assert [(run.state, run.attempt) for run in app.runs() + seen] == [("succeeded", 1)] * 2
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("text", "stored"),
    [("a\0b", "a\\x00b"), ("\ud800", "\\ud800"), ("x" * 10_000_000, "characters cut")],
    ids=["NUL", "surrogate", "huge"],
)
def test_any_error_can_be_stored(cluster, text, stored):
    app = App("test")

    @app.job(retry=None)
    def job():
        raise ValueError(text)

    cluster.start(app)
    job.enqueue()
    cluster.advance(0)
    [run] = app.runs(state="failed")
    assert stored in run.error
    assert len(run.attempts[0].traceback) < 17_000


@pytest.mark.parametrize(("taken_over", "calls"), [(True, []), (False, [1])])
def test_a_process_that_wakes_from_a_freeze_starts_no_run_that_it_may_have_lost(cluster, taken_over, calls):
    app, attempts = App("test"), []

    @app.job
    async def freeze():
        cluster.clock.step(40)
        if taken_over:
            sql(cluster.url, "DELETE FROM duly_processes")
            sql(cluster.url, "DELETE FROM duly_claims WHERE job = 'claimed_with_it'")

    @app.job
    async def claimed_with_it(tick):
        attempts.append(tick.attempt)

    cluster.attach(app)
    freeze.enqueue()
    claimed_with_it.enqueue()
    cluster.start(app)
    cluster.advance(MINUTE)
    assert attempts == calls


def test_a_damaged_run_fails_alone(cluster):
    app, done = App("test"), []
    job = app.job(name="job")(lambda number: done.append(number))
    cluster.attach(app)
    first, *_ = job.enqueue_many({"number": number} for number in range(3))
    sql(cluster.url, f"UPDATE duly_runs SET kwargs = '{{oops' WHERE id = {first}")
    cluster.start(app)
    assert sorted(done) == [1, 2]
    assert app.get_run(first).state == "failed"
    assert "the stored arguments cannot be read" in app.get_run(first).error


@pytest.mark.parametrize("damage", ["spec = 'nonsense'", "spec = ''", "cursor_at = -1e300"])
def test_a_damaged_schedule_is_blocked_alone(cluster, damage, caplog):
    app = App("test")
    job = app.job(name="job")(lambda: None)
    cluster.attach(app)
    job.schedule_many((name, "* * * * *", None) for name in "abc")
    sql(cluster.url, f"UPDATE duly_schedules SET {damage} WHERE name = 'job/a'")
    cluster.start(app)
    cluster.advance(2 * MINUTE)
    assert sorted(run.name for run in app.runs()) == ["job/b", "job/b", "job/c", "job/c"]
    assert "it is broken" in app.get_schedule("job/a").blocked
    assert caplog.text.count("job/a is blocked") == 1
    job.schedule("a", "* * * * *")
    cluster.advance(MINUTE)
    assert (len(app.runs("job/a")), app.get_schedule("job/a").blocked) == (1, None)


def test_a_job_that_kills_its_process_every_time_ends_up_failed(url, tmp_path):
    (tmp_path / "main.py").write_text(
        f"import os, duly\napp = duly.App('test', database={url!r}, lease=0.6)\n"
        "app.job(name='poison', retry=duly.Retry(attempts=2))(lambda: os._exit(9))\napp.run()"
    )
    app = App("test", database=url)
    app.job(name="poison")(lambda: None).enqueue()
    assert [subprocess.call([sys.executable, "main.py"], cwd=tmp_path) for _ in range(2)] == [9, 9]
    with subprocess.Popen([sys.executable, "main.py"], cwd=tmp_path) as survivor:
        try:
            [run] = wait_until(lambda: app.runs(state="failed"))
        finally:
            survivor.terminate()
    assert (survivor.returncode, len(run.errors)) == (0, 2)


def test_the_lease_is_renewed_while_a_handler_blocks_the_loop(url):
    app, renewals = App("test", database=url, lease=0.6), set()

    @app.job
    async def blocking():
        wait_until(lambda: renewals.update(sql(url, "SELECT seen FROM duly_processes")) or len(renewals) > 4)

    with app:
        blocking.enqueue()
        assert wait_until(lambda: app.runs(state="succeeded"))[0].attempt == 1


def test_a_long_lock_wait_ends_no_process(url):
    app = App("test", database=url, lease=0.9)
    job = app.job(name="job")(lambda: None)
    with app, closing(connect(url)) as connection:
        connection.execute("BEGIN EXCLUSIVE" if url.startswith("sqlite") else "LOCK duly.duly_processes")
        wait_until(lambda: not app.health().ok)
        connection.rollback()
        job.enqueue()
        assert wait_until(lambda: app.health().ok and app.runs(state="succeeded"))


def test_another_process_is_heard_directly_and_through_pgbouncer(postgres, postgres_url):
    with pgbouncer(postgres) as pooled:
        for url in (postgres_url, pooled(postgres_url)):
            # With such a lease, no renewal prompts a look.
            server, client = App("test", database=url, lease=3000), App("test", database=url)
            server.job(name="job", retry=Retry(delay=0))(lambda tick: 1 / (tick.attempt - 1))
            job = client.job(name="job")(lambda: None)
            with server:
                for _ in range(8):
                    run_id = job.enqueue()
                    wait_until(lambda: client.get_run(run_id).state == "succeeded")  # noqa: B023
                assert server.health().ok


def test_an_unreachable_server_is_waited_for_and_no_password_is_shown(caplog):
    app = App("test", database=f"postgres://me:hunter2@127.0.0.1:{free_port()}/db")
    job = app.job(name="job")(lambda: None)
    with app, pytest.raises(DatabaseUnavailable) as caught:
        job.enqueue()
    assert "waiting for the database" in caplog.text
    assert "hunter2" not in caplog.text + str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hun@ter2@127.0.0.1/db",
        "postgresql://me:hun/ter2@127.0.0.1/db",
        "postgresql://me:ter2?x@127.0.0.1/db?bad",
        "postgresql://me:ter2%zz@127.0.0.1/db",
        "mysql://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError) as caught:
        App("test", database=url).database  # noqa: B018
    assert "ter2" not in str(caught.value)


def test_a_file_that_is_not_a_database_is_left_as_it_is(tmp_path):
    (tmp_path / "notes.txt").write_text("important\n" * 100)
    app = App("test", database=f"sqlite:///{tmp_path}/notes.txt")
    app.job(name="job")(lambda: None)
    with pytest.raises(DatabaseError, match=r"notes\.txt: file is not a database"):
        app.start()
    assert (tmp_path / "notes.txt").read_text() == "important\n" * 100


def test_a_newer_schema_is_refused(url):
    old, new = App("test", database=url), App("test", database=url)
    old.job(name="job")(forever)
    new.job(name="job")(forever).enqueue()
    sql(url, "UPDATE duly_schema SET version = 99")
    with pytest.raises(DatabaseError, match="version 99, newer than this duly knows"):
        old.start()


def test_embedded_jobs_need_a_named_database(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    app = App("test")
    app.local("@daily")(forever)
    with app:
        assert app.runs() == []
    app.job(name="job")(forever)
    with pytest.raises(ConfigError, match=r"sqlite:///duly\.db.*postgresql://.*would all fire"):
        app.start()
    monkeypatch.setenv("DULY_DATABASE_URL", " ")
    with pytest.raises(ConfigError, match="DULY_DATABASE_URL is empty"):
        app.start()
    assert list(tmp_path.iterdir()) == []


def test_commits_are_durable(url):
    app = App("test", database=url)
    setting, on = ("PRAGMA synchronous", 2) if url.startswith("sqlite") else ("SHOW synchronous_commit", "on")
    assert app._client.write(lambda tx: tx.run_as_written(setting)) == [(on,)]
