"""The operator's actions, and pruning."""

import asyncio

import pytest

from duly import App, ConfigError, NotFound
from tests.support.timing import DAY, MINUTE, at, offset, periods


def started(cluster, takes=0, failing=(), settings=None, **options):
    app, calls = App("test", **settings or {}), []

    @app.job("* * * * *", retry=None, **options)
    async def job(tick):
        calls.append((offset(tick.at), cluster.now))
        await asyncio.sleep(takes)
        assert len(calls) not in failing

    return cluster.start(app), calls


@pytest.mark.parametrize(("overlap", "start"), [("wait", 70), ("skip", 70), ("allow", 65)])
def test_a_triggered_run_waits_its_turn_and_does_not_move_the_schedule(cluster, overlap, start):
    app, calls = started(cluster, takes=10, overlap=overlap)
    cluster.advance(65)
    app.trigger("job")
    cluster.advance(MINUTE)
    assert calls == [(60, 60), (65, start), (120, 120)]
    assert periods(app.runs()) == [(60, 120, 1), (65, 65, 0), (0, 60, 1)]


def test_a_resumed_schedule_runs_no_tick_from_before_but_covers_its_period(cluster):
    app, _ = started(cluster)
    cluster.advance(MINUTE)
    app.pause("job")
    cluster.advance(150)
    assert (app.get_schedule("job").paused, app.get_schedule("job").next_at) == (True, None)
    app.resume("job")
    cluster.advance(30)
    assert periods(app.runs()) == [(60, 240, 3), (0, 60, 1)]


@pytest.mark.parametrize("name", ["job", "job/stored"])
@pytest.mark.parametrize("ran_before", [False, True])
@pytest.mark.parametrize(
    ("missed", "covered"),
    [("latest", [(0, 300, 5)]), ("all", [(0, 60, 1), (60, 120, 1), (120, 180, 1), (180, 300, 2)])],
)
def test_a_pause_loses_no_tick_that_was_overdue(cluster, name, ran_before, missed, covered):
    app = App("test")
    job = app.job("* * * * *", name="job", missed=missed)(lambda: None)
    cluster.clock.step(-10 if ran_before else 0)
    cluster.start(app)
    job.schedule("stored", "* * * * *")
    cluster.advance(10 if ran_before else 0)
    cluster.stop(app)
    cluster.advance(190)
    app.pause("job")
    cluster.advance(MINUTE)
    app.resume("job", skip=True)
    cluster.start(app)
    cluster.advance(MINUTE)
    runs = [run for run in reversed(app.runs(name)) if run.name == name]
    assert periods(runs) == [(-60, 0, 1)] * ran_before + covered
    assert {run.state for run in runs} == {"succeeded"}


@pytest.mark.parametrize("overlap", ["wait", "skip"])
def test_a_backfill_goes_oldest_first_and_gives_way_to_live_ticks(cluster, overlap):
    app, calls = started(cluster, takes=35, overlap=overlap)
    assert app.backfill("job", at(-180), at(DAY), dry_run=True) == 3
    assert app.runs() == []
    assert app.backfill("job", at(-180), at(DAY)) == 3
    cluster.advance(110)
    assert calls == [(-120, 0), (-60, 35), (60, 70), (0, 105)]


def test_a_huge_backfill_is_refused(cluster):
    app, _ = started(cluster)
    with pytest.raises(ConfigError, match="525,600 runs; the limit is 100,000"):
        app.backfill("job", at(-365 * DAY), at(0))


def test_a_failed_run_stays_until_it_is_retried(cluster):
    app, calls = started(cluster, takes=10, failing=[1])
    cluster.advance(125)
    [failed] = app.runs(state="failed")
    app.retry(failed.id)
    cluster.advance(20)
    run = app.get_run(failed.id)
    assert calls == [(60, 60), (120, 120), (60, 130)]
    assert (run.state, run.attempt, len(run.errors)) == ("succeeded", 2, 1)
    with pytest.raises(ConfigError, match="is succeeded"):
        app.retry(failed.id)


def test_cancelling_stops_a_running_run_and_drops_a_waiting_one(cluster):
    app, calls = started(cluster, takes=1000)
    cluster.advance(MINUTE)
    waiting = app.trigger("job")
    app.cancel(waiting)
    app.cancel(app.runs(state="running")[0].id)
    cluster.advance(MINUTE)
    assert calls == [(60, 60), (120, 120)]
    assert [run.state for run in app.runs()] == ["running", "cancelled", "cancelled"]


def test_a_job_that_has_become_a_task_can_be_forgotten(cluster):
    old, _ = started(cluster)
    cluster.advance(MINUTE)
    cluster.stop(old)
    new = cluster.attach(App("test"))
    new.local("* * * * *", name="job")(lambda: None)
    assert new.forget("job") == 1
    assert old.runs() == []


def test_unknown_names_and_ids_are_errors(cluster):
    app, _ = started(cluster)
    for action in (app.trigger, app.pause, app.resume):
        with pytest.raises(NotFound, match="did you mean `job`"):
            action("jobb")
    for action in (app.trigger, app.pause, app.resume, app.runs, app.get_schedule, app.forget):
        with pytest.raises(ConfigError, match="named by text"):
            action(print)
    for action in (app.retry, app.cancel):
        with pytest.raises(NotFound, match="no run has id 404"):
            action(404)


def test_pruning_keeps_failed_runs_and_the_newest_twenty(cluster):
    app, _ = started(cluster, failing=[2], settings={"keep": 5 * MINUTE})
    cluster.advance(40 * MINUTE + 50)
    assert [offset(run.at) / 60 for run in app.runs()] == [*range(40, 20, -1), 2]


def test_pruning_keeps_what_is_younger_than_keep(cluster):
    app, _ = started(cluster, settings={"keep": 30 * MINUTE})
    cluster.advance(40 * MINUTE)
    assert 30 <= len(app.runs()) <= 33
