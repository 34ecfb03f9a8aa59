"""Scheduled jobs: each tick is enqueued once, and their periods tile."""

import asyncio
from datetime import UTC, date, datetime

import pytest

from duly import App, Retry, Schedule
from duly.testing import Simulation
from tests.support.databases import sql
from tests.support.timing import DAY, HOUR, MINUTE, assert_tiles, offset, periods

EVERY_MINUTE = "* * * * *"


def replica(ticks, schedule=EVERY_MINUTE, takes=(), app_name="test", settings=None, **options):
    """An app with one job, whose nth call across all replicas takes `takes[n]` seconds."""
    app = App(app_name, **settings or {})

    @app.job(schedule, **options)
    async def job(tick):
        ticks.append(tick)
        await asyncio.sleep(takes[len(ticks) - 1] if len(ticks) <= len(takes) else 0)

    return app


def test_three_processes_run_each_tick_once(cluster):
    ticks = []
    apps = [cluster.start(replica(ticks)) for _ in range(3)]
    cluster.advance(150)
    cluster.stop(apps[0])
    cluster.advance(30)
    cluster.start(apps[0])
    cluster.advance(MINUTE)
    assert periods(ticks) == [(0, 60, 1), (60, 120, 1), (120, 180, 1), (180, 240, 1)]
    assert len({process.id for process in apps[0].processes()}) == 3
    assert [run.started_at for run in apps[1].runs()] == [run.at for run in apps[1].runs()]


def test_apps_with_different_names_do_not_see_each_other(cluster):
    ours, theirs = [], []
    app = cluster.start(replica(ours))
    cluster.start(replica(theirs, app_name="other")).pause("job")
    cluster.advance(2 * MINUTE)
    assert (len(ours), len(theirs), len(app.runs()), len(app.processes())) == (2, 0, 2, 1)


@pytest.mark.parametrize(
    ("options", "covered", "dropped"),
    [
        ({}, [(0, 60, 1), (60, 300, 4), (300, 360, 1)], []),
        ({"missed": "all"}, [(start, start + 60, 1) for start in range(0, 360, 60)], []),
        ({"missed": "all", "overlap": "skip"}, [(start, start + 60, 1) for start in range(0, 360, 60)], []),
        ({"max_delay": 10}, [(0, 60, 1), (60, 360, 5)], [(60, 300, 4)]),
        ({"max_delay": 100, "missed": "all"}, [(0, 60, 1), (60, 240, 3), (240, 300, 1), (300, 360, 1)],
         [(60, 180, 2)]),
    ],
)  # fmt: skip
def test_ticks_that_came_during_downtime(cluster, options, covered, dropped):
    ticks = []
    app = cluster.start(replica(ticks, **options))
    cluster.advance(MINUTE)
    cluster.stop(app)
    cluster.advance(270)
    cluster.start(app)
    cluster.advance(30)
    assert periods(ticks) == covered
    assert periods(app.runs(state="missed")) == dropped


def test_a_long_outage_costs_one_run(cluster):
    ticks = []
    app = cluster.start(replica(ticks, "* * * * * *"))
    cluster.advance(1)
    cluster.stop(app)
    cluster.clock.step(365 * DAY)
    cluster.start(app)
    cluster.advance(1)
    assert [tick.count for tick in ticks] == [1, 365 * DAY, 1]


@pytest.mark.parametrize(
    ("overlap", "covered", "dropped"),
    [
        ("wait", [(0, 60, 1), (60, 180, 2), (180, 240, 1)], 0),
        ("skip", [(0, 60, 1), (60, 240, 3)], 2),
        ("allow", [(0, 60, 1), (60, 120, 1), (120, 180, 1), (180, 240, 1)], 0),
    ],
)
def test_overlap_holds_across_processes(cluster, overlap, covered, dropped):
    ticks = []
    app, _ = (cluster.start(replica(ticks, takes=[150], overlap=overlap)) for _ in range(2))
    cluster.advance(130)
    assert (app.get_schedule("job").blocked is None) == (overlap == "allow")
    cluster.advance(110)
    assert periods(ticks) == covered
    assert sum(run.count for run in app.runs(state="missed")) == dropped
    assert app.get_schedule("job").blocked is None


def test_a_run_that_waits_too_long_for_a_slot_passes_on_its_period(cluster):
    ticks = []
    app = replica(ticks, max_delay=10, settings={"concurrency": 1})

    @app.job
    async def hog():
        await asyncio.sleep(90)

    cluster.start(app)
    hog.enqueue()
    cluster.advance(2 * MINUTE)
    assert periods(ticks) == [(0, 120, 2)]
    assert periods(app.runs(state="missed")) == [(0, 60, 1)]


def test_a_dropped_period_passes_even_to_a_run_that_was_cancelled(cluster):
    options = {"missed": "all", "overlap": "skip", "max_delay": 100}
    app = cluster.start(replica([], settings={"concurrency": 0}, **options))
    cluster.clock.step(2 * MINUTE)
    cluster.advance(45)
    app.cancel(app.runs()[0].id)
    cluster.start(replica([], **options))
    assert periods(app.runs(state="missed")) == [(0, 60, 1)]
    assert periods(app.runs(state="cancelled")) == [(0, 120, 2)]


def test_a_failed_run_keeps_its_period_and_later_ticks_go_on(cluster):
    app = App("test")

    @app.job(EVERY_MINUTE, retry=Retry(attempts=3, delay=1000))
    def job(tick):
        if offset(tick.at) == 60:
            raise OSError("no luck")

    cluster.start(app)
    cluster.advance(4 * MINUTE)
    runs = app.runs()[::-1]
    assert [offset(attempt.started_at) for attempt in runs[0].attempts] == [60, 120, 180]
    assert [run.state for run in runs] == ["failed", "succeeded", "succeeded"]
    assert_tiles(runs)


def test_jitter_delays_the_start_but_not_the_tick(cluster):
    app = cluster.start(replica([], jitter=HOUR))
    cluster.advance(10 * MINUTE + 59.999)
    delays = [(run.started_at - run.at).total_seconds() for run in app.runs()]
    assert [offset(run.at) for run in app.runs()] == list(range(600, 0, -60))
    assert len(set(delays)) == 10
    assert max(delays) < 60


def test_a_change_first_enqueues_what_the_old_definition_had_due(cluster):
    ticks = []
    old = cluster.start(replica(ticks, "@hourly"))
    cluster.advance(HOUR)
    cluster.stop(old)
    cluster.clock.step(HOUR + 25 * MINUTE)
    cluster.start(replica(ticks, "*/10 * * * *"))
    cluster.advance(5 * MINUTE)
    assert periods(ticks) == [(0, HOUR, 1), (HOUR, 2 * HOUR, 1), (2 * HOUR, 2.5 * HOUR, 3)]


def test_a_rolling_deploy_and_its_rollback(cluster, caplog):
    caplog.set_level("INFO", "duly")
    old_ticks, new_ticks = [], []
    old = cluster.start(replica(old_ticks, "0 * * * * *"))
    cluster.advance(70)
    new = cluster.start(replica(new_ticks, "30 * * * * *"))
    cluster.advance(30)
    cluster.stop(old)
    cluster.start(old)  # An old process that restarts does not take the schedule back.
    cluster.advance(60)
    cluster.stop(new)
    cluster.advance(90)
    ticks = sorted(old_ticks + new_ticks, key=lambda tick: tick.at)
    assert [offset(tick.at) for tick in ticks] == [60, 90, 150, 180, 240]
    assert caplog.text.count("changes from `0 * * * * *` to `30 * * * * *`") == 1
    assert caplog.text.count("changes from `30 * * * * *` to `0 * * * * *`") == 1
    assert "follows `30 * * * * *` for as long as" in caplog.text
    assert_tiles(ticks)


def test_a_schedule_that_is_enabled_again_runs_nothing_from_before(cluster):
    ticks = []
    for schedule in (EVERY_MINUTE, "disabled", EVERY_MINUTE):
        app = cluster.start(replica(ticks, schedule))
        cluster.advance(100)
        cluster.stop(app)
    assert [offset(tick.at) for tick in ticks] == [60, 240, 300]
    assert_tiles(ticks)


def test_a_job_that_nobody_declares_is_left_alone_and_shown(cluster, caplog):
    old = App("test", concurrency=0)
    old.job(name="retired")(lambda: None)
    cluster.start(old)
    run_id = old.trigger("retired")
    cluster.advance(1)
    cluster.stop(old)
    new = cluster.start(replica([], settings={"keep": 1}))
    cluster.advance(2 * MINUTE)
    assert new.get_run(run_id).state == "queued"
    assert "no live process declares it" in new.get_schedule("retired").blocked
    assert caplog.text.count("retired is blocked: no live process declares it") == 1
    assert new.forget("retired") == 1
    assert [info.name for info in new.schedules()] == ["job"]


def test_a_clock_set_back_repeats_nothing_and_can_be_reset(cluster, caplog):
    ticks = []
    app = cluster.start(replica(ticks))
    cluster.clock.step(DAY)
    cluster.advance(0)
    cluster.clock.step(-DAY)
    cluster.advance(2 * MINUTE)
    assert len(ticks) == 1
    assert "cursor is in the future" in app.get_schedule("job").blocked
    assert "job is blocked: its cursor is in the future" in caplog.text
    app.resume("job", reset=True)
    cluster.advance(MINUTE)
    assert periods(ticks[1:]) == [(120, 180, 1)]


def test_a_pruned_tick_is_not_enqueued_again(cluster):
    ticks = []
    cluster.start(replica(ticks))
    cluster.advance(MINUTE)
    sql(cluster.url, "DELETE FROM duly_runs")
    cluster.start(replica(ticks))
    cluster.advance(30)
    assert len(ticks) == 1


def test_a_calendar_moves_a_jobs_ticks(url):
    ticks = []
    payday = Schedule("0 9 1 * * (Europe/London)", open_on=lambda day: day.weekday() < 5, if_closed="next")
    with Simulation(replica(ticks, payday), datetime(2027, 4, 2, tzinfo=UTC), database=url) as sim:
        sim.advance(62 * DAY)
    assert [tick.local_time.date() for tick in ticks] == [date(2027, 5, 3), date(2027, 6, 1)]
    assert_tiles(ticks)


def test_a_simulated_year_of_invoices():
    ticks = []
    app = replica(ticks, "CRON_TZ=Europe/Paris 0 2 1 * *")
    with Simulation(app, start=datetime(2027, 1, 1, tzinfo=UTC)) as sim:
        sim.advance(365 * DAY)
        assert len(sim.runs("job")) == 12
        sim.outage(3 * HOUR)
        sim.advance(0)
        assert len(sim.runs("job")) == 13
    assert_tiles(ticks)
    assert {tick.local_time.hour for tick in ticks} == {2}
