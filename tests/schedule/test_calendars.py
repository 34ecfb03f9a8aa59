"""Ticks on closed days."""

import sys
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from random import Random

import holidays
import pytest

from duly import CronError, Schedule
from tests.cron.reference import DAY, Reference, dates, instants, mover, seconds
from tests.cron.samples import CHANGES, assert_agrees, expression

POLICIES = ["skip", "next", "previous"]
NOW = datetime(2027, 1, 1, tzinfo=UTC)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def weekdays(day):
    return day.weekday() < 5


def closed_at_random(rng, first, last):
    closed = {day for day in dates(first, last) if rng.random() < 0.5}
    return lambda day: day not in closed


@pytest.mark.parametrize("if_closed", POLICIES)
def test_expressions_against_the_reference(if_closed):
    rng = Random(if_closed)
    for tz, change in CHANGES * 5:
        first, last = change.date() - 12 * DAY, change.date() + 12 * DAY
        while True:  # Until one has ticks in these days, and few enough for the reference to list.
            reference = Reference(text := expression(rng, every_day=0.3), tz)
            if len(reference.times) <= 60 and any(map(reference.has_date, dates(first, last))):
                break
        open_on = closed_at_random(rng, first, last)
        fires = reference.fires(first, last, mover(open_on, if_closed))
        assert_agrees(
            rng, Schedule(text, tz=tz, open_on=open_on, if_closed=if_closed), fires, change, 6 * DAY
        )


@pytest.mark.parametrize("if_closed", POLICIES)
def test_intervals_against_the_reference(if_closed):
    rng = Random(if_closed)
    for tz, change in CHANGES * 2:
        period = rng.choice([1800, 3000, 3600, 7 * 3600, 86400, 100_003])
        open_on = closed_at_random(rng, change.date() - 5 * DAY, change.date() + 5 * DAY)
        move, fires = mover(open_on, if_closed), set()
        for n in range(seconds(change - 8 * DAY) // period, seconds(change + 8 * DAY) // period + 1):
            local = datetime.fromtimestamp(n * period, tz)
            if open_on(local.date()):
                fires.add(n * period)
            elif day := move(local.date()):
                fires.update(instants(datetime.combine(day, local.time()), tz))
        schedule = Schedule(timedelta(seconds=period), tz=tz, open_on=open_on, if_closed=if_closed)
        assert_agrees(rng, schedule, sorted(fires), change, 3 * DAY)


@pytest.mark.parametrize(
    ("if_closed", "expected"),
    [("skip", utc(2028, 1, 25, 9)), ("next", utc(2027, 12, 29, 9)), ("previous", utc(2027, 12, 24, 9))],
)
def test_christmas_in_england(if_closed, expected):
    open_on = holidays.UK(subdiv="ENG").is_working_day
    schedule = Schedule("0 9 25 * *", tz="Europe/London", open_on=open_on, if_closed=if_closed)
    assert schedule.next_after(utc(2027, 12, 1)) == expected


def test_a_tick_moved_off_a_day_with_a_gap_keeps_its_own_wall_time():
    schedule = Schedule("30 2 28 3 *", tz="Europe/Paris", open_on=weekdays, if_closed="next")
    assert schedule.next_after(NOW) == utc(2027, 3, 29, 0, 30)


@pytest.mark.parametrize("if_closed", POLICIES)
@pytest.mark.parametrize("spec", ["* * * * * *", "0 0 29 2 *", "@every 1s"])
def test_a_calendar_that_never_opens_is_an_error(spec, if_closed):
    schedule = Schedule(spec, open_on=lambda day: False, if_closed=if_closed)
    for look_up in (schedule.next_after, schedule.prev_before):
        with pytest.raises(CronError, match="never opens"):
            look_up(NOW)


def test_so_is_one_that_is_closed_on_every_tick():
    with pytest.raises(CronError, match="never opens"):
        Schedule("0 0 * * SUN", open_on=weekdays).next_after(NOW)


@pytest.mark.parametrize("spec", ["@daily", "@every 1d"])
def test_a_calendar_may_begin_and_end(spec):
    schedule = Schedule(spec, open_on={date(2027, 2, 1), date(2027, 3, 1)}.__contains__)
    assert list(schedule.upcoming(NOW)) == [utc(2027, 2, 1), utc(2027, 3, 1)]
    assert schedule.prev_before(NOW) is None


def test_a_change_to_the_calendar_is_seen():
    closed = set()
    schedule = Schedule("@daily", open_on=lambda day: day not in closed)
    assert schedule.next_after(NOW) == utc(2027, 1, 2)
    closed.add(date(2027, 1, 2))
    assert schedule.next_after(NOW) == utc(2027, 1, 3)


@pytest.mark.parametrize("spec", ["* * * * * *", "@every 1s"])
def test_count_does_not_visit_each_tick(spec):
    schedule = Schedule(spec, open_on=weekdays, if_closed="next")
    assert schedule.count(utc(2027, 1, 3), utc(2028, 1, 2)) == 52 * 5 * 86400


@pytest.mark.parametrize("if_closed", POLICIES)
@pytest.mark.parametrize("spec", ["0 12 * * *", "@every 1d"])
def test_the_ends_of_time(spec, if_closed):
    schedule = Schedule(spec, tz="Asia/Tokyo", open_on=weekdays, if_closed=if_closed)
    start, end = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    early, late = list(schedule.preceding(utc(1, 1, 20, 5))), list(schedule.upcoming(utc(9999, 12, 10)))
    assert list(islice(schedule.upcoming(start), 5)) == early[::-1][:5]
    assert schedule.count(utc(9999, 12, 10), end) == len(late) > 5
    assert schedule.count(start, utc(1, 1, 20, 5)) == len(early) > 5


@pytest.mark.parametrize(
    ("name", "calendar"),
    [
        ("US", holidays.US()),
        ("gb-sct", holidays.UK(subdiv="SCT")),
        ("NYSE", holidays.NYSE()),
        ("CN", holidays.CN()),  # Some of its weekends are working days.
        ("IL", holidays.IL()),  # Its weekend is Friday and Saturday.
        ("NZ-South Canterbury", holidays.NZ(subdiv="South Canterbury")),
    ],
)
def test_a_named_calendar_is_that_of_the_holidays_package(name, calendar):
    stored = Schedule(str(Schedule("@daily", open_on=name)))
    expected = list(filter(calendar.is_working_day, dates(date(2021, 1, 2), date(2025, 1, 1))))
    assert [tick.date() for tick in stored.between(utc(2021, 1, 1), utc(2025, 1, 1))] == expected


def test_the_last_working_day():
    schedule = Schedule("0 18 L * *", open_on="GB-ENG", if_closed="previous")
    assert schedule.next_after(utc(2027, 5, 1)) == utc(2027, 5, 28, 18)  # The 31st is a bank holiday.
    assert (schedule.open_on, schedule.calendar_is_code) == ("GB-ENG", False)


@pytest.mark.parametrize(
    ("spec", "name", "said"),
    [
        ("@daily", "weekday", "did you mean `weekdays`"),
        ("@daily", "Atlantis", "unknown calendar `Atlantis`"),
        ("@daily", "MON", "unknown calendar `MON`"),
        ("@daily", "", "unknown calendar"),
        ("@daily", "GB-XXX", "ENG, NIR, SCT, WLS"),
        ("@daily", "NYSE-", "use `NYSE` alone"),
        ("0 0 * * SUN", "weekdays", "never match"),
        ("DTSTART:20270102 RRULE:FREQ=WEEKLY;COUNT=3", "weekdays", "never match"),
        ("@every 7d start=2027-01-02", "weekdays", "never match"),
        ("@every 400d", "weekdays", "at most `366d`"),
    ],
)
def test_a_wrong_name_is_refused_at_once(spec, name, said):
    with pytest.raises(CronError) as caught:
        Schedule(spec, open_on=name)
    assert said in str(caught.value)


def test_without_the_holidays_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays.registry", None)
    assert Schedule("@daily", open_on="WeekDays").next_after(NOW) == utc(2027, 1, 4)
    with pytest.raises(CronError, match="`pip install holidays`"):
        Schedule("@daily", open_on="PT")


def test_stored_text_gets_its_calendar_function_back():
    declared = Schedule("@every 1h", tz="Asia/Tokyo", open_on=weekdays, if_closed="next")
    assert declared.calendar_is_code
    assert Schedule(str(declared)).with_calendar_of(declared) == declared
    for text, tz in [("@every 2h", "Asia/Tokyo"), ("@daily", None), ("@every 2h start=2027-01-01", None)]:
        expected = Schedule(text, tz=tz, open_on=weekdays, if_closed="next")
        assert Schedule(text).with_calendar_of(declared) == expected
    for unchanged in (Schedule("disabled"), Schedule("@daily", open_on="US")):
        assert unchanged.with_calendar_of(declared) is unchanged
    for other in (None, Schedule("@hourly"), Schedule("@hourly", open_on="US")):
        assert Schedule("@daily").with_calendar_of(other) == Schedule("@daily")
