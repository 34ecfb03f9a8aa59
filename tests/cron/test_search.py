"""Every look-up against the reference, and at the limits of time."""

from datetime import UTC, date, datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pytest

from duly import Cron, CronError
from tests.cron.reference import DAY, Reference, dates, moment
from tests.cron.samples import CHANGES, assert_agrees, expression

DIALECTS = ["standard", "quartz", "spring", "aws", "kubernetes"]
START, END = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def compare(rng, dialect, tz, centre, reach, every_day):
    """Checks one expression that fires. Those that are refused on the way must never match."""
    while True:
        text = expression(rng, dialect, every_day=every_day, year=centre.year)
        reference = Reference(text, tz, dialect)
        try:
            cron = Cron(f"{dialect}: {text}", tz=tz)
            break
        except CronError as error:
            assert "never match" in str(error)
            assert not any(map(reference.has_date, dates(centre.date(), centre.date() + 1500 * DAY))), text
    # The reference lists every tick, so a busy expression is compared over less time.
    reach = min(reach, max(3000 // len(reference.times), 1) * DAY)
    first, last = (centre - reach).date() - DAY, (centre + reach).date() + DAY
    assert_agrees(rng, cron, reference.fires(first, last), centre, reach)


@pytest.mark.parametrize(("tz", "change"), CHANGES, ids=str)
def test_around_a_clock_change(tz, change):
    assert change.astimezone(tz).utcoffset() != (change - timedelta(seconds=1)).astimezone(tz).utcoffset()
    rng = Random(str(change))
    for _ in range(40):
        compare(rng, rng.choice(DIALECTS), tz, change, 2 * DAY, every_day=0.8)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_over_months_and_years(dialect):
    rng = Random(dialect)
    for _ in range(120):
        centre = utc(rng.choice([1999, 2024, 2027, 2100, 2400]), rng.choice([1, 3, 7]), 1)
        tz = rng.choice([UTC, timezone(timedelta(hours=-9, minutes=-30)), rng.choice(CHANGES)[0]])
        compare(rng, dialect, tz, centre, rng.choice([35, 35, 400]) * DAY, every_day=0)


@pytest.mark.parametrize("text", ["0 0 * 2 MON#5", "30 2 29 2 *", "0 0 L-30 * */7"])
@pytest.mark.parametrize("tz", [UTC, ZoneInfo("America/Santiago")], ids=str)
def test_waits_of_years_and_decades(text, tz):
    fires = Reference(text, tz).fires(date(2055, 1, 1), date(2145, 1, 1))
    assert_agrees(Random(text), Cron(text, tz=tz), fires, utc(2100, 1, 1), 44 * 365 * DAY)


def test_a_second_pass_is_found_when_the_next_wall_time_is_a_year_away():
    cron = Cron("30 * 6 4 *", tz="America/Santiago")  # 23:00-24:00 came twice on 6 April 2024.
    assert cron.next_after(utc(2024, 4, 7, 2, 50)) == utc(2024, 4, 7, 3, 30)


@pytest.mark.parametrize("text", ["0 0 * * *", "59 59 23 * * *", "*/20 * * * *", "0 12 1 1 *", "0 23 L 12 *"])
@pytest.mark.parametrize("zone", ["UTC", "+14:00", "-11:30", "America/New_York", "Asia/Tokyo"])
def test_years_1_and_9999(text, zone):
    cron = Cron(text, tz=zone)
    reference = Reference(text, cron.tz)
    lowest, highest = -62135596800, 253402300799
    early = [moment(t) for t in reference.fires(date.min, date(1, 1, 9)) if t >= lowest]
    late = [moment(t) for t in reference.fires(date(9999, 12, 23), date.max) if t <= highest]
    before_all = datetime.min.replace(tzinfo=timezone(timedelta(hours=23)))
    after_all = datetime.max.replace(tzinfo=timezone(timedelta(hours=-23)))
    for start in (START, before_all):
        expected = [t for t in early if start < t <= utc(1, 1, 5)]
        assert cron.between(start, utc(1, 1, 5)) == expected
        assert cron.count(start, utc(1, 1, 5)) == len(expected)
        assert cron.prev_before(start) is None
    for end in (END, after_all):
        expected = [t for t in late if t > utc(9999, 12, 27)]
        assert cron.between(utc(9999, 12, 27), end) == expected
        assert cron.count(utc(9999, 12, 27), end) == len(expected)
        assert not late or cron.prev_before(end) == late[-1]
        assert cron.next_after(end) is None
    assert list(cron.preceding(utc(1, 1, 5))) == [t for t in reversed(early) if t < utc(1, 1, 5)]
    assert cron.matches(START) == (START in early)
    assert not any(map(cron.matches, [END, before_all, after_all, after_all.replace(microsecond=0)]))


def test_years_run_out():
    cron = Cron("0 0 12 1 7 ? 2030,2999", tz="Europe/Paris", dialect="quartz")
    assert list(cron.upcoming(utc(2027, 1, 1))) == [utc(2030, 7, 1, 10), utc(2999, 7, 1, 10)]
    assert list(cron.preceding(END)) == [utc(2999, 7, 1, 10), utc(2030, 7, 1, 10)]


def test_count_does_not_visit_each_tick():
    assert Cron("* * * * * *").count(START, END) == (END - START) // timedelta(seconds=1)
    assert Cron("* * * * * *", tz="Europe/Paris").count(utc(2000, 1, 1), utc(2100, 1, 1)) == 36525 * 86400


def test_iterators_start_from_now():
    now = datetime.now(UTC)
    assert now < next(Cron("@daily").upcoming()) < now + 2 * DAY
    assert now - 2 * DAY < next(Cron("@daily").preceding()) <= datetime.now(UTC)


@pytest.mark.parametrize("method", ["next_after", "prev_before", "upcoming", "preceding", "matches"])
def test_a_naive_time_is_refused_with_the_remedy(method):
    with pytest.raises(ValueError, match=r"naive.*datetime\.now\(UTC\)"):
        getattr(Cron("@daily"), method)(datetime(2027, 1, 1))


@pytest.mark.parametrize("method", ["between", "count"])
def test_a_naive_bound_is_refused(method):
    for bounds in [(datetime(2027, 1, 1), utc(2028, 1, 1)), (utc(2027, 1, 1), datetime(2028, 1, 1))]:
        with pytest.raises(ValueError, match="naive"):
            getattr(Cron("@daily"), method)(*bounds)
