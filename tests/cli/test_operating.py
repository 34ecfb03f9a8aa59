"""The commands that read and change an app's database."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from duly import App
from duly.errors import DatabaseUnavailable
from duly.testing import Simulation


def billing(database=None):
    app = App("billing", database=database)

    @app.local("*/5 * * * *")
    def warm_cache(): ...

    @app.job("0 2 * * * Europe/Paris")
    def invoice_run(): ...

    @app.job("* * * * *")
    def sync(): ...

    @app.job(retry=None)
    def broken(tick):
        tick.keep_output("last words")
        raise ValueError("no \x1b[2J good")

    return app


@pytest.fixture
def app(url):
    return billing(url)


@pytest.fixture
def operate(duly, app):
    return lambda *args, **options: duly(*args, app=app, **options)


@pytest.fixture
def failed_run(app, url):
    with Simulation(app, database=url) as simulation:
        run_id = app.trigger("broken")
        simulation.advance(1)
    return run_id


def test_reading_creates_no_database(duly, folder):
    app = billing()
    listed = duly("list", "--json", app=app).json
    assert [entry["name"] for entry in listed] == ["broken", "invoice_run", "sync", "warm_cache"]
    assert datetime.fromisoformat(listed[1]["next"]) > datetime.now(UTC)
    assert duly("runs", "--json", app=app).json == []
    assert "tasks keep no history" in duly("runs", "warm_cache", app=app).err
    assert "no run has id 1" in duly("show", 1, app=app).refusal
    assert duly("status", app=app).status == 1
    assert list(folder.iterdir()) == []


def test_list_shows_local_times_and_pages(duly):
    app = billing()
    [line] = [line for line in duly("list", app=app).out.splitlines() if line.startswith("invoice_run")]
    assert " CET (in " in line or " CEST (in " in line
    assert [e["name"] for e in duly("list", "--after", "invoice_run", "-n", 1, "--json", app=app).json] == [
        "sync"
    ]
    assert [e["name"] for e in duly("list", "--search", "WARM", "--json", app=app).json] == ["warm_cache"]


def test_the_database_flag_wins(duly, monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", "sqlite:///variable.db")
    assert (
        duly("trigger", "sync", "--database", "sqlite:///flag.db", app=billing("sqlite:///code.db")).status
        == 0
    )
    assert [path.name for path in Path().glob("*.db")] == ["flag.db"]


def test_trigger_and_cancel(operate, app):
    result = operate("trigger", "invoice_run", "--json")
    run_id = result.json["id"]
    assert "no process is running" in result.err
    assert [(run["id"], run["state"]) for run in operate("runs", "--json").json] == [(run_id, "queued")]
    assert operate("cancel", run_id).out == f"Run {run_id} of invoice_run is cancelled.\n"
    assert app.get_run(run_id).state == "cancelled"


def test_pause_and_resume(operate, app):
    assert operate("pause", "invoice_run").status == 0
    assert app.get_schedule("invoice_run").paused
    assert "paused" in operate("list").out
    assert "its next tick is at" in operate("resume", "invoice_run").out
    assert not app.get_schedule("invoice_run").paused
    assert "Blocked: invoice_run: no live process declares it" in operate("list", "--blocked").out


def test_all_of_a_jobs_failures_are_retried_at_once(operate, app):
    with Simulation(app, database=app.database) as sim:
        ids = [app.trigger("broken") for _ in range(3)]
        sim.advance(1)  # On PostgreSQL a turn may pass on after a short wait for a row's lock.
    assert operate("retry", "--failed", "broken", "--json").json["ids"] == ids
    assert [run.state for run in app.runs("broken")] == ["queued"] * 3
    assert "either RUN_ID or --failed" in operate("retry").refusal


def test_a_failure_is_listed_shown_and_retried(operate, app, failed_run):
    assert "ValueError: no \\x1b[2J good" in operate("runs", "--state", "failed").out
    assert "failed" in operate("list", "--search", "broken").out
    shown = operate("show", failed_run).out
    assert "last words" in shown
    assert "in broken" in shown
    assert "\x1b" not in shown
    assert operate("show", failed_run, "--json").json["attempts"][0]["output"] == "last words"
    assert f"`broken` failed in run {failed_run}" in operate("status").err
    assert operate("retry", failed_run, "--json").json["state"] == "queued"
    assert "only a failed or cancelled run" in operate("retry", failed_run).refusal


@pytest.mark.parametrize(("answer", "status", "made"), [("y\n", 0, 3), ("n\n", 1, 0), ("", 1, 0)])
def test_backfill_asks_first(duly, sqlite_url, answer, status, made):
    app = billing(sqlite_url)
    result = duly("backfill", "invoice_run", "2025-01-01T02:00", "2025-01-04T02:00", answer=answer, app=app)
    assert "Enqueue 3 runs of invoice_run" in result.err
    assert result.status == status
    assert sorted(run.at for run in app.runs()) == [
        datetime(2025, 1, 2 + n, 1, tzinfo=UTC) for n in range(made)
    ]


def test_a_long_backfill_makes_each_run_once(operate, app):
    period = ("sync", "2025-01-01", "2025-01-08T00:00:30")
    assert operate("backfill", *period, "--dry-run", "--json").json["runs"] == 10_080
    assert app.runs() == []
    assert operate("backfill", *period, "--yes", "--json").json["runs"] == 10_080
    start = datetime(2025, 1, 1, tzinfo=UTC)
    assert [run.at for run in app.runs(limit=20_000)] == [
        start + timedelta(minutes=n) for n in range(10_080, 0, -1)
    ]


def test_a_backfill_that_is_cut_off_says_where_to_go_on(duly, sqlite_url, monkeypatch):
    app = billing(sqlite_url)
    backfill = app.backfill

    def failing_after_one_batch(*args, **options):
        if app.runs(limit=1):
            raise DatabaseUnavailable("the database has gone")
        return backfill(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(app, "backfill", failing_after_one_batch)
        result = duly("backfill", "sync", "2025-01-01", "2025-01-05", "-y", app=app)
    assert result.status == 1
    rest = result.err.split("START at ")[1].split()[0]
    assert duly("backfill", "sync", rest, "2025-01-05", "-y", app=app).status == 0
    times = [run.at for run in app.runs(limit=20_000)]
    assert len(times) == len(set(times)) == 4 * 1440


def test_forget(duly, app, url, failed_run):
    newer = App("billing", database=url)
    newer.job(name="sync")(lambda: None)
    assert duly("forget", "broken", answer="n\n", app=newer).status == 1
    assert len(app.runs("broken")) == 1
    assert duly("forget", "broken", "--yes", "--json", app=newer).json == {"name": "broken", "runs": 1}
    assert app.runs("broken") == []


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["pause", "invoice"], "did you mean `invoice_run`?"),
        (["runs", "invoice"], "did you mean `invoice_run`?"),
        (["trigger", "warm_cache"], "is a task"),
        (["cancel", "99"], "no run has id 99"),
        (["retry", "sync"], "not a valid integer"),
        (["runs", "--before", "9" * 30], "must be the id of a run"),
        (["backfill", "sync", "2025-02-01", "2025-01-01"], "is after"),
        (["backfill", "sync", "last week"], "START `last week` is not a time"),
        (["backfill", "sync", "2020-01-01"], "the limit is 100,000"),
        (["backfill", "broken", "2025-01-01"], "no ticks to backfill"),
        (["forget", "sync", "--yes"], "still declares"),
    ],
)
def test_a_bad_request_gets_one_line(duly, sqlite_url, args, expected):
    assert expected in duly(*args, app=billing(sqlite_url)).refusal


def test_a_database_that_refuses_fails_with_one_line_and_no_password(duly, postgres_url):
    result = duly("list", "--database", f"{postgres_url}_absent?password=hunter2", app=billing())
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "hunter2" not in result.err


def test_acting_on_a_crontab_needs_a_database(duly, sqlite_url):
    Path("crontab").write_text("# duly: name=backup\n@daily true\n")
    assert "--database" in duly("trigger", "crontab", "backup").refusal
    assert duly("trigger", "crontab", "backup", "--database", sqlite_url).status == 0
    assert len(duly("runs", "crontab", "--database", sqlite_url, "--json").json) == 1
    assert duly("runs", "crontab", "--database", sqlite_url, "--app-name", "other", "--json").json == []
