"""`@app.job(after=...)` and gaps."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from duly import App, ConfigError, GiveUp, Schedule
from duly.testing import Simulation
from tests.support.timing import DAY, HOUR, MINUTE, at, offset, periods


class Pipeline:
    """`report` comes after `load`, whose runs take a minute."""

    def __init__(self, cluster, load="@hourly", report="0 */3 * * *", keep=DAY, for_load=(), **for_report):
        self.app, self.reports, self.bad_hours = App("test", keep=keep, grace=0), [], set()

        @self.app.job(load, retry=None, **dict(for_load))
        async def load(tick):
            await asyncio.sleep(MINUTE)
            if offset(tick.at) / HOUR in self.bad_hours:
                raise GiveUp

        @self.app.job(report, after=[load], **for_report)
        async def report(tick, tenant=None):
            self.reports.append((offset(tick.at) / HOUR, cluster.now / MINUTE))

        self.report = report
        cluster.start(self.app)

    def gaps(self):
        return [(offset(since) / HOUR, offset(end) / HOUR) for since, end in self.app.gaps("load")]


def test_a_run_starts_when_its_period_is_covered(cluster):
    line = Pipeline(cluster, max_delay=10)
    cluster.advance(3 * HOUR + 30)
    assert line.app.runs("report")[0].waiting_for == (
        "it waits for `load` to cover its ticks up to 2027-01-01 03:00:00 UTC"
    )
    cluster.advance(3 * HOUR + MINUTE)
    assert line.reports == [(3, 181), (6, 361)]
    assert line.gaps() == []


def test_a_quicker_job_waits_for_the_newest_tick_and_not_for_time_before_the_other_existed(cluster):
    line = Pipeline(cluster, load="0 */2 * * *", report="@hourly")
    cluster.advance(3 * HOUR)
    assert line.reports == [(1, 60), (2, 121), (3, 180)]


@pytest.mark.parametrize(("day", "hours"), [((3, 27), 23), ((10, 30), 25)])
def test_it_goes_by_periods_across_zones_and_clock_changes(day, hours):
    app, loaded, counted = App("test"), [], []

    @app.job("@hourly")
    async def load(tick):
        await asyncio.sleep(600)
        loaded.append(tick.at)

    @app.job("CRON_TZ=Europe/Paris 0 0 * * *", after=["load"])
    async def report(tick):
        counted.append(sum(tick.since < time <= tick.at for time in loaded))

    with Simulation(app, start=datetime(2027, *day, 12, tzinfo=UTC)) as sim:
        sim.advance(timedelta(days=3))
    assert counted[1:] == [hours, 24]


def test_a_merged_catch_up_covers_all_of_its_ticks(cluster):
    line = Pipeline(cluster)
    cluster.stop(line.app)
    cluster.advance(7 * HOUR)
    cluster.start(line.app)
    cluster.advance(5 * MINUTE)
    assert line.reports == [(6, pytest.approx(421))]


@pytest.mark.parametrize("mend", ["retry", "backfill", "regardless"])
@pytest.mark.parametrize("overlap", ["wait", "skip", "allow"])
def test_a_gap_blocks_the_waiter_and_later_ticks_pass_it(cluster, mend, overlap):
    line = Pipeline(cluster, overlap=overlap, max_delay=MINUTE)
    line.bad_hours.add(2)
    cluster.advance(7 * HOUR)
    [failed], [blocked] = line.app.runs(state="failed"), line.app.runs("report", "queued")
    assert (line.gaps(), line.reports) == ([(1, 2)], [(6, 361)])
    for reason in (blocked.waiting_for, line.app.get_schedule("report").blocked):
        assert f"duly retry APP {failed.id}" in reason and "duly backfill APP load --gaps" in reason
    line.bad_hours.clear()
    if mend == "backfill":
        assert line.app.backfill("load", at(0), at(DAY), gaps=True) == 1
    else:
        line.app.retry(failed.id if mend == "retry" else blocked.id)
    cluster.advance(10 * MINUTE)
    assert line.reports[1][0] == 3
    assert line.gaps() == ([(1, 2)] if mend == "regardless" else [])
    assert line.app.get_schedule("report").blocked is None


def test_a_failure_during_the_wait_frees_the_turn(cluster):
    line = Pipeline(cluster)
    line.bad_hours.add(3)
    cluster.advance(7 * HOUR)
    assert line.reports == [(6, 361)]


def test_while_the_awaited_job_is_merely_paused_the_waiter_keeps_its_turn(cluster):
    line = Pipeline(cluster)
    cluster.advance(90 * MINUTE)
    line.app.pause("load")
    cluster.advance(8 * HOUR)
    assert (len(line.app.runs("report")), line.gaps()) == (1, [])
    line.app.resume("load")
    cluster.advance(HOUR)
    assert line.reports == [(3, 601), (9, 601)]


def test_gaps_outlive_pruning_and_a_repeat_that_fails_opens_none(cluster):
    line = Pipeline(cluster, keep=HOUR)
    line.bad_hours |= {2, 3, 5}
    cluster.advance(6 * HOUR + 5 * MINUTE)
    line.bad_hours.add(4)
    line.app.backfill("load", at(3 * HOUR), at(4 * HOUR))
    cluster.advance(5 * MINUTE)
    for run in line.app.runs(state="failed"):
        line.app.cancel(run.id)
    cluster.advance(24 * HOUR)
    assert line.app.runs("load", "cancelled") == []
    assert line.gaps() == [(1, 3), (4, 5)]
    line.bad_hours.clear()
    assert line.app.backfill("load", gaps=True) == 3
    assert line.gaps() == []
    cluster.advance(5 * MINUTE)
    assert sorted(hour for hour, _ in line.reports)[:3] == [3, 6, 9]


def test_a_gap_of_an_earlier_definition_can_be_filled(cluster):
    old = Pipeline(cluster)
    old.bad_hours.add(2)
    cluster.advance(150 * MINUTE)
    cluster.stop(old.app)
    new = Pipeline(cluster, load="20 * * * *")
    assert new.gaps() == [(1, 2)]
    new.app.backfill("load", gaps=True)
    cluster.advance(2 * HOUR)
    filled = [run for run in new.app.runs("load") if run.origin == "backfill"]
    assert periods(filled) == [(80 * MINUTE, 2 * HOUR, 1), (HOUR, 80 * MINUTE, 1)]
    assert (new.gaps(), len(new.reports)) == ([], 1)


@pytest.mark.parametrize("load", [Schedule("@hourly", end=at(HOUR)), "disabled"])
def test_a_job_with_no_more_ticks_is_not_awaited_for_ever(cluster, load):
    line = Pipeline(cluster, load=load)
    cluster.advance(6 * HOUR)
    assert line.reports == [(3, 180), (6, 360)]


def test_stored_schedules_and_backfills_wait_but_enqueued_and_triggered_runs_do_not(cluster):
    line = Pipeline(cluster, report="@yearly")
    line.report.schedule("tenant", "@hourly", tenant=1)
    line.bad_hours.add(2)
    cluster.advance(2 * HOUR + 5 * MINUTE)
    line.app.backfill("report/tenant", at(0), at(2 * HOUR))
    line.report.enqueue()
    line.app.trigger("report")
    cluster.advance(MINUTE)
    assert sorted(line.reports) == [(1, 61), (1, 125), (125 / 60, 125), (125 / 60, 125)]
    assert ["gap" in run.waiting_for for run in line.app.runs(state="queued")] == [True, True]


def test_children_count_and_a_job_with_no_schedule_takes_the_first_ones(cluster):
    app, mailed, broken = App("test"), [], {2}

    @app.job(after=["invoice_all"])
    async def mail(tick):
        mailed.append((offset(tick.at) / HOUR, cluster.now / MINUTE))

    app.job(name="archive", after=[mail])(lambda: None)

    @app.job(retry=None)
    async def invoice(tick):
        await asyncio.sleep(5 * MINUTE)
        assert tick.at.hour not in broken

    app.job("@hourly", name="invoice_all")(lambda tick: invoice.using(parent=tick).enqueue_many([{}] * 3))
    cluster.start(app)
    cluster.advance(3 * HOUR + 10 * MINUTE)
    assert (mailed, len(app.runs("archive", "succeeded"))) == ([(1, 65), (3, 185)], 2)
    broken.clear()
    for run in app.runs(state="failed"):
        app.retry(run.id)
    cluster.advance(10 * MINUTE)
    assert (mailed[2], len(app.runs("archive", "succeeded"))) == ((2, 195), 3)


def test_a_waiter_goes_on_when_a_deploy_takes_its_after_away(cluster):
    line = Pipeline(cluster)
    line.app.pause("load")
    cluster.advance(4 * HOUR)
    cluster.stop(line.app)
    app = App("test")
    app.job("0 */3 * * *", name="report")(lambda: None)
    cluster.start(app)
    assert [run.state for run in app.runs("report")] == ["succeeded"]


def test_a_stored_schedule_has_no_gap_for_the_time_when_it_was_removed(cluster):
    app = App("test")
    job = app.job(name="job")(lambda: None)
    cluster.start(app)
    for spec in ("@hourly", "*/20 * * * *"):
        job.schedule("one", spec)
        cluster.advance(110 * MINUTE)
        assert app.gaps("job/one") == []
        job.unschedule("one")
        cluster.advance(3 * HOUR)


def test_waits_that_make_no_sense_are_refused(sqlite_url):
    app = App("test", database=sqlite_url)
    on_demand = app.job(name="on_demand")(lambda: None)
    with pytest.raises(ConfigError, match="`on_demand`, which has no schedule"):
        app.job("@daily", name="a", after=[on_demand])(lambda: None)
    with pytest.raises(ConfigError, match="cycle: a -> a"):
        app.job("@daily", name="a", after=["a"])(lambda: None)
    app.job("@daily", name="a", after=["b"])(lambda: None)
    with pytest.raises(ConfigError, match="cycle: b -> a -> b"):
        app.job("@daily", name="b", after=["a"])(lambda: None)
    with pytest.raises(ConfigError, match="`a` comes after `b`, but no job has that name"):
        app.start()
    app.job("@daily", name="b")(lambda: None)
    with app, pytest.raises(ConfigError, match="`a` comes after `b`"):
        app.remove("b")
