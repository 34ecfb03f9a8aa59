"""`describe()` must be true, and the notes must appear only where they apply."""

import re
from datetime import datetime
from random import Random

import pytest

from duly import Cron, Schedule
from duly.cron.notes import clock_change, surprises
from duly.schedule.notes import coming_clock_changes
from tests.cron.reference import Reference
from tests.cron.samples import field


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("0 6 * * *", "At 06:00"),
        ("*/5 8-18 * * 1-5", "Every 5 minutes, between 08:00 and 18:59, on Monday through Friday"),
        ("*/7 * * * *", "At 0, 7, 14, 21, 28, 35, 42, 49, and 56 minutes past the hour"),
        ("0 22-4/3 * * *", "At 01:00, 04:00, and 22:00"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00, and 20:00"),
        ("0 9-17 * * *", "On the hour, from 09:00 through 17:00"),
        ("* 23-1 * * *", "Every minute, during hours 0, 1, and 23 of the day"),
        ("0 0 */10 * *", "At 00:00, on days 1, 11, 21, and 31 of the month"),
        ("0 0 1 * MON", "At 00:00, on day 1 of the month or on Monday"),
        ("0 0 1 6 MON", "At 00:00, on day 1 of the month or on Monday, in both cases only in June"),
        ("0 0 1-31 * MON", "At 00:00"),
        ("0 0 */20 * MON", "At 00:00, on days 1 and 21 of the month, but only when that falls on Monday"),
        (
            "0 0 * NOV-FEB SAT-SUN",
            "At 00:00, on Saturday and Sunday, only in January, February, November, and December",
        ),
        ("0 0 L * *", "At 00:00, on the last day of the month"),
        ("0 0 L-1 * *", "At 00:00, 1 day before the last day of the month"),
        ("0 0 L-21 * *", "At 00:00, 21 days before the last day of the month"),
        (
            "0 0 15W,LW * *",
            "At 00:00, on the weekday nearest day 15 of the month and on the last weekday of the month",
        ),
        ("0 0 L-2W * *", "At 00:00, on the weekday nearest 2 days before the last day of the month"),
        ("aws: at(2027-11-20T13:00:00)", "At 13:00, on day 20 of the month, only in November, in 2027"),
        (
            "systemd: Mon..Fri *-*~01 9:30",
            "At 09:30, on the last day of the month, but only when that falls on Monday through Friday",
        ),
        ("0 0 * * 7#2,5L", "At 00:00, on the second Sunday of the month and on the last Friday of the month"),
        ("@daily Europe/Paris", "At 00:00 (Europe/Paris)"),
        ("@hourly +0530", "Every hour (UTC+05:30)"),
        ("quartz: 5 0 0 ? * 1 2030-2032", "At 00:00:05, on Sunday, in 2030 through 2032"),
        ("aws: 0 0 * * ? 2030/2", "At 00:00, in years 2 apart from 2030 through 9998"),
    ],
)
def test_sentences(text, sentence):
    assert Cron(text).describe() == sentence


def numbers(phrase):
    ranges = re.findall(r"(\d+)(?: through (\d+))?", phrase)
    return {n for first, last in ranges for n in range(int(first), int(last or first) + 1)}


def read_back(sentence):
    """The seconds, minutes and hours that a literal reader would take from the sentence."""
    text = sentence.lower()
    if re.match(r"at \d\d:", text):
        times = re.findall(r"(\d\d):(\d\d)(?::(\d\d))?", text)
        return [{int(time[place] or 0) for time in times} for place in (2, 1, 0)]
    if text.startswith("on the hour"):
        return [{0}, {0}, numbers(text.replace(":00", ""))]
    found = []
    for unit, cycle, size in [("second", "minute", 60), ("minute", "hour", 60), ("hour", "day", 24)]:
        a_list = r"\d(?:[\d, ]|and|through)*"
        if every := re.search(rf"every (?:(\d+) )?{unit}", text):
            assert size % int(every[1] or 1) == 0
            found.append(set(range(0, size, int(every[1] or 1))))
        elif listed := re.search(
            rf"at ({a_list}) {unit}s? past|{unit}s? ({a_list}) (?:past|of) the {cycle}", text
        ):
            found.append(numbers(listed[1] or listed[2]))
        elif unit == "hour" and (span := re.search(r"between (\d\d):00 and (\d\d):59", text)):
            found.append(set(range(int(span[1]), int(span[2]) + 1)))
        else:  # Unsaid: zero until a smaller unit has been mentioned, and every value after that.
            found.append(set(range(size)) if any(found) else set())
    return [values or {0} for values in found]


def test_the_times_in_a_sentence_are_the_times_that_fire():
    rng = Random(0)
    for _ in range(500):
        words = [rng.choice(["0", "1", "*/2", "*/6", field(rng, 0.3, 0, high)]) for high in (59, 59, 23)]
        text = " ".join(words) + " * * *"
        reference, sentence = Reference(text), Cron(text).describe()
        assert read_back(sentence) == [reference.seconds, reference.minutes, reference.hours], sentence


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0 0 1 * MON", "either one matches"),
        ("spring: 0 0 0 13 * FRI", "match both"),
        ("*/7 * * * *", "`@every 7m`"),
        ("*/45 * * * * *", "`@every 45s`"),
        ("0 */5 * * *", "`@every 5h`"),
        ("spring: 0 */90 * * * *", "`@every 90m`"),
        ("quartz: 0 /7 * * * ?", "`@every 7m`"),
        ("systemd: *:0/7", "`@every 7m`"),
        ("systemd: *-*-31", "`*-*~01` is the last day"),
        ("0 0 */2 * *", "from day 1 each month"),
        ("0 0 1 */5 *", "not an even 5 months"),
        ("0 0 31 * *", "Day 31 is skipped"),
        ("0 0 15,30 * *", "Day 30 is skipped"),
        ("0 0 29-31 * *", "Day 29 is skipped"),
        ("0 0 * * FRI#5", "no fifth"),
        ("* 2 * * *", "60 times in each matching hour"),
        ("* */5 * * * *", "60 times in each matching minute"),
    ],
)
def test_surprises(text, said):
    [note] = surprises(Cron(text))
    assert said in note


@pytest.mark.parametrize(
    "text",
    [
        *("* * * * *", "* * * * * *", "*/15 9-17 * * 1-5", "5/10 */6 1 */3 *", "* 9-17 * * *", "@weekly"),
        *("0 0 31 12 *", "0 0 31,L * *", "0 0 25-31 * *", "0 8-16/3 * * *", "quartz: 0 0/5 * 1/1 * ? *"),
        *("quartz: 0 0/0 * * * ?", "aws: at(2028-02-29T00:00:00)", "systemd: Mon *-*-1..7", "systemd: daily"),
    ],
)
def test_an_ordinary_expression_has_no_surprises(text):
    assert surprises(Cron(text)) == []


@pytest.mark.parametrize(
    ("text", "fire", "note"),
    [
        ("30 2 * * *", "03-28T01:00", "moved from 02:30: the clock jumps from 02:00 to 03:00"),
        ("*/30 * * * *", "03-28T01:00", "3 ticks merged: the clock jumps from 02:00 to 03:00"),
        ("0 3 * * *", "03-28T01:00", None),
        ("30 2 * * *", "03-29T00:30", None),
        (
            "30 2 * * *",
            "10-31T00:30",
            "02:30 is repeated when the clock goes back; it fires on the first pass only",
        ),
        ("30 * * * *", "10-31T00:30", "02:30 is repeated when the clock goes back; it fires on both passes"),
        ("30 * * * *", "10-31T01:30", "repeated: the clock went back, and this is the second 02:30"),
        ("0 * * * *", "10-31T02:00", None),
    ],
)
def test_clock_change_notes(text, fire, note):
    cron, fire_time = Cron(text, tz="Europe/Paris"), datetime.fromisoformat(f"2027-{fire}Z")
    assert cron.matches(fire_time)
    assert clock_change(cron, fire_time) == note


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("30 2 * * * Europe/Paris", ["2027-03-28", "2027-10-31"]),
        ("30 2 * 3 SUN#4 Europe/Paris", ["2027-03-28"]),
        ("0 0 * * * America/Santiago", ["2027-09-05"]),
        ("0 3 * * * Europe/Paris", []),
        ("30 2 * * MON Europe/Paris", []),
        ("*/5 * * * * Europe/Paris", []),
        ("30 2 * * *", []),
    ],
)
def test_the_clock_changes_of_the_coming_year(text, dates):
    notes = coming_clock_changes(Schedule(text), datetime.fromisoformat("2027-01-01T00:00Z"))
    assert [note.split()[3].rstrip(":") for note in notes] == dates
