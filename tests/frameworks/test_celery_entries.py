"""Translating `beat_schedule`, and what is sent, on the virtual clock and Celery's in-memory broker."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from uuid import NAMESPACE_URL, uuid4, uuid5
from zoneinfo import ZoneInfo

import pytest
from celery import Celery, schedules
from celery.beat import BeatLazyFunc
from celery.schedules import crontab

from duly import ConfigError, Schedule
from duly.contrib.celery import from_celery
from duly.testing import Simulation

START, END = datetime(2027, 1, 1, tzinfo=UTC), datetime(2028, 1, 1, tzinfo=UTC)


def celery_with(entries=None, **settings):
    celery_app = Celery("proj", broker="memory://", set_as_current=False, fixups=[])
    celery_app.conf.update(beat_schedule=entries or {}, task_default_queue=uuid4().hex, **settings)
    return celery_app


def translated(timing, zone=None, **fields):
    app = from_celery(celery_with({"entry": {"task": "t", "schedule": timing, **fields}}, timezone=zone))
    return Schedule(app.declarations()[0].schedule)


def sent(celery_app, queue=None):
    with celery_app.connection_for_read() as connection:
        channel, name = connection.default_channel, queue or celery_app.conf.task_default_queue
        return list(iter(lambda: channel.basic_get(name, no_ack=True), None))


def celerys_own_times(timing):
    """What a punctual beat would do."""
    now = START
    timing.nowfun = lambda: now.astimezone(timing.tz)
    while True:
        wait = timing.remaining_estimate(timing.now())
        assert wait > timedelta(0)
        yield (now := now + wait)


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize(
    "fields",
    [
        {"minute": 0, "hour": 0},
        {"minute": 30, "hour": 7, "day_of_week": 1},
        {"minute": 0, "hour": 9, "day_of_week": 0},
        {"minute": 0, "hour": "*/6"},
        {"minute": "*/25", "hour": "22-0", "day_of_week": "fri-mon"},
        {"minute": "5-55/20", "hour": "8-11,17", "day_of_week": "*/2"},
        {"minute": 0, "hour": 12, "day_of_month": 13, "day_of_week": "fri"},
        {"minute": 0, "hour": 6, "day_of_month": "1-7,15-21", "day_of_week": "mon,thu"},
        {"minute": 0, "hour": 6, "day_of_month": "*/2", "day_of_week": "*/3"},
        {"minute": 0, "hour": 6, "day_of_month": "8-14", "day_of_week": "fri-mon"},
        {"minute": 0, "hour": 0, "day_of_month": "2-30/2"},
        {"minute": 59, "hour": 23, "day_of_month": 31},
        {"minute": [1, 2, 40], "hour": {4}, "day_of_month": 1, "month_of_year": "*/3"},
        {"minute": 0, "hour": 5, "day_of_week": "sat", "month_of_year": "11-2"},
        {"hour": 5, "day_of_month": 11, "month_of_year": 5},
    ],
    ids=str,
)
def test_a_crontab_fires_when_celerys_would_for_a_year(fields, zone):
    timing = crontab(**fields)
    ours = list(translated(timing, zone).between(START, END))
    assert ours
    assert ours == list(takewhile(lambda time: time <= END, celerys_own_times(timing)))


def test_clock_changes_follow_dulys_rules():
    def utc(month, day, hour):
        return datetime(2027, month, day, hour, tzinfo=UTC)

    assert translated(crontab(30, 2), "Europe/Paris").next_after(utc(3, 28, 0)) == utc(3, 28, 1)
    assert translated(crontab(0), "Europe/Paris").count(utc(10, 30, 23), utc(10, 31, 2)) == 3


@pytest.mark.parametrize(
    ("timing", "fields", "zone", "expected"),
    [
        (30, {}, "Asia/Tokyo", "@every 30s"),
        (90.0, {}, None, "@every 90s"),
        (timedelta(days=1), {}, "Asia/Tokyo", "@every 24h"),
        (schedules.schedule(600), {}, None, "@every 10m"),
        (timedelta(minutes=90), {"relative": True}, None, "@every 1h"),
        (timedelta(seconds=150), {"relative": True}, "Asia/Tokyo", "@every 2m"),
        (timedelta(days=3), {"relative": True}, None, "@every 72h"),
        (timedelta(hours=6), {"relative": True}, "Asia/Kolkata", "0 */6 * * * Asia/Kolkata"),
        (timedelta(days=1), {"relative": True}, "Europe/Paris", "0 0 * * * Europe/Paris"),
        (timedelta(days=7), {"relative": True}, "Europe/Paris", "0 0 * * SUN Europe/Paris"),
        (Schedule("0 9 L * *", tz="Asia/Tokyo"), {}, "Europe/Paris", "0 9 L * * Asia/Tokyo"),
    ],
)
def test_other_schedules(timing, fields, zone, expected):
    assert translated(timing, zone, **fields) == Schedule(expected)


def test_without_enable_utc_the_zone_is_celerys_local_one(monkeypatch):
    monkeypatch.setattr(schedules.timezone, "local", ZoneInfo("Asia/Tokyo"))
    celery_app = celery_with({"entry": {"task": "t", "schedule": crontab(0, 9)}}, enable_utc=False)
    assert from_celery(celery_app).declarations()[0].timezone == "Asia/Tokyo"


class Weekdays(crontab):
    def is_due(self, last_run_at):
        return super().is_due(last_run_at) if last_run_at.weekday() < 5 else (False, 60)


def test_every_entry_that_cannot_be_translated_is_refused_by_name():
    sunset = schedules.solar.__new__(schedules.solar)  # Building one needs `ephem`.
    bad = {
        "dusk": ({"schedule": sunset}, "`solar` schedule cannot be translated"),
        "custom": ({"schedule": Weekdays()}, "`Weekdays` schedule"),
        "clock": ({"schedule": crontab(nowfun=datetime.now)}, "`nowfun`"),
        "fraction": ({"schedule": 0.5}, "whole"),
        "endless": ({"schedule": float("inf")}, "infinity"),
        "odd": ({"schedule": timedelta(days=3), "relative": True}, "use crontab"),
        "misspelt": ({"schedule": 5, "kwarg": {}}, "did you mean `kwargs`"),
        "comma": ({"schedule": 5, "args": "abc"}, "(value,)"),
        "bare": ({}, "no `schedule`"),
    }
    entries = {name: {"task": "t", **fields} for name, (fields, _) in bad.items()}
    with pytest.raises(ConfigError) as caught:
        from_celery(celery_with(entries | {"good": {"task": "t", "schedule": 5}}, timezone="Europe/Paris"))
    for line, (name, (_, reason)) in zip(str(caught.value).splitlines(), bad.items(), strict=True):
        assert f"entry `{name}`" in line
        assert reason in line


def test_a_scheduler_that_keeps_entries_elsewhere_is_refused():
    with pytest.raises(ConfigError, match=r"DatabaseScheduler.*would never send"):
        from_celery(celery_with(beat_scheduler="django_celery_beat.schedulers:DatabaseScheduler"))


def test_a_misspelt_zone_is_named():
    with pytest.raises(ConfigError, match="`timezone`, `Europe/Pariss`"):
        translated(crontab(), "Europe/Pariss")


def test_entries_added_by_signal_are_found_and_unnamed_ones_get_distinct_names():
    celery_app = celery_with()

    @celery_app.on_after_finalize.connect
    def add(sender, **_):
        for path in ("a/b", "a_b", "x" * 300 + "1", "x" * 300 + "2"):
            sender.add_periodic_task(60, sender.signature("fetch", [path]))

    with Simulation(from_celery(celery_app), START) as sim:
        sim.advance(60)
    assert len({json.loads(message.body)[0][0] for message in sent(celery_app)}) == 4


def test_results_are_cleaned_up_where_the_backend_cannot_expire_them(tmp_path):
    [cleanup] = from_celery(celery_with(result_backend=f"file://{tmp_path}")).declarations()
    assert (cleanup.name, Schedule(cleanup.schedule)) == ("celery.backend_cleanup", Schedule("0 4 * * *"))
    assert from_celery(celery_with(result_backend="cache+memory://")).declarations() == []
    assert from_celery(celery_with()).declarations() == []


def test_a_message_has_the_entrys_arguments_and_options_and_an_id_from_its_tick():
    queue, numbers = uuid4().hex, count()
    entry = {
        "task": "add",
        "schedule": 60,
        "args": (1, BeatLazyFunc(next, numbers)),
        "kwargs": {"tick": "mine"},
        "options": {"priority": 3, "headers": {"team": "sales"}},
    }
    celery_app = celery_with({"sum": entry}, task_routes={"add": {"queue": queue}})

    @celery_app.task(name="add", time_limit=7, shared=False)
    def add(a, b, tick):
        return a + b

    with Simulation(from_celery(celery_app), START) as sim:
        sim.advance(120)
    first, second = sent(celery_app, queue)
    assert json.loads(first.body)[:2] == [[1, 0], {"tick": "mine"}]
    assert json.loads(second.body)[0] == [1, 1]
    assert first.properties["priority"] == 3
    assert first.headers["timelimit"] == [7, None]
    assert first.headers["team"] == "sales"
    assert first.headers["duly_tick"] == "2027-01-01T00:01:00+00:00"
    assert first.headers["id"] == str(uuid5(NAMESPACE_URL, "proj/sum@2027-01-01T00:01:00Z"))
    assert second.headers["id"] != first.headers["id"]
    assert entry["options"] == {"priority": 3, "headers": {"team": "sales"}}


@pytest.mark.parametrize(("deadline", "messages"), [(None, 1), (600, 0)])
def test_after_downtime_an_entry_is_sent_once_unless_its_deadline_has_passed(deadline, messages):
    entries = {"hourly": {"task": "t", "schedule": crontab(minute=0)}}
    celery_app = celery_with(entries, beat_cron_starting_deadline=deadline)
    with Simulation(from_celery(celery_app), START) as sim:
        sim.outage(timedelta(hours=5, minutes=30))
        sim.advance(60)
    assert len(sent(celery_app)) == messages


def test_a_message_that_can_never_be_sent_fails():
    entries = {"bad": {"task": "t", "schedule": crontab(1, 0), "args": [object()]}}
    with Simulation(from_celery(celery_with(entries)), START) as sim:
        sim.advance(timedelta(hours=1))
        [run] = sim.runs("bad")
    assert (run.state, run.attempt) == ("failed", 10)
    assert "not JSON serializable" in run.error


@pytest.mark.parametrize("extra", ["celery", "django"])
def test_a_missing_extra_gives_the_install_command(extra, python):
    program = python("-c", f"import sys; sys.modules['{extra}'] = None; import duly.contrib.{extra}")
    assert program.wait() == 1
    assert f"pip install {extra}" in program.output
