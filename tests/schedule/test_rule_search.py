"""Every look-up on a rule, against python-dateutil's wall times."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice
from random import Random

import pytest

from duly import CronError, Schedule
from tests.cron.reference import DAY, dates, moment, mover, seconds
from tests.cron.samples import CHANGES, assert_agrees
from tests.schedule.samples import DAYS, LONG, SHORT, rule, ticks, walls

START, END = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
REACH = dict(
    zip(LONG + SHORT, (3000 * DAY, 900 * DAY, 400 * DAY, 200 * DAY, 20 * DAY, DAY, DAY / 48), strict=True)
)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def stamp(time):
    return f"{time:%Y%m%dT%H%M%S}"


def rule_with_ticks(rng, freq, start, last, *, day_parts=0.3, ending=""):
    """A rule that has times by `last`, and those times. One with none is checked on the way."""
    while True:
        text = rule(rng, freq, day_parts=day_parts) + ending
        if freq == "WEEKLY" and "BYSETPOS" in text:  # dateutil picks from only a part of the first week.
            text = text.replace(text[text.index("WKST") :][:7], f"WKST={DAYS[start.weekday()]}")
        try:
            schedule = Schedule(text, start=start.replace(tzinfo=UTC))
        except CronError as error:
            assert "never match" in str(error)
            # dateutil would search for minutes through a year of seconds.
            assert freq in SHORT[1:] or not walls(text, start, last), text
            continue
        if schedule.next_after(START) <= last.replace(tzinfo=UTC) or freq not in SHORT[1:]:
            if found := walls(text, start, last):
                return text, found
            assert schedule.count(START, last.replace(tzinfo=UTC)) == 0, text


@pytest.mark.parametrize("freq", LONG + SHORT)
def test_random_rules_in_utc(freq):
    rng, reach = Random(freq), REACH[freq]
    for _ in range(80 if freq in LONG else 25):
        centre = datetime(rng.choice([2024, 2027, 2100]), rng.choice([1, 1, 3, 8]), 1)
        start = (centre - reach * rng.uniform(0, 2)).replace(microsecond=0)
        until = stamp(centre + reach * rng.random())
        ending = rng.choice(["", "", f";COUNT={rng.choice([1, 2, 10, 400])}", f";UNTIL={until}"])
        text, found = rule_with_ticks(rng, freq, start, centre + reach, ending=ending)
        schedule = Schedule(f"DTSTART:{stamp(start)}\nRRULE:{text}")
        assert Schedule(str(schedule)) == schedule
        assert_agrees(rng, Schedule(str(schedule)), ticks(found, UTC), centre.replace(tzinfo=UTC), reach)


@pytest.mark.parametrize(("tz", "change"), CHANGES, ids=str)
def test_around_a_clock_change_with_every_kind_of_line(tz, change):
    rng = Random(str(change))
    local = change.astimezone(tz).replace(tzinfo=None)

    def nearby():
        return change + timedelta(minutes=15 * rng.randint(-8, 8))

    for _ in range(25):
        start = local - timedelta(days=5, minutes=15 * rng.randint(-6, 6))
        freq = rng.choice(["DAILY", "HOURLY", "HOURLY", "MINUTELY"])
        text, found = rule_with_ticks(rng, freq, start, local + 4 * DAY, day_parts=0)
        until = rng.choice([nearby(), utc(9000, 1, 1)])
        added = [t for t in (nearby(), nearby()) if not t.astimezone(tz).fold]
        removed = [nearby(), nearby(), *rng.choices([moment(t) for t in ticks(found, tz)], k=2)]
        fires = {t for t in ticks(found, tz) if t <= seconds(until)}
        lines = [f"DTSTART;TZID={tz}:{stamp(start)}", f"RRULE:{text};UNTIL={stamp(until)}Z"]
        lines += [f"RDATE:{stamp(t)}Z" for t in added] + [f"EXDATE:{stamp(t)}Z" for t in removed]
        expected = sorted((fires | set(map(seconds, added))) - set(map(seconds, removed)))
        try:
            schedule = Schedule("\n".join(lines))
        except CronError as error:
            assert "never match" in str(error) and not (fires and expected), lines
        else:
            assert_agrees(rng, Schedule(str(schedule)), expected, change, rng.choice([2, 0.1]) * DAY)


@pytest.mark.parametrize("if_closed", ["skip", "next", "previous"])
def test_through_a_calendar(if_closed):
    rng = Random(if_closed)
    for tz, change in CHANGES * 2:
        local = change.astimezone(tz).replace(tzinfo=None)
        start = local - timedelta(days=14, minutes=30 * rng.randint(-3, 3))
        text, found = rule_with_ticks(rng, rng.choice(["WEEKLY", "DAILY", "HOURLY"]), start, local + 14 * DAY)
        closed = {day for day in dates(local.date() - 8 * DAY, local.date() + 8 * DAY) if rng.random() < 0.5}
        move = mover(lambda day, closed=closed: day not in closed, if_closed)
        moved = [datetime.combine(day, wall.time()) for wall in found if (day := move(wall.date()))]
        schedule = Schedule(
            f"DTSTART;TZID={tz}:{stamp(start)} RRULE:{text}",
            open_on=lambda day, closed=closed: day not in closed,
            if_closed=if_closed,
        )
        assert_agrees(rng, schedule, ticks(moved, tz), change, 6 * DAY)


def test_week_numbers_are_those_of_iso_8601():
    for week in (1, 52, 53, -1, -52, -53):
        schedule = Schedule(f"FREQ=YEARLY;BYWEEKNO={week}", start=date(2090, 1, 1))
        expected = []
        for day in dates(date(2090, 1, 2), date(2130, 1, 1)):
            year, number, _ = day.isocalendar()
            if week in (number, number - date(year, 12, 28).isocalendar().week - 1):
                expected.append(day)
        assert [t.date() for t in schedule.between(utc(2090, 1, 1), utc(2130, 1, 1))] == expected


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("FREQ=MONTHLY;BYDAY=MO,1FR", [8, 15, 22, 29, 2, 5]),  # Either kind of item may match.
        ("FREQ=WEEKLY;BYDAY=MO,WE,FR;BYSETPOS=2", [10, 17, 24, 31, 7, 14]),  # From the whole first week.
        ("FREQ=MONTHLY;BYMONTHDAY=31;COUNT=3", [31, 31, 31]),  # A date that does not exist is not counted.
        ("FREQ=DAILY;BYSECOND=0,60;COUNT=2", [6, 7]),
    ],
)
def test_fine_points_of_the_rfc(text, days):
    found = Schedule(text, start=date(2027, 3, 6) if "WEEKLY" not in text else date(2027, 3, 4))
    assert [tick.day for tick in islice(found.upcoming(START), 6)] == days


def test_a_skipped_time_moves_by_the_jump_and_uses_up_its_count():
    schedule = Schedule("DTSTART;TZID=America/New_York:20070310T023000 RRULE:FREQ=DAILY;COUNT=3")
    local = [f"{tick.astimezone(schedule.tz):%d %H:%M %Z}" for tick in schedule.upcoming(START)]
    assert local == ["10 02:30 EST", "11 03:30 EDT", "12 02:30 EDT"]


def test_a_repeated_time_is_its_first_pass():
    schedule = Schedule("DTSTART;TZID=Europe/Dublin:20251026T003000 RRULE:FREQ=HOURLY;COUNT=3")
    assert list(schedule.upcoming(START)) == [
        utc(2025, 10, 25, 23, 30),
        utc(2025, 10, 26, 0, 30),
        utc(2025, 10, 26, 2, 30),
    ]


def test_an_old_start_keeps_its_phase():
    schedule = Schedule("DTSTART;TZID=Europe/Paris:16010101T000000 RRULE:FREQ=SECONDLY;INTERVAL=7")
    tick = schedule.next_after(utc(2027, 1, 1))
    assert (tick.astimezone(schedule.tz).replace(tzinfo=None) - datetime(1601, 1, 1)).total_seconds() % 7 == 0
    assert schedule.prev_before(tick) == tick - timedelta(seconds=7)


def test_count_does_not_visit_each_tick():
    schedule = Schedule("DTSTART:20000101T000000Z RRULE:FREQ=SECONDLY;INTERVAL=7")
    assert schedule.count(utc(2000, 1, 1), utc(2000, 1, 1) + 70_000 * DAY) == 10_000 * 86400
    counted = Schedule("DTSTART:20000101T090000Z RRULE:FREQ=DAILY;COUNT=100000")
    assert counted.prev_before(END) == utc(2000, 1, 1, 9) + 99_999 * DAY


@pytest.mark.parametrize("zone", ["UTC", "+14:00", "-11:30", "America/New_York"])
def test_the_ends_of_time(zone):
    schedule = Schedule("DTSTART:00020101T230000 RRULE:FREQ=DAILY", tz=zone)
    late = list(schedule.upcoming(utc(9999, 12, 20)))
    assert END - DAY < late[-1] == schedule.prev_before(END)
    assert schedule.count(utc(9999, 12, 20), END) == len(late)
    assert schedule.next_after(START) == schedule.start
    assert schedule.prev_before(schedule.start) is schedule.next_after(END) is None
