"""`Schedule` as a value, intervals, and reading the environment."""

import pickle
from datetime import UTC, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from duly import Cron, CronError, Schedule
from duly.schedule import parse_duration
from tests.cron.samples import assert_agrees

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def weekdays(day):
    return day.weekday() < 5


@pytest.mark.parametrize(
    ("spec", "options", "text"),
    [
        (" 0  6 * * MON (europe/paris)", {}, "CRON_TZ=Europe/Paris 0 6 * * MON"),
        ("0 6 * * *", {"tz": "UTC"}, "0 6 * * *"),
        (Cron("@daily"), {"tz": "+0530"}, "CRON_TZ=+05:30 @daily"),
        (Schedule("@daily"), {"tz": "Asia/Tokyo"}, "CRON_TZ=Asia/Tokyo @daily"),
        ("0 0 6 ? * 2 2030", {"dialect": "quartz"}, "quartz: 0 0 6 ? * 2 2030"),
        ("0 0 6 13 * 5", {"dialect": "spring"}, "spring: 0 0 6 13 * 5"),
        ("cron(0 6 ? * 2 *)", {"dialect": "aws", "tz": "Japan"}, "CRON_TZ=Japan aws: 0 6 ? * 2 *"),
        ("'@EVERY 90m'", {}, "@every 1h30m"),
        (timedelta(days=2, seconds=1), {}, "@every 2d1s"),
        (" Disabled ", {"tz": "Europe/Paris"}, "disabled"),
    ],
)
def test_its_text_reads_back_as_the_same_schedule(spec, options, text):
    schedule = Schedule(spec, **options)
    assert str(schedule) == text
    for twin in (Schedule(text), Schedule(schedule), pickle.loads(pickle.dumps(schedule))):
        assert twin == schedule
        assert hash(twin) == hash(schedule)
        assert twin.next_after(NOW) == schedule.next_after(NOW)


def test_the_calendar_is_part_of_the_value():
    def variants():
        return [
            Schedule("@hourly"),
            Schedule("@hourly", open_on=weekdays),
            Schedule("@hourly", open_on=weekdays, if_closed="next"),
            Schedule("@hourly", open_on=bool),
            Schedule("@every 1h"),
            Schedule("@every 1h", open_on=weekdays),
            Schedule("@every 1h", open_on=weekdays, tz="Asia/Tokyo"),
        ]

    assert len({*variants(), *variants()}) == 7
    for schedule in variants():
        assert Schedule(schedule) == pickle.loads(pickle.dumps(schedule)) == schedule
    assert str(variants()[-1]) == "@every 1h"


def test_its_parts_can_be_read_but_not_set():
    schedule = Schedule("@daily Asia/Tokyo", open_on=weekdays, if_closed="next")
    assert (schedule.cron, schedule.tz) == (Cron("@daily Asia/Tokyo"), ZoneInfo("Asia/Tokyo"))
    assert (schedule.enabled, schedule.open_on, schedule.if_closed) == (True, weekdays, "next")
    assert schedule.describe() == "At 00:00 (Asia/Tokyo), moved from a closed day to the next open one"
    assert (Schedule("@every 1s").cron, Schedule("@every 1s").tz) == (None, UTC)
    with pytest.raises(AttributeError):
        schedule.tz = UTC


def test_next_occurrence_is_from_now_by_default():
    assert Schedule("0 6 * * *").next_occurrence(NOW) == NOW.replace(hour=6)
    before = datetime.now(UTC)
    assert before < Schedule("@every 1s").next_occurrence() <= datetime.now(UTC) + timedelta(seconds=1)


def test_disabled_never_fires():
    off, later = Schedule("disabled"), NOW.replace(year=2030)
    assert (off.enabled, off.matches(NOW), off.count(NOW, later)) == (False, False, 0)
    assert off.next_occurrence() is off.next_after(NOW) is off.prev_before(NOW) is None
    assert [*off.upcoming(), *off.preceding(), *off.between(NOW, later)] == []


@pytest.mark.parametrize("period", [1, 7, 90, 5400, 7 * 86400])
@pytest.mark.parametrize("centre", [0, 1_800_000_000])
def test_an_interval_counts_from_the_epoch(period, centre):
    ticks = [n * period for n in range(centre // period - 60, centre // period + 60)]
    schedule, at = Schedule(f"@every {period}s"), datetime.fromtimestamp(centre, UTC)
    assert_agrees(Random(period), schedule, ticks, at, timedelta(seconds=50 * period))


def test_an_interval_stops_at_the_ends_of_time():
    assert Schedule("@every 1s").next_after(datetime.max.replace(tzinfo=UTC)) is None
    assert Schedule("@every 1s").prev_before(datetime.min.replace(tzinfo=UTC)) is None


@pytest.mark.parametrize(
    ("spec", "sentence"),
    [
        ("@every 60s", "Every minute"),
        ("@every 90s", "Every 1 minute 30 seconds"),
        ("@every 7d", "Every 7 days, counted from 1970-01-01 00:00 UTC"),
        ("disabled", "Never (disabled)"),
    ],
)
def test_descriptions(spec, sentence):
    assert Schedule(spec).describe() == sentence


@pytest.mark.parametrize(
    ("spec", "options", "said"),
    [
        ("@every 0s", {}, "at least 1"),
        ("@every 1.5s", {}, "whole seconds"),
        (timedelta(seconds=-5), {}, "at least 1"),
        ("@every", {}, "`90s`"),
        ("@every 500ms", {}, "`90s`"),
        ("@every 9999999d", {}, "year 9999"),
        ("@every 1h", {"tz": "Europe/Paris"}, "leave the zone out"),
        ("CRON_TZ=Europe/Paris @every 1h", {}, "leave the zone out"),
        (Cron("TZ=UTC @daily"), {"tz": "Europe/Paris"}, "disagree"),
        ("disabled 0 6 * * *", {}, "by itself"),
        ("@daily", {"open_on": weekdays, "if_closed": "later"}, '"skip", "next" or "previous"'),
        ("@daily", {"if_closed": "next"}, "`open_on`"),
    ],
)
def test_refusals(spec, options, said):
    with pytest.raises(CronError) as caught:
        Schedule(spec, **options)
    assert said in str(caught.value)


def test_wrong_types_and_naive_times():
    with pytest.raises(TypeError, match="@every 90s"):
        Schedule(90)
    with pytest.raises(TypeError, match="is_working_day"):
        Schedule("@daily", open_on={NOW.date()})
    for spec in ("@every 1h", "disabled"):
        with pytest.raises(ValueError, match="naive"):
            Schedule(spec).next_after(datetime(2027, 1, 1))


def test_durations():
    parsed = map(parse_duration, ["90s", "1h30m", " 1H 30m ", "2d", "1.1h", "0.5s"])
    assert [duration.total_seconds() for duration in parsed] == [90, 5400, 5400, 172800, 3960, 0.5]
    for text in ("", "90", "h", "-1s", "1w", "1h30", "999999999999d"):
        with pytest.raises(ValueError, match="invalid duration"):
            parse_duration(text)


@pytest.fixture
def from_env(monkeypatch):
    def read(variables, **options):
        for name, value in {"WHEN": "", "HOUR": "", **variables}.items():
            monkeypatch.setenv(name, value)
        return Schedule.from_env("WHEN", legacy_hour="HOUR", **options)

    return read


def test_the_variable_wins_then_the_legacy_hour_then_the_default(from_env, caplog):
    assert from_env({"WHEN": "@hourly", "HOUR": "junk"}, default="@daily") == Schedule("@hourly")
    assert from_env({"WHEN": " "}, default="@daily", tz="Japan") == Schedule("@daily Japan")
    assert not caplog.records
    assert str(from_env({"HOUR": "07"}, default="@daily", dialect="aws")) == "0 0 7 * * *"
    [record] = caplog.records
    assert (record.name, record.levelname) == ("duly", "WARNING")
    assert record.getMessage() == 'HOUR is deprecated; set WHEN="0 0 7 * * *" instead'


@pytest.mark.parametrize(
    ("variables", "default", "said"),
    [
        ({"WHEN": "0 25 * * *"}, "@daily", "^WHEN: invalid cron expression"),
        ({"HOUR": "24"}, "@daily", "^HOUR: .*0-23"),
        ({"HOUR": "*"}, "@daily", "^HOUR: "),
        ({}, "nonsense", "^the default for WHEN: "),
        ({}, None, "^WHEN is not set"),
    ],
)
def test_a_bad_or_missing_value_names_its_variable(from_env, variables, default, said):
    with pytest.raises(CronError, match=said):
        from_env(variables, default=default)
