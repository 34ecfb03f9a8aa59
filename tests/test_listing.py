"""Looking at schedules, runs and processes, on both databases."""

import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from duly import App, ConfigError, NotFound, Retry, Schedule
from duly.testing import Simulation
from tests.support.databases import sql

START = datetime(2027, 3, 1, 8, 0, 30, tzinfo=UTC)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


async def nothing(**_):
    pass


async def forever():
    await asyncio.sleep(1e6)


async def fail():
    raise ValueError("no")


@pytest.fixture
def app():
    return App("shop", grace=0)


@pytest.fixture
def simulate(url):
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(Simulation(app, START, database=url))


def at(clock):
    return datetime.fromisoformat(f"2027-03-01T{clock}Z")


def names(infos):
    return [info.name for info in infos]


def test_pages_and_filters_merge_tasks_jobs_and_stored_schedules(app, simulate):
    for name in ("a-task", "report.task", "z-task"):
        app.local("@daily", name=name)(nothing)
    report, other = (app.job(name=name)(nothing) for name in ("report", "report-2"))
    app.job("@hourly", name="Été")(nothing)
    simulate(app)
    report.schedule_many([(key, "@daily", None) for key in ("1", "10", "100%", "Big_One", "gone")])
    report.unschedule("gone")
    other.schedule("1", "@daily")
    everything = sorted(
        ["a-task", "report.task", "z-task", "report", "report-2", "report-2/1", "Été"]
        + [f"report/{key}" for key in ("1", "10", "100%", "Big_One")]
    )
    for limit in (1, 3, 100):
        seen = []
        while page := app.schedules(limit=limit, after=seen[-1] if seen else None):
            seen += names(page)
        assert seen == everything
    assert names(app.schedules(job="report-2")) == ["report-2", "report-2/1"]
    assert names(app.schedules(job="report", kind="stored", after="report/10")) == [
        "report/100%",
        "report/Big_One",
    ]
    assert names(app.schedules(kind="task", search="REPORT")) == ["report.task"]
    for search, found in [
        ("%", "report/100%"),
        ("_", "report/Big_One"),
        ("big", "report/Big_One"),
        ("Ét", "Été"),
    ]:
        assert names(app.schedules(search=search)) == [found]
    assert app.schedules(search="\0") == app.schedules(search="' OR 1=1 --") == []


def test_the_soonest_come_first_and_paused_ones_do_not_crowd_them_out(app, simulate):
    for minute in (9, 3, 12):
        app.local(f"{minute} * * * *", name=f"task-{minute}")(nothing)
    app.job("5 * * * *", name="job")(nothing)
    app.job("disabled", name="off")(nothing)
    report, paused = (app.job(name=name)(nothing) for name in ("report", "paused"))
    simulate(app)
    report.schedule_many([(minute, f"{minute} * * * *", None) for minute in (7, 2, 30)])
    paused.schedule_many([(n, "1 * * * *", None) for n in range(5)])
    app.pause("paused")
    assert names(app.schedules(order="next", limit=2, upcoming=0)) == ["report/2", "task-3"]
    assert names(app.schedules(order="next"))[2:] == ["job", "report/7", "task-9", "task-12", "report/30"]
    assert {info.paused for info in app.schedules(job="paused")} == {True}


def test_a_schedule_has_its_timing_arguments_and_results(app, simulate):
    report = app.job(name="report", kwargs={"format": "pdf"}, description="Sales")(nothing)
    app.job("* * * * *", name="broken", retry=None)(fail)
    sim = simulate(app)
    report.schedule("tokyo", "5 17 * * * (Asia/Tokyo)", tenant=1)
    report.schedule("idle", "@yearly")
    sim.advance(15 * MINUTE)
    info = app.get_schedule("report/tokyo", upcoming=2)
    assert (info.kind, info.job, info.timezone, info.description) == (
        "stored",
        "report",
        "Asia/Tokyo",
        "Sales",
    )
    assert info.kwargs == {"format": "pdf", "tenant": 1}
    assert info.upcoming == (at("08:05") + 24 * HOUR, at("08:05") + 48 * HOUR)
    assert (info.recent, info.last_run.at) == (("succeeded",), at("08:05"))
    assert app.get_schedule("report").last_run == info.last_run
    assert app.get_schedule("report/idle").last_run is None
    broken = app.get_schedule("broken")
    assert (broken.recent, broken.last_run.at) == (("failed",) * 12, at("08:15"))


def test_a_calendar_shapes_the_coming_ticks(app, simulate):
    app.job(Schedule("0 9 * * *", open_on=lambda day: day.day % 2 == 0), name="even")(nothing)
    simulate(app)
    assert [tick.day for tick in app.get_schedule("even", upcoming=2).upcoming] == [2, 4]
    [lane] = app.timeline(START, START + 7 * 24 * HOUR)
    assert [tick.day for tick in lane.coming] == [2, 4, 6]


def test_a_job_that_no_process_has_started_with_shows_its_runs_and_why_they_wait(url):
    app = App("shop", database=url)
    mail = app.job(name="mail")(nothing)
    assert [(info.name, info.recent) for info in app.schedules()] == [("mail", ())]
    mail.enqueue()
    [info] = app.schedules(blocked=True)
    assert info.recent == ("queued",)
    assert "no live process declares it" in info.blocked
    assert [(job.queued, job.blocked) for job in app.stats()] == [(1, 1)]


@pytest.mark.parametrize(
    ("overlap", "reason"), [("wait", "held by an earlier run"), ("skip", "being dropped")]
)
def test_schedules_held_up_by_their_own_runs_are_blocked(app, simulate, overlap, reason):
    for number in range(3):
        app.local("* * * * *", name=f"fine-{number}")(nothing)
    app.local("* * * * *", name="task", overlap=overlap)(forever)
    app.job("* * * * *", name="job", overlap=overlap)(forever)
    report = app.job(name="report", overlap=overlap)(forever)
    sim = simulate(app)
    report.schedule_many([("a-busy", "@yearly", None), ("stuck", "* * * * *", None)])
    app.trigger("report/a-busy"), app.trigger("report/a-busy")
    sim.advance(MINUTE)
    assert app.schedules(blocked=True) == []
    sim.advance(MINUTE)
    blocked = app.schedules(blocked=True, limit=3)
    assert names(blocked) == ["job", "report/stuck", "task"]
    assert all(reason in info.blocked for info in blocked)
    assert names(app.schedules(blocked=True, kind="stored", limit=1)) == ["report/stuck"]
    assert {job.job: job.blocked for job in app.stats()} == {"job": 1, "report": 1}
    app.pause("report")
    assert names(app.schedules(blocked=True)) == ["job", "task"]
    assert {job.job: job.blocked for job in app.stats()} == {"job": 1, "report": 0}


def test_a_queue_that_nobody_serves_blocks_only_what_goes_there(simulate):
    app = App("shop", queues=["default"])
    app.job("@daily", name="render", queue="gpu")(nothing)
    report = app.job(name="report")(nothing)
    simulate(app)
    report.schedule("1", "@daily")
    report.using(queue="bulk").enqueue()
    reasons = {info.name: info.blocked for info in app.schedules()}
    assert "`gpu`" in reasons["render"]
    assert "`bulk`" in reasons["report"]
    assert reasons["report/1"] is None


def test_a_job_that_left_the_code_is_listed_as_blocked(app, simulate):
    app.job("@daily", name="old")(nothing)
    app.job("@daily", name="new")(nothing)
    sim = simulate(app)
    app.remove("old")
    sim.advance(1)
    [info] = app.schedules(blocked=True)
    assert (info.name, "no live process declares it" in info.blocked) == ("old", True)


@pytest.mark.parametrize("spec", ["nonsense", ""])
def test_a_damaged_row_hides_no_other(app, simulate, url, spec):
    report = app.job(name="report")(nothing)
    sim = simulate(app)
    report.schedule_many([("bad", "* * * * *", None), ("good", "* * * * *", None)])
    sql(url, f"UPDATE duly_schedules SET spec = '{spec}' WHERE name = 'report/bad'")
    sim.advance(MINUTE)
    assert [bool(info.blocked) for info in app.schedules(kind="stored")] == [True, False]
    assert names(app.schedules(blocked=True)) == ["report/bad"]
    assert [len(lane.runs) for lane in app.timeline(START, START + HOUR, kind="stored")] == [0, 1]


def test_every_filter_and_page_of_runs_agrees_with_the_whole_history(simulate):
    app = App("shop", grace=0, queues=["default"])
    report = app.job("*/2 * * * *", name="report")(nothing)
    app.job("* * * * *", name="broken", retry=Retry(attempts=2, delay=45))(fail)
    app.job("* * * * *", name="slow", overlap="skip")(forever)
    sim = simulate(app)
    report.schedule("1", "* * * * *")
    sim.advance(4 * MINUTE)
    app.trigger("slow")
    report.using(queue="unserved").enqueue_many([{}] * 3)
    app.cancel(report.using(delay=600).enqueue())
    history = app.runs(limit=1000)
    assert [run.id for run in history] == [
        i for (i,) in sql(app.database, "SELECT id FROM duly_runs ORDER BY id DESC")
    ]
    states = {run.state for run in history}
    assert len(states) == 6
    for name in (None, "report", "report/1", "broken", "slow", "nobody", "no/body"):
        for state in (None, *states):
            seen = []
            while page := app.runs(name, state, 2, seen[-1].id if seen else None):
                seen += page
            assert seen == [r for r in history if name in (None, r.name, r.job) and state in (None, r.state)]


def test_stats_and_processes(simulate):
    app = App("shop", grace=0, queues=["default"], concurrency=3)
    report = app.job(name="report")(nothing)
    app.job("* * * * *", name="broken", retry=None)(fail)
    app.job("1 * * * *", name="slow")(forever)
    sim = simulate(app)
    report.schedule("1", "* * * * *")
    report.using(queue="unserved").enqueue_many([{}] * 2)
    report.using(delay=600).enqueue()
    sim.advance(2 * MINUTE)
    broken, reports, slow = app.stats()
    assert (broken.failed, broken.last_success_at, slow.running) == (2, None, 1)
    assert (reports.queued, reports.oldest_due_at) == (2, START)
    assert reports.last_success_at.replace(microsecond=0) == at("08:02")
    [process] = app.processes()
    assert (process.alive, process.running, process.concurrency, process.queues) == (True, 1, 3, ("default",))


def test_apps_that_share_a_database_do_not_see_each_other(app, simulate, url):
    app.job("* * * * *", name="report", retry=None)(fail)
    simulate(app).advance(MINUTE)
    other = App("other", database=url)
    other.job("* * * * *", name="report")(nothing)
    assert other.runs() == other.runs(state="failed") == other.runs("report") == other.processes() == []
    assert other.get_schedule("report").recent == other.timeline(START, START + HOUR)[0].runs == ()
    assert other.stats()[0].failed == 0
    with pytest.raises(NotFound):
        other.get_run(app.runs()[0].id)


def test_the_timeline_has_each_past_and_coming_tick(app, simulate):
    app.local("*/10 * * * *", name="task")(nothing)
    app.job("*/10 * * * *", name="job")(nothing)
    report = app.job(name="report")(nothing)
    sim = simulate(app)
    report.schedule("1", "*/10 * * * *")
    sim.advance(45 * MINUTE)
    lanes = app.timeline(at("08:15"), at("09:00")) + app.timeline(at("08:15"), at("09:00"), kind="stored")
    assert [lane.schedule.name for lane in lanes] == ["job", "report", "task", "report/1"]
    for lane in lanes:
        assert [mark.at for mark in lane.runs] == [at("08:20"), at("08:30"), at("08:40")]
        assert [app.get_run(mark.run_id).at for mark in lane.runs] == [mark.at for mark in lane.runs]
        assert lane.coming == (() if lane.schedule.name == "report" else (at("08:50"), at("09:00")))


def test_a_crowded_timeline_is_thinned_but_keeps_its_failure(app, simulate):
    async def once(tick):
        assert tick.at != at("08:03")

    app.job("* * * * *", name="job", retry=None)(once)
    app.local("* * * * *", name="task")(once)
    simulate(app).advance(25 * MINUTE)
    for lane in app.timeline(START - 10 * HOUR, START + 10 * HOUR):
        assert [(mark.at, mark.state) for mark in lane.runs] == [
            (at("08:03"), "failed"),
            (at("08:19"), "succeeded"),
            (at("08:25"), "succeeded"),
        ]
        assert lane.coming[:3] == (at("08:26"), at("08:30"), at("08:40"))


def test_bad_arguments_name_the_cause(app):
    app.local("@daily", name="backup")(nothing)
    for call, message in [
        (lambda: app.schedules(kind="jobs"), "`kind` must be one of"),
        (lambda: app.schedules(order="last"), "`order` must be"),
        (lambda: app.schedules(limit=0), "`limit` must be"),
        (lambda: app.runs(state="done"), "`state` must be"),
        (lambda: app.timeline(START, START), "must be before"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call()
    for name, message in [("bakup", "did you mean `backup`"), ("", "no task or job")]:
        with pytest.raises(NotFound, match=message):
            app.get_schedule(name)
