import asyncio
import gc
import logging
from datetime import UTC, datetime, timedelta

import pytest

from duly import App, GiveUp, Retry, Schedule
from duly.testing import Simulation
from tests.support.timing import DAY, HOUR, MINUTE, START, assert_tiles, offset, periods

EVERY_MINUTE = "* * * * *"


def watched(schedule=EVERY_MINUTE, takes=(), fails=0, **options):
    """An app with one task. Its nth call takes `takes[n]` seconds, and the first `fails` calls raise."""
    app, ticks, starts = App("test"), [], []

    @app.local(schedule, **options)
    async def task(tick):
        ticks.append(tick)
        starts.append(offset(app.now()))
        call = len(ticks)
        await asyncio.sleep(takes[call - 1] if call <= len(takes) else 0)
        if call <= fails:
            raise OSError("no luck")

    return app, ticks, starts


def simulate(app, seconds):
    with Simulation(app, START) as sim:
        sim.advance(seconds)
        return sim.runs()


def test_each_tick_fires_once_on_time():
    app, ticks, starts = watched()
    simulate(app, 3 * MINUTE)
    assert starts == [60, 120, 180]
    assert periods(ticks) == [(0, 60, 1), (60, 120, 1), (120, 180, 1)]
    assert (ticks[0].key, ticks[0].attempt) == ("test/task@2027-01-01T00:01:00Z", 1)


@pytest.mark.parametrize(
    ("day", "expected"),
    [("2027-03-27", ["02:30+01:00", "03:00+02:00", "02:30+02:00"]),
     ("2027-10-30", ["02:30+02:00", "02:30+02:00", "02:30+01:00"])],
)  # fmt: skip
def test_a_nightly_task_fires_once_on_the_night_the_clocks_change(day, expected):
    app, ticks, _ = watched("30 2 * * * (Europe/Paris)")
    with Simulation(app, datetime.fromisoformat(day).replace(tzinfo=UTC)) as sim:
        sim.advance(3 * DAY - HOUR)
    assert [tick.local_time.isoformat(timespec="minutes")[11:] for tick in ticks] == expected


@pytest.mark.parametrize(
    ("options", "starts", "covered"),
    [
        ({}, [60, 240], [(0, 60, 1), (60, 240, 3)]),
        ({"overlap": "wait"}, [60, 210, 240], [(0, 60, 1), (60, 180, 2), (180, 240, 1)]),
        ({"overlap": "wait", "missed": "all"}, [60, 210, 210, 240], None),
        ({"overlap": "wait", "max_delay": 10}, [60, 240], [(0, 60, 1), (60, 240, 3)]),
        ({"overlap": "wait", "missed": "all", "max_delay": 40}, [60, 210, 240], None),
        ({"overlap": "allow"}, [60, 120, 180, 240], None),
    ],
)
def test_ticks_that_come_during_a_long_run(options, starts, covered):
    app, ticks, started = watched(takes=[150], **options)
    simulate(app, 4 * MINUTE)
    assert started == starts
    assert_tiles(ticks)
    assert covered in (None, periods(ticks))


def test_dropped_ticks_are_logged_and_shown(caplog):
    app, _, _ = watched(takes=[150])
    missed = []
    app.on_missed(missed.append)
    with Simulation(app, START) as sim:
        sim.advance(2 * MINUTE)
        assert "dropped" in app.get_schedule("task").blocked
        sim.advance(2 * MINUTE)
        assert app.get_schedule("task").blocked is None
    assert [offset(run.at) for run in missed] == [120, 180]
    assert caplog.text.count("task missed a tick") == 2


@pytest.mark.parametrize(("missed", "counts"), [("latest", [1, 60, 1]), ("all", [1] * 62)])
@pytest.mark.parametrize("overlap", ["skip", "wait", "allow"])
def test_a_suspend_follows_the_missed_option(missed, counts, overlap, caplog):
    app, ticks, _ = watched("*/10 * * * * *", missed=missed, overlap=overlap)
    with Simulation(app, START) as sim:
        sim.advance(10)
        sim.jump(10 * MINUTE)
        sim.advance(10)
    assert [tick.count for tick in ticks] == counts
    assert_tiles(ticks)
    assert caplog.text.count("time skew detected") == 1


def test_a_clock_set_back_repeats_no_tick(caplog):
    app, _, starts = watched()
    with Simulation(app, START) as sim:
        sim.advance(3 * MINUTE)
        sim.jump(-150)
        sim.advance(210)
    assert starts == [60, 120, 180, 240]
    assert "time skew detected" not in caplog.text


@pytest.mark.parametrize("error", [-0.005, 0.1])
def test_sleeps_that_end_early_or_late_neither_repeat_nor_drift(error):
    app, ticks, starts = watched("* * * * * *")

    async def spoil_sleeps():
        loop = asyncio.get_running_loop()
        exact = loop.call_later
        loop.call_later = lambda delay, *rest: exact(delay + error if delay > 0.5 else delay, *rest)

    with Simulation(app, START) as sim:
        sim.run(spoil_sleeps())
        sim.advance(1000.5)
    assert [offset(tick.at) for tick in ticks] == list(range(1, 1001))
    assert all(0 <= start - due < 0.101 for due, start in enumerate(starts, 1))


def test_jitter_is_stable_and_ends_before_the_next_tick(caplog):
    seen = []
    for _ in range(2):
        app, ticks, starts = watched(jitter=timedelta(hours=1))
        simulate(app, HOUR + 59.9999)
        seen.append([start - offset(tick.at) for tick, start in zip(ticks, starts, strict=True)])
    assert seen[0] == seen[1]
    assert len(seen[0]) == 60
    assert 0 <= min(seen[0]) < 10 < 50 < max(seen[0]) < 60
    assert "time skew" not in caplog.text


def test_a_tick_that_misses_its_deadline_while_jittering_passes_on_its_period():
    app, ticks, _ = watched("0 * * * *", jitter=600, max_delay=5)
    with Simulation(app, START) as sim:
        sim.advance(2 * HOUR)
        sim.jump(1200)
        sim.advance(HOUR)
    assert periods(ticks) == [(0, HOUR, 1), (HOUR, 3 * HOUR, 2)]


def test_retries_back_off_and_keep_the_key():
    app, ticks, starts = watched("@daily", fails=9, retry=Retry(attempts=5, delay=5, factor=4, cap=100))
    [run] = simulate(app, DAY + HOUR)
    assert [start - DAY for start in starts] == [0, 5, 25, 105, 205]
    assert [tick.attempt for tick in ticks] == [1, 2, 3, 4, 5]
    assert len({tick.key for tick in ticks}) == 1
    assert (run.state, run.errors) == ("failed", ["OSError: no luck"] * 5)


def test_backoff_is_capped_at_the_gap_to_the_next_tick():
    app, ticks, starts = watched(fails=1, retry=Retry(delay=1000), overlap="allow")
    simulate(app, 130)
    assert [start for tick, start in zip(ticks, starts, strict=True) if tick.attempt == 2] == [120]


def test_a_handler_can_give_up():
    app = App("test")

    @app.local("@hourly", retry=Retry())
    def hopeless():
        raise GiveUp("no such customer")

    assert [(run.state, run.attempt) for run in simulate(app, HOUR + 600)] == [("failed", 1)]


def test_a_timeout_fails_the_attempt():
    app, _, starts = watched(takes=[1000], timeout=10, retry=Retry(delay=1))
    [run] = simulate(app, 100)
    assert starts == [60, 71]
    assert (run.state, run.errors) == ("succeeded", ["TimeoutError: timed out after 10 s"])


def test_at_start_runs_outside_the_tiling():
    app, ticks, _ = watched(at_start=True)
    simulate(app, MINUTE)
    assert periods(ticks) == [(0, 0, 0), (0, 60, 1)]


def test_a_task_can_be_paused_triggered_and_resumed():
    app, ticks, _ = watched()
    with Simulation(app, START) as sim:
        sim.advance(MINUTE)
        app.pause("task")
        sim.advance(150)
        app.trigger("task")
        app.resume("task")
        sim.advance(30)
    assert periods(ticks) == [(0, 60, 1), (210, 210, 0), (60, 240, 3)]


def test_tasks_come_and_go_while_the_app_runs():
    app, _, starts = watched()
    with Simulation(app, START) as sim:
        sim.advance(MINUTE)
        app.remove("task")
        app.local("@every 45s", name="other")(lambda: None)
        sim.advance(MINUTE)
        assert [offset(run.at) for run in sim.runs("other")] == [90]
    assert starts == [60]


def test_a_failing_calendar_blocks_only_its_task_and_only_while_it_fails():
    outage = [True]

    def is_open(day):
        if outage:
            raise ConnectionError("calendar service")
        return True

    app, _, starts = watched()
    app.local(Schedule("@hourly", open_on=is_open), name="settle")(lambda: None)
    with Simulation(app, START) as sim:
        sim.advance(90 * MINUTE)
        assert "calendar service" in app.get_schedule("settle").blocked
        outage.clear()
        sim.advance(2 * MINUTE)
        assert [offset(run.at) for run in sim.runs("settle")] == [HOUR]
    assert len(starts) == 92


def test_logs_carry_name_tick_and_attempt(caplog):
    caplog.set_level(logging.INFO, "duly")
    simulate(watched(fails=1, retry=Retry())[0], 70)
    failure, success = caplog.records
    assert (failure.levelname, failure.exc_info[0]) == ("ERROR", OSError)
    assert (success.job, success.tick, success.attempt) == ("task", "2027-01-01T00:01:00+00:00", 2)


def test_fires_leave_nothing_behind():
    app = App("test")

    async def nothing():
        pass

    for index in range(100):
        app.local("* * * * * *", name=f"t{index}")(nothing)
    with Simulation(app, START) as sim:
        app.remove_hook(sim._remember)
        counts = []
        for seconds in (20, 500):
            sim.advance(seconds)
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 100
