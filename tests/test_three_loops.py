"""examples/three_loops.py, against dates that are worked out without duly, `holidays` or `zoneinfo`."""

import asyncio
import signal
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from functools import partial

import pytest

from duly import App, CronError
from duly.testing import Simulation
from examples import three_loops

START = datetime(2027, 1, 1, tzinfo=UTC)
DAYS = [START.date() + timedelta(days=n) for n in range(365)]
# Christmas and Boxing Day fall on a weekend in 2027, so the 27th and 28th stand in for them.
BANK_HOLIDAYS = {
    date(2027, month, day)
    for month, day in [(1, 1), (3, 26), (3, 29), (5, 3), (5, 31), (8, 30), (12, 27), (12, 28)]
}
SUMMER_FROM, SUMMER_UNTIL = date(2027, 3, 28), date(2027, 10, 31)


def utc(day, hour, minute=0):
    return datetime.combine(day, time(hour, minute), UTC)


@pytest.fixture(autouse=True)
def no_ambient_schedule(monkeypatch):
    monkeypatch.delenv("MMLP_CRON_SCHEDULE", raising=False)
    monkeypatch.delenv("MMLP_CRON_HOUR_UTC", raising=False)


@pytest.fixture
def simulate(monkeypatch):
    """Gives the times at which each handler was called, by the simulation's clock."""

    def simulate(config, days):
        calls = {"settle": [], "reconcile": [], "report": []}

        async def spy(handler, times, tick):
            await handler(tick)
            times.append(sim.now)

        async def serve_for_a_while():
            shutdown = asyncio.Event()
            asyncio.get_running_loop().call_later(days * 86400 - 1, shutdown.set)
            await three_loops.serve(config, shutdown)

        for name, times in calls.items():
            monkeypatch.setattr(three_loops, name, partial(spy, getattr(three_loops, name), times))
        with Simulation(App("clock"), start=START) as sim:
            sim.run(serve_for_a_while())
            assert sim.now < START + timedelta(days=days), "shutdown did not wake the loops"
        return calls

    return simulate


def test_a_year(simulate):
    calls = simulate({"reconciliation_schedule": "30 */6 * * *"}, days=365)

    working = [day for day in DAYS if day.weekday() < 5 and day not in BANK_HOLIDAYS]
    assert len(working) == 253
    assert calls["settle"] == [utc(day, 15 if SUMMER_FROM <= day < SUMMER_UNTIL else 16) for day in working]
    assert calls["reconcile"] == [utc(day, hour, 30) for day in DAYS for hour in (0, 6, 12, 18)]
    assert calls["report"] == [utc(day, 6) for day in DAYS]


@pytest.mark.parametrize(
    ("config", "checks"), [({}, 7 * 96 - 1), ({"reconciliation_schedule": "disabled"}, 0)]
)
def test_reconciliation_can_be_disabled_without_stopping_the_others(simulate, config, checks):
    calls = simulate(config, days=7)
    assert {name: len(times) for name, times in calls.items()} == {
        "settle": 4,
        "reconcile": checks,
        "report": 7,
    }


@pytest.mark.parametrize(
    ("schedule", "hour", "expected", "deprecated"),
    [
        ("0 30 7 * * *", "22", (7, 30), False),
        ("", "22", (22, 0), True),
        ("", "", (6, 0), False),
    ],
)
def test_the_report_takes_the_first_setting(
    simulate, monkeypatch, caplog, schedule, hour, expected, deprecated
):
    monkeypatch.setenv("MMLP_CRON_SCHEDULE", schedule)
    monkeypatch.setenv("MMLP_CRON_HOUR_UTC", hour)
    assert simulate({}, days=3)["report"] == [utc(day, *expected) for day in DAYS[:3]]
    assert ("MMLP_CRON_HOUR_UTC is deprecated" in caplog.text) == deprecated


def test_a_bad_setting_is_named(simulate, monkeypatch):
    monkeypatch.setenv("MMLP_CRON_HOUR_UTC", "24")
    with pytest.raises(CronError, match="MMLP_CRON_HOUR_UTC"):
        simulate({}, days=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_real_program(number, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('reconciliation_schedule = "@every 1s"')
    command = [sys.executable, three_loops.__file__, config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        try:
            assert any("checking the entries" in line for line in program.stderr)
            program.send_signal(number)
            assert program.wait(30) == 0
        finally:
            program.kill()
