"""A dialect gives the times that its own scheduler gives, or is refused."""

import pickle
from datetime import UTC, datetime

import pytest

from duly import Cron, CronError, Schedule
from duly.cron.notes import surprises

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("dialect", "text", "plain"),
    [
        ("quartz", "0 /5 * * * ?", "*/5 * * * *"),
        ("quartz", "0 0/0 * * * ?", "0 * * * *"),
        ("quartz", "0 */0 5-9/0 * * ?", "* 5 * * *"),
        ("quartz", "0 5-10/90 * * * ?", "5 * * * *"),
        ("quartz", "0 0 0 l-0w * ?", "0 0 LW * *"),
        ("quartz", "0 0 0 ? * Tues,Thurs", "0 0 * * 2,4"),
        ("quartz", "0 0 0 1 1/3 ?", "0 0 1 1,4,7,10 *"),
        ("quartz", "0 0 0 ? JAN/12 MON-FRI/1", "0 0 * 1 1-5"),  # These steps change nothing.
        ("spring", "0 */90 5/24 * * *", "0 5 * * *"),
        ("spring", "0 0 0 * JAN/3 MON-FRI/2", "0 0 * 1,4,7,10 1,3,5"),
        ("spring", "0 0 0 27W * ?", "0 0 27W * *"),
        ("spring", "0 0 0 30W 1,3 ?", "0 0 30W 1,3 *"),
        ("kubernetes", "0 0 */2 * MON", "0 0 1-31/2 * MON"),
        ("kubernetes", "0 0 13 * */2", "0 0 13 * 0,2,4,6"),
        ("kubernetes", "0 0 */1 * MON", "0 0 * * MON"),
        ("kubernetes", "0 0 5,* * MON", "0 0 * * MON"),
        ("kubernetes", "*/90 ? ? * ?", "0 * * * *"),
        ("kubernetes", "@weekly", "0 0 * * SUN"),
        ("aws", "at(2027-11-20T13:00:05)", "quartz: 5 0 13 20 11 ? 2027"),
        ("aws", "AT(2027-11-20t13:00:00) (Asia/Tokyo)", "TZ=Asia/Tokyo quartz: 0 0 13 20 11 ? 2027"),
        ("aws", "at(2027-11-20T13:00:00) +01:00", "TZ=+01:00 quartz: 0 0 13 20 11 ? 2027"),
        ("aws", "rate(1 minute)", "@every 1m"),
        ("aws", "Rate(36 hours)", "@every 1d12h"),
        ("aws", "rate(7 days)", "@every 7d"),
    ],
)
def test_what_it_means_at_home(dialect, text, plain):
    schedule = Schedule(text, dialect=dialect)
    assert schedule == Schedule(plain) == Schedule(f"{dialect}: {text}") == Schedule(str(schedule))


def test_the_weekday_nearest_a_day_before_the_last():
    ticks = Cron("0 0 0 L-1W * ?", dialect="quartz").between(NOW, NOW.replace(month=6))
    assert [tick.day for tick in ticks] == [29, 26, 30, 29, 31]


def test_at_fires_once():
    once = Schedule("at(2027-11-20T13:00:00)", dialect="aws", tz="Europe/Paris")
    assert list(once.upcoming(NOW)) == [datetime(2027, 11, 20, 12, tzinfo=UTC)]


IRREGULAR = [
    ("quartz", "0 0 0 1 JAN/3 ?", "`JAN` for Quartz's times, or `1/3`", "0 0 1 1/3 *"),
    ("quartz", "0 0 0 ? * mon-fri/2", "`mon-fri` for Quartz's times, or `2-6/2`", "0 0 * * 1,3,5"),
    ("spring", "0 0 0 31W * ?", "`LW`", "0 0 31W * *"),
    ("spring", "0 0 0 28W 2 ?", "`LW`", "0 0 28W 2 *"),
]


@pytest.mark.parametrize(("dialect", "text", "said", "_"), IRREGULAR)
def test_what_would_differ_from_home_is_refused(dialect, text, said, _):
    for kind in (Cron, Schedule):
        with pytest.raises(CronError) as caught:
            kind(text, dialect=dialect)
        assert said in str(caught.value)


@pytest.mark.parametrize(("dialect", "text", "said", "plain"), IRREGULAR)
def test_its_stored_form_keeps_its_times_and_gets_a_warning(dialect, text, said, plain):
    stored = f"CRON_TZ=Asia/Tokyo {dialect}: {text}"
    schedule = Schedule(stored)
    assert (str(schedule), schedule) == (stored, Schedule(plain, tz="Asia/Tokyo"))
    assert pickle.loads(pickle.dumps(schedule.cron)).with_timezone(None) == Cron(plain)
    assert said in surprises(schedule.cron)[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("aws: at(2027-11-31T13:00:00)", "day is out of range"),
        ("aws: at(2027-11-20T13:00:00Z)", "no offset"),
        ("aws: rate(5 seconds)", "minutes, hours or days"),
        ("aws: rate(0 minutes)", "at least 1"),
        ("rate(5 minutes)", 'name the dialect: "aws"'),
        ("kubernetes: 0 0 0 * * *", "expected 5 fields"),
        ("kubernetes: 61,* * * * *", "minute `61` is out of range"),
        ("spring: 0 */0 * * * *", "the step `0`"),
    ],
)
def test_refusals(text, said):
    with pytest.raises(CronError) as caught:
        Schedule(text)
    assert said in str(caught.value)
