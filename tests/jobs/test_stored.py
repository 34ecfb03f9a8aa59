"""Schedules that programs store."""

import asyncio
from datetime import date

import pytest

from duly import App, ConfigError, CronError, NotFound, Schedule
from tests.support.timing import DAY, HOUR, MINUTE, assert_tiles, at, offset


@pytest.fixture
def reports(cluster):
    app, ticks = App("test"), []

    @app.job
    async def report(tick, tenant, takes=0):
        ticks.append((tenant, tick))
        await asyncio.sleep(takes)

    return cluster.start(app), report, ticks


def times(ticks):
    return [(tenant, offset(tick.at)) for tenant, tick in ticks]


def test_options_that_a_stored_schedule_would_ignore_are_refused(reports):
    _, report, _ = reports
    with pytest.raises(ConfigError, match="only `connection` applies"):
        report.using(queue="bulk").schedule("one", "@daily", tenant=1)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ((2, "@daily Mars/Olympus", {"tenant": 2}), "in schedule `report/2`"),
        ((2, "@daily", {"tennant": 2}), "in schedule `report/2`"),
        ((2, "daily", {"tenant": 2}), "write `@daily`"),
        ((2, "@daily"), r"is `\(id, spec, kwargs\)`"),
    ],
)
def test_the_bad_one_of_many_is_named_and_none_is_stored(reports, entry, message):
    app, report, _ = reports
    with pytest.raises(ValueError, match=message):
        report.schedule_many([(1, "@daily", {"tenant": 1}), entry])
    assert [(info.name, info.has_stored) for info in app.schedules()] == [("report", False)]


def test_with_no_process_a_schedule_says_what_is_overdue(cluster, reports):
    app, report, _ = reports
    report.schedule(1, "@hourly", tenant=1)
    cluster.stop(app)
    cluster.advance(3 * HOUR)
    job, stored = app.schedules()
    assert job.has_stored
    assert stored.blocked.endswith("start one. Its ticks are overdue from 2027-01-01 01:00:00 UTC")


def test_one_can_be_stored_and_removed_from_a_coroutine(cluster, reports):
    _, report, ticks = reports
    cluster.run(report.aschedule("one", "@hourly", tenant=1))
    cluster.advance(HOUR)
    assert cluster.run(report.aunschedule("one"))
    cluster.advance(HOUR)
    assert times(ticks) == [(1, HOUR)]


def test_each_fires_in_its_own_zone_with_its_own_arguments(cluster, reports):
    app, report, ticks = reports
    report.schedule("tokyo", "0 10 * * * (Asia/Tokyo)", tenant=1)
    cluster.run(report.aschedule_many([(2, "0 3 * * * (Europe/Paris)", {"tenant": 2})]))
    cluster.clock.step(DAY - 1)
    cluster.advance(0)
    assert times(ticks) == [(1, HOUR), (2, 2 * HOUR)]
    assert [tick.local_time.hour for _, tick in ticks] == [10, 3]
    assert [run.name for run in app.runs("report")] == ["report/2", "report/tokyo"]


def test_storing_the_same_timing_again_keeps_the_cursor(cluster, reports):
    app, report, ticks = reports
    report.schedule("a", "* * * * *", tenant="old")
    cluster.stop(app)
    cluster.advance(90)
    report.schedule("a", "*  * * * *", tenant="new")
    cluster.start(app)
    assert times(ticks) == [("new", 60)]


def test_a_new_timing_starts_from_now_and_the_periods_still_tile(cluster, reports):
    app, report, ticks = reports
    report.schedule("a", "* * * * *", tenant="old")
    cluster.stop(app)
    cluster.advance(100)
    report.schedule("a", "@every 15s", tenant="new")
    cluster.start(app)
    cluster.advance(10)
    assert times(ticks) == [("old", 60), ("new", 105)]
    assert_tiles([tick for _, tick in ticks])


def test_unscheduling_and_storing_again_does_not_overlap_the_last_run(cluster, reports):
    app, report, ticks = reports
    report.schedule("a", "* * * * *", tenant=1, takes=100)
    cluster.advance(MINUTE)
    assert (report.unschedule("a"), report.unschedule("a")) == (True, False)
    with pytest.raises(NotFound):
        app.trigger("report/a")
    report.schedule("a", "* * * * *", tenant=2)
    cluster.advance(110)
    assert [offset(run.started_at) for run in app.runs("report/a")] == [160, 60]
    report.unschedule("a")
    cluster.advance(5 * MINUTE)
    assert len(ticks) == 2


def test_pausing_a_job_pauses_its_stored_schedules(cluster, reports):
    app, report, ticks = reports
    report.schedule_many([(name, "* * * * *", {"tenant": name}) for name in "ab"])
    app.pause("report/b")
    app.pause("report")
    cluster.advance(150)
    with pytest.raises(ConfigError, match="resume `report`"):
        app.resume("report/a")
    app.resume("report")
    cluster.advance(30)
    assert times(ticks) == [("a", 180)]


def test_more_schedules_than_a_batch_all_fire(cluster, reports):
    _, report, ticks = reports
    report.schedule_many((index, "* * * * *", {"tenant": index}) for index in range(1200))
    cluster.advance(MINUTE)
    assert sorted(times(ticks)) == [(index, 60) for index in range(1200)]


@pytest.mark.parametrize(
    ("spec", "error"), [("61 * * * *", CronError), (Schedule("@daily", open_on=bool), ConfigError)]
)
def test_one_bad_schedule_refuses_the_batch_and_is_named(reports, spec, error):
    app, report, _ = reports
    with pytest.raises(error, match="in schedule `report/bad`"):
        report.schedule_many([("good", "@daily", {"tenant": 1}), ("bad", spec, {"tenant": 2})])
    assert app.schedules(kind="stored") == []


def test_rules_bounds_and_named_calendars_are_stored_whole(cluster, reports):
    app, report, ticks = reports
    report.schedule_many(
        [
            (
                "rule",
                Schedule(
                    "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9", start=date(2027, 1, 5), tz="Asia/Tokyo"
                ),
                {"tenant": "rule"},
            ),
            ("twice", Schedule("0 9 1 * *", start=date(2027, 1, 10), times=2), {"tenant": "twice"}),
            ("payday", Schedule("0 18 L * *", open_on="GB-ENG", if_closed="previous"), {"tenant": "payday"}),
        ]
    )
    for _ in range(62):
        cluster.clock.step(DAY)
        cluster.advance(0)
    days = {tenant: [f"{t.local_time:%d %b %H}" for who, t in ticks if who == tenant] for tenant, _ in ticks}
    assert days == {
        "rule": ["05 Jan 09", "19 Jan 09", "02 Feb 09", "16 Feb 09", "02 Mar 09"],
        "payday": ["29 Jan 18", "26 Feb 18"],
        "twice": ["01 Feb 09", "01 Mar 09"],
    }
    assert next(tick for tenant, tick in ticks if tenant == "twice").since == at(9 * DAY)
    cluster.stop(app)
    assert {info.name: (info.ended, bool(info.blocked)) for info in app.schedules(kind="stored")} == {
        "report/payday": (False, True),
        "report/rule": (False, True),
        "report/twice": (True, False),
    }


def test_a_schedule_has_not_ended_while_its_last_tick_is_overdue(cluster, reports):
    app, report, ticks = reports
    report.schedule("once", Schedule("@hourly", start=at(1), times=1), tenant=1)
    cluster.stop(app)
    cluster.advance(2 * HOUR)
    assert not app.get_schedule("report/once").ended
    cluster.start(app)
    assert (times(ticks), app.get_schedule("report/once").ended) == ([(1, HOUR)], True)


def test_schedules_can_be_listed_by_the_start_of_their_name(reports):
    app, report, _ = reports
    report.schedule_many((name, "@daily", {"tenant": 1}) for name in ("a/1", "a/2", "a%", "a0", "A/1", "é/1"))
    for prefix, names in [
        ("report/a/", ["a/1", "a/2"]),
        ("report/a%", ["a%"]),
        ("report/é", ["é/1"]),
        ("x", []),
    ]:
        assert [info.name.removeprefix("report/") for info in app.schedules(prefix=prefix)] == names
    assert app.schedules(prefix="rep", limit=1)[0].name == "report"
