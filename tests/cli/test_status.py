"""`duly status` and `duly trigger` tell the truth about who is there."""

import json
from pathlib import Path

import pytest

from duly import App
from duly.crontab import Crontab
from tests.support.databases import sql
from tests.support.timing import HOUR, MINUTE


@pytest.fixture
def failing():
    """The names whose runs fail."""
    return set()


@pytest.fixture
def make(failing):
    def make_app(**options):
        app = App("shop", **options)

        def work(tick):
            assert tick.name not in failing

        app.job("@hourly", name="hourly", retry=None, max_delay=MINUTE)(work)
        app.report = app.job(name="report", retry=None)(work)
        return app

    return make_app


@pytest.fixture
def problems(duly):
    def probe(*args, app=None):
        result = duly("status", *args, "--json", app=app)
        found = json.loads(result.out)["problems"]
        assert result.status == bool(found)
        return " ".join(found)

    return probe


def test_a_failure_counts_until_a_success_follows_or_it_is_dismissed(cluster, make, failing, problems):
    app = cluster.start(make())
    assert problems(app=app) == ""
    failing.add("hourly")
    cluster.advance(HOUR)
    assert "`hourly` failed in run 1" in problems(app=app)
    app.cancel(1)
    assert problems(app=app) == ""
    cluster.advance(HOUR)
    assert "`hourly` failed in run 2" in problems(app=app)
    failing.clear()
    cluster.advance(HOUR)
    assert problems(app=app) == ""


def test_one_stored_schedules_success_does_not_hide_anothers_failure(cluster, make, failing, problems):
    app = cluster.start(make())
    app.report.schedule_many([("bad", "1 0 * * *", None), ("good", "2 0 * * *", None)])
    failing.add("report/bad")
    cluster.advance(3 * MINUTE)
    assert "`report/bad` failed" in problems(app=app)
    app.report.unschedule("bad")
    assert problems(app=app) == ""


def test_a_missed_tick_counts_until_a_success_follows(cluster, make, problems):
    cluster.stop(app := cluster.start(make()))
    cluster.advance(1.5 * HOUR)
    assert "no process is running" in problems(app=app)
    cluster.start(app)
    assert "`hourly` missed its tick of 2027-01-01 01:00" in problems(app=app)
    app.trigger("hourly")
    cluster.advance(1)
    assert problems(app=app) == ""


def test_a_paused_job_is_shown_and_is_no_problem(duly, cluster, make):
    app = cluster.start(make())
    app.pause("hourly")
    result = duly("status", app=app)
    assert (result.status, result.err) == (0, "No problems. Paused: hourly.\n")
    assert ["hourly", "paused"] in [line.split()[:2] for line in result.out.splitlines()]
    assert [job["paused"] for job in duly("status", "--json", app=app).json["jobs"]] == [True, False]


def test_a_process_that_is_alive_but_fires_nothing(cluster, make, problems):
    app = cluster.start(make())
    scheduler = app._life.scheduler
    scheduler._supervisor.stop(scheduler._worker._ticker)
    cluster.advance(HOUR + MINUTE)
    assert "no process has fired its ticks since 2027-01-01 01:00" in problems(app=app)


def test_a_job_that_no_process_has_started_with(duly, cluster, make, problems):
    cluster.start(make())
    newer = cluster.attach(make())
    newer.job("@daily", name="fresh")(lambda: None)
    assert "`fresh` is blocked: no live process declares it" in problems(app=newer)
    assert "no live process is there to run it" in duly("trigger", "fresh", app=newer).out
    assert duly("trigger", "hourly", app=newer)[1:] == ("Enqueued run 2 of hourly.\n", "")


def test_a_trigger_that_no_process_has_a_slot_for(duly, cluster, make):
    result = duly("trigger", "hourly", "--json", app=cluster.start(make(concurrency=0)))
    assert result.json["served"] is False
    assert "serves its queue" in result.err


def test_what_cannot_be_seen_is_not_called_well(problems):
    app = App("tasks")
    app.local("@daily", name="a")(print)
    assert "/healthz" in problems(app=app)
    Path("crontab").write_text("@daily true")
    assert "--database" in problems("crontab")


def test_a_running_crontab_needs_no_flags_and_no_good_file(duly, problems, url, monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", url)
    file, text = Path("crontab"), "# duly: name=a\n@yearly date +%F\n@yearly date +%T\n"
    file.write_text(text)
    with Crontab(file, percent="literal").app as app:
        assert duly("status", "crontab").err == "No problems.\n"
        file.write_text(text + "@daily echo new\n")
        assert "no running process has read" in problems("crontab")
        file.write_text(text + "0 25 * * * typo\n")
        assert problems("crontab") == ""
        assert "crontab:4: invalid" in duly("pause", "crontab", "a").err
        assert app.get_schedule("a").paused
        run_id = duly("trigger", "crontab", "a", "--json").json["id"]
        assert [run["id"] for run in duly("runs", "crontab", "--json").json] == [run_id]
        assert len(duly("list", "crontab", "--json").json) == 2
        assert duly("check", "crontab", "--percent", "literal").status == 2


def test_a_machine_may_stand_by_for_a_rollout_but_not_for_good(duly, problems, sqlite_url, monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", sqlite_url)
    for name in ("old", "new"):
        Path(name).write_text(f"@yearly echo {name}")
    with Crontab("old", app_name="ops").app, Crontab("new", app_name="ops").app:
        for name in ("old", "new"):
            found = duly("status", name, "--app-name", "ops", "--json").json
            assert [process["stands_by"] for process in found["processes"]] == [True, False]
        sql(sqlite_url, "UPDATE duly_versions SET in_force_since = in_force_since - 7200")
        assert "still has another version" in problems("old", "--app-name", "ops")


def test_another_file_with_the_same_name_does_not_act_on_the_one_that_runs(duly, sqlite_url, monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", sqlite_url)
    for name in ("web", "db"):
        Path(name).mkdir()
        Path(name, "crontab").write_text(f"# duly: name=backup\n@yearly echo {name}")
    with Crontab("web/crontab").app:
        assert "--app-name" in duly("pause", "db/crontab", "backup").refusal
        Path("web/crontab").write_text("# duly: name=backup\n@yearly echo edited")
        assert duly("pause", "web/crontab", "backup").status == 0
