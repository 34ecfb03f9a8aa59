"""`start`, `end` and `times`, and the text that carries them."""

import pickle
from datetime import UTC, date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from duly import Cron, CronError, Schedule
from duly.schedule.notes import coming_clock_changes, surprises
from tests.cron.reference import DAY, seconds
from tests.cron.samples import CHANGES, assert_agrees

PARIS = ZoneInfo("Europe/Paris")
NOW = datetime(2027, 1, 1, tzinfo=UTC)
MARCH = date(2027, 3, 3)
START, END = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def weekdays(day):
    return day.weekday() < 5


@pytest.mark.parametrize(
    "spec", ["30 2 * * *", "*/30 * * * *", "DTSTART:19600101T023000 RRULE:FREQ=HOURLY;INTERVAL=5"]
)
@pytest.mark.parametrize("open_on", [None, "weekdays", weekdays])
def test_bounds_keep_a_slice_of_the_ticks(spec, open_on):
    rng = Random(spec)
    for tz, change in [case for case in CHANGES if case[1].year > 1970]:
        calendar = (
            {"open_on": open_on, "if_closed": rng.choice(["skip", "next", "previous"])} if open_on else {}
        )
        fires = Schedule(spec, tz=tz, **calendar).between(change - 9 * DAY, change + 9 * DAY)
        start, end = sorted(
            rng.choice(fires) + timedelta(seconds=rng.choice([0, 0, 0.5, -0.5])) for _ in "ab"
        )
        end, times = rng.choice([end + DAY, None]), rng.choice([None, 1, 2, len(fires) // 3])
        expected = [seconds(t) for t in fires if start <= t <= (end or END)][:times]
        schedule = Schedule(spec, tz=tz, start=start.astimezone(tz), end=end, times=times, **calendar)
        stored = Schedule(str(schedule)).with_calendar_of(schedule)
        assert stored == schedule
        assert_agrees(rng, stored, expected, change, 8 * DAY)


def test_dates_are_whole_days_in_the_schedules_zone():
    hourly = Schedule("0 * * * *", tz=PARIS, start=date(2027, 10, 31), end=date(2027, 10, 31))
    ticks = list(hourly.upcoming(START))
    assert (ticks[0], ticks[-1], len(ticks)) == (utc(2027, 10, 30, 22), utc(2027, 10, 31, 22), 25)
    assert (hourly.start, hourly.end, hourly.times) == (ticks[0], utc(2027, 10, 31, 22, 59, 59), None)
    no_midnight = Schedule("@daily", tz="America/Santiago", start=date(2024, 9, 8), times=1)
    assert list(no_midnight.preceding(END)) == [utc(2024, 9, 8, 4)]


@pytest.mark.parametrize("open_on", [None, "weekdays"])
def test_an_interval_counts_from_its_start(open_on):
    start = utc(2027, 3, 3, 9, 7)
    schedule = Schedule("@every 25h", start=start, times=5, open_on=open_on)
    steps = [0, 1, 2, 5, 6] if open_on else range(5)
    expected = [seconds(start + timedelta(hours=25 * n)) for n in steps]
    assert_agrees(Random(0), schedule, expected, start, 9 * DAY)


def test_times_is_not_counted_beyond_the_look_up():
    asked = []
    schedule = Schedule(
        "@yearly", start=date(2027, 1, 1), times=1_000_000, open_on=lambda day: not asked.append(day)
    )
    assert schedule.next_after(NOW) == utc(2028, 1, 1)
    assert max(asked).year == 2028
    busy = Schedule("* * * * * *", start=NOW, times=1_000_000)
    assert busy.prev_before(END) == NOW + timedelta(seconds=999_999)
    assert busy.count(START, END) == 1_000_000


def test_times_follows_a_calendar_function_that_changes():
    closed = set()
    schedule = Schedule("@daily", start=NOW, times=2, open_on=lambda day: day not in closed)
    assert schedule.prev_before(END) == utc(2027, 1, 2)
    closed.add(date(2027, 1, 2))
    assert schedule.prev_before(END) == utc(2027, 1, 3)


@pytest.mark.parametrize(
    ("spec", "options", "text"),
    [
        ("0 9 * * *", {"start": MARCH, "times": 10}, "0 9 * * * start=2027-03-03 times=10"),
        (
            "@daily",
            {"start": utc(2027, 3, 3), "end": utc(2027, 4, 1)},
            "@daily start=2027-03-03 end=2027-04-01T00:00:00Z",
        ),
        (
            "@daily Europe/Paris",
            {"end": datetime(2027, 6, 30, 23, 59, 59, 9, PARIS)},
            "CRON_TZ=Europe/Paris @daily end=2027-06-30",
        ),
        (
            "'@daily  TIMES=3 start=2027-03-03t09:00'",
            {"tz": PARIS, "times": 3},
            "CRON_TZ=Europe/Paris @daily start=2027-03-03T08:00:00Z times=3",
        ),
        (
            timedelta(hours=2),
            {"tz": PARIS, "start": MARCH},
            "CRON_TZ=Europe/Paris @every 2h start=2027-03-03",
        ),
        ("@every 2h", {"tz": PARIS, "open_on": "fr"}, "CRON_TZ=Europe/Paris @every 2h open_on=FR"),
        ("rate(1 day)", {"dialect": "aws", "end": MARCH}, "@every 1d end=2027-03-03"),
        (
            "0 18 L * *",
            {"open_on": "gb-England", "if_closed": "previous"},
            "0 18 L * * open_on=GB-ENG if_closed=previous",
        ),
        (Cron("systemd: 9:00"), {"open_on": " Weekdays"}, "systemd: 9:00 open_on=weekdays"),
        (
            Schedule("@daily", start=MARCH, times=2),
            {"times": 3, "tz": "Japan"},
            "CRON_TZ=Japan @daily start=2027-03-03 times=3",
        ),
        (Schedule("@every 5h", start=NOW), {"start": MARCH}, "@every 5h start=2027-03-03"),
        (
            "FREQ=DAILY start=2027-03-03T09:00 times=2",
            {},
            "DTSTART:20270303T090000Z RRULE:FREQ=DAILY times=2",
        ),
        (
            "@daily",
            {"start": date.min, "end": date.max, "tz": "Japan"},
            "CRON_TZ=Japan @daily start=0001-01-04 end=9999-12-29",
        ),
        ("@daily", {"start": START, "end": END}, "@daily start=0001-01-04 end=9999-12-28"),
        ("disabled", {"start": MARCH, "times": 3, "open_on": "US", "tz": PARIS}, "disabled"),
    ],
)
def test_its_text_reads_back_as_the_same_schedule(spec, options, text):
    schedule = Schedule(spec, **options)
    assert str(schedule) == text
    for twin in (
        Schedule(text),
        Schedule(schedule),
        eval(repr(schedule)),
        pickle.loads(pickle.dumps(schedule)),
    ):
        assert (twin, hash(twin), str(twin)) == (schedule, hash(schedule), text)
        assert twin.next_after(NOW) == schedule.next_after(NOW)


def test_each_term_is_part_of_the_value():
    terms = ["", "start=2027-03-03", "end=2027-03-03", "start=2027-03-03 times=1", "open_on=US", "open_on=GB"]
    schedules = [Schedule(f"@every 7h {words}") for words in [*terms, "open_on=US if_closed=next"]]
    assert all((a == b) == (a is b) for a in schedules for b in schedules)


def test_from_the_environment(monkeypatch):
    monkeypatch.setenv("WHEN", "RRULE:FREQ=WEEKLY;BYHOUR=9 open_on=weekdays")
    schedule = Schedule.from_env("WHEN", start=MARCH, times=2, tz=PARIS)
    assert list(schedule.upcoming(NOW)) == [utc(2027, 3, 3, 8), utc(2027, 3, 10, 8)]


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("0 9 * * * start=2027-03-03 end=2027-06-30", "At 09:00, from 2027-03-03, through 2027-06-30"),
        (
            "TZ=Japan @every 5h start=2027-03-03T09:00 times=10",
            "Every 5 hours, from 2027-03-03 09:00, for the first 10 ticks (Japan)",
        ),
        ("@every 5h end=2027-03-03", "Every 5 hours, counted from 1970-01-01 00:00 UTC, through 2027-03-03"),
        ("@daily open_on=NYSE", "At 00:00, except on closed days (calendar NYSE)"),
    ],
)
def test_sentences(text, sentence):
    assert Schedule(text).describe() == sentence


def test_notes_follow_the_ticks_that_are_left():
    assert len(coming_clock_changes(Schedule("30 2 * * *", tz=PARIS, end=date(2027, 6, 1)), NOW)) == 1
    assert coming_clock_changes(Schedule("30 2 * * *", tz=PARIS, open_on="weekdays"), NOW) == []
    [note] = surprises(Schedule("@every 14d", tz=PARIS, start=MARCH))
    assert "`RRULE:FREQ=DAILY;INTERVAL=14`" in note
    assert surprises(Schedule("@every 14d", tz="Japan", start=MARCH)) == []


@pytest.mark.parametrize(
    ("spec", "options", "said"),
    [
        ("@daily", {"times": 3}, "give `start` too"),
        ("@daily", {"start": MARCH, "times": 0}, "from 1 to 1,000,000"),
        ("@daily", {"start": date(1900, 1, 1), "times": 3}, "1970"),
        ("@daily", {"start": MARCH, "end": date(2027, 3, 2)}, "is before the start"),
        ("DTSTART:20270303 RRULE:FREQ=DAILY", {"end": date(2027, 3, 2)}, "is before the start"),
        ("@daily start=tomorrow", {}, "start `tomorrow` is not a date"),
        ("@daily start=2027-03-03 times=ten", {}, "times `ten`"),
        ("@daily end=2027-03-03 end=2027-03-04", {}, "`end` is given twice"),
        ("@daily end=2027-03-04", {"end": MARCH}, "give only one"),
        ("0 9 * * * start=2027-03-03 09:00", {}, "no space in its value"),
        ("@daily if_closed=next", {}, "`open_on`"),
        ("@daily until=2027-03-03", {}, "`until=2027-03-03`"),
        ("0 9 * * * stat=2027-03-03", {}, "did you mean `start`"),
    ],
)
def test_refusals(spec, options, said):
    with pytest.raises(CronError) as caught:
        Schedule(spec, **options)
    assert said in str(caught.value)


def test_wrong_types_and_naive_times():
    for options in ({"start": "2027-03-03"}, {"start": MARCH, "times": 2.0}, {"start": MARCH, "times": True}):
        with pytest.raises(TypeError):
            Schedule("@daily", **options)
    naive, bounded = datetime(2027, 1, 1), Schedule("@daily", start=MARCH)
    for wrong in (lambda t: Schedule("@daily", end=t), bounded.next_after, bounded.prev_before):
        with pytest.raises(ValueError, match="naive"):
            wrong(naive)
