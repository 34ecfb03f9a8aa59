"""Rules as people paste them, what is said about wrong ones, and what `describe()` says about right ones."""

import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import islice
from random import Random
from zoneinfo import ZoneInfo

import pytest

from duly import CronError, Schedule
from duly.schedule.notes import clock_change, coming_clock_changes, surprises
from tests.schedule.samples import LONG, SHORT, rule

PARIS = ZoneInfo("Europe/Paris")
NOW = datetime(2027, 1, 1, tzinfo=UTC)
START = "DTSTART;TZID=Europe/Paris:20270302T090000"
RULE = "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,TH"
SKIP = "EXDATE;TZID=Europe/Paris:20270316T090000,20270330T090000"
CLEAN = f"{START} {RULE} {SKIP}"
EXPORT = f"""BEGIN:VCALENDAR
PRODID:-//Example//Calendar 1.0//EN
X-WR-TIMEZONE:America/Denver
BEGIN:VTIMEZONE
TZID:Europe/Paris
BEGIN:DAYLIGHT
TZOFFSETFROM:+0100
DTSTART:19700329T020000
RRULE:FREQ=YEARLY;BYMONTH=3;BYDAY=-1SU
END:DAYLIGHT
END:VTIMEZONE
BEGIN:VEVENT
{START}
DTEND;TZID=Europe/Paris:20270302T100000
{RULE};WKST=MO
{SKIP}
ORGANIZER;CN="Desk: billing; north":mailto:billing@example.com
SUMMARY:R\u00e9union: disabled @every times=3
BEGIN:VALARM
TRIGGER:-PT10M
END:VALARM
END:VEVENT
END:VCALENDAR
"""


def folded(text, width):
    lines = (
        "\r\n ".join(line[n : n + width] for n in range(0, len(line), width)) for line in text.splitlines()
    )
    return "\r\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        f"{START}\n{RULE}\n{SKIP}\n",
        f"\ufeff{SKIP}\r\n\r\n{RULE};\r\n{START}",
        f"{START}\r{RULE}\r{SKIP}".lower(),
        f"\n    {START}\n    {RULE}\n    {SKIP}\n    ",
        f"{START}\n\t{RULE}\n\t{SKIP}",
        f'"{START}\\n{RULE}\\n{SKIP}"',
        f"{START}\u00a0FREQ=WEEKLY; BYDAY=TH, TU, TU; INTERVAL=+02 {SKIP}",
        f"CRON_TZ=Europe/Paris DTSTART:20270302T0900 {RULE} EXDATE:20270330T070000Z EXDATE:20270316T090000",
        f'DTSTART;VALUE=DATE-TIME;TZID="Romance Standard Time":20270302T090000\n{RULE}\n{SKIP}',
        f"DTSTART;TZID=/example.org/20050126_1/Europe/Paris:2027-03-02T09:00:00\n{RULE}\n{SKIP}",
        f"{START}\n{RULE};UNTIL=99991231T235959Z\nEXDATE;TZID=Asia/Tokyo:20270316T170000,20270330T160000",
        EXPORT,
        EXPORT.lower(),
        EXPORT.replace("\n", " "),
        EXPORT.replace("DTEND", "DESCRIPTION:It was \n RRULE:FREQ=DAILY\nDTEND"),
        *(folded(EXPORT, width) for width in (1, 3, 7, 30, 75)),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_it_reads_as_the_clean_one(text):
    schedule = Schedule(text)
    assert (str(schedule), schedule, hash(schedule)) == (CLEAN, Schedule(CLEAN), hash(Schedule(CLEAN)))
    assert [t.day for t in islice(schedule.upcoming(NOW), 4)] == [2, 4, 18, 1]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"start": date(2027, 3, 2)}, "DTSTART:20270302T000000Z"),
        ({"start": date(2027, 3, 2), "tz": "-0330"}, 'DTSTART;TZID="-03:30":20270302T000000'),
        ({"start": datetime(2027, 3, 2, 9, tzinfo=PARIS)}, START),
        ({"start": datetime(2027, 3, 2, 8, tzinfo=UTC), "tz": PARIS}, START),
        ({"start": datetime(2027, 3, 2, 8, 59, 59, 1, tzinfo=PARIS)}, START),
        ({"start": datetime(2027, 3, 28, 2, 30, tzinfo=PARIS)}, "DTSTART;TZID=Europe/Paris:20270328T023000"),
    ],
)
def test_start_stands_in_for_dtstart(options, text):
    schedule = Schedule(RULE, **options)
    assert str(schedule) == f"{text} {RULE}"
    for twin in (Schedule(str(schedule)), Schedule(schedule), pickle.loads(pickle.dumps(schedule))):
        assert (twin, hash(twin), twin.tz, twin.start) == (
            schedule,
            hash(schedule),
            schedule.tz,
            schedule.start,
        )


def test_rules_that_differ_in_any_line_hash_apart():
    endings = [
        f"{part}{n}"
        for part in (";INTERVAL=", ";COUNT=", ";UNTIL=2030010", " EXDATE:2030010")
        for n in range(2, 10)
    ]
    assert len({hash(Schedule(f"{START} FREQ=DAILY{ending}")) for ending in endings}) == len(endings)


def test_no_tick_comes_before_start():
    saturday = datetime(2027, 5, 1, 9, tzinfo=UTC)
    moved = Schedule("FREQ=MONTHLY", start=saturday, open_on="weekdays", if_closed="previous")
    assert Schedule(str(moved)).next_after(NOW) == saturday.replace(month=6)
    second_pass = Schedule("FREQ=DAILY", start=datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=PARIS))
    assert Schedule(str(second_pass)).next_after(NOW) == datetime(2027, 11, 1, 1, 30, tzinfo=UTC)


def test_start_beside_dtstart_keeps_the_phase():
    schedule = Schedule(f"{START} {RULE}", start=date(2027, 3, 8), times=2)
    assert [t.day for t in schedule.upcoming(NOW)] == [16, 18]


@pytest.mark.parametrize(
    ("text", "ticks"),
    [
        ("DTSTART;VALUE=DATE:20270302 RRULE:FREQ=DAILY;UNTIL=20270303", "02 00:00, 03 00:00"),
        (f"{START} RRULE:FREQ=DAILY;UNTIL=20270303", "02 09:00, 03 09:00"),
        (f"{START} RRULE:FREQ=DAILY;UNTIL=20270303T080000Z", "02 09:00, 03 09:00"),
        (f"{START} RRULE:FREQ=DAILY;UNTIL=20270303T085959", "02 09:00"),
        (
            f"{START} RRULE:FREQ=DAILY;BYHOUR=9,18;COUNT=5 EXDATE;VALUE=DATE:20270303",
            "02 09:00, 02 18:00, 04 09:00",
        ),
        (f"{START} RRULE:FREQ=WEEKLY;BYDAY=FR;COUNT=1", "05 09:00"),
        (f"{START} RRULE:FREQ=DAILY;COUNT=1 RDATE;VALUE=DATE:20270301,20270302", "01 09:00, 02 09:00"),
        (f"{START} RDATE;VALUE=PERIOD:20270305T120000Z/PT1H", "02 09:00, 05 13:00"),
        (f"BEGIN:VEVENT\n{START}\nEND:VEVENT", "02 09:00"),
    ],
)
def test_dates_and_endings(text, ticks):
    for schedule in (Schedule(text, tz=PARIS), Schedule(str(Schedule(text, tz=PARIS)))):
        assert ", ".join(f"{t.astimezone(PARIS):%d %H:%M}" for t in schedule.upcoming(NOW)) == ticks


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (RULE, "`DTSTART:20270302T090000`"),
        (
            f"DTSTART;TZID=Europe/Pariss:20270302T090000 {RULE}",
            "`Europe/Pariss`; did you mean `Europe/Paris`",
        ),
        (f"{START} {RULE} EXDATE;TZID=Mars/Base:20270302T090000", "`Mars/Base`"),
        (f"{START}Z {RULE}", "also has a `TZID`"),
        (f"TZ=Asia/Tokyo {START} {RULE}", "disagree"),
        (f"DTSTART;TZ=Europe/Paris:20270302T090000 {RULE}", "unknown parameter `TZ=Europe/Paris`"),
        (f"DTSTART:20270230T090000 {RULE}", "DTSTART `20270230T090000` does not exist"),
        (f"DTSTART:03/02/2027 {RULE}", "is not a date or time"),
        (f"DTSTART:00010101 {RULE}", "years 2 to 9998"),
        (f"{START} {START} {RULE}", "more than one `DTSTART`"),
        (f"{START} {RULE} {RULE}", "more than one `RRULE`"),
        (f"{START}\n{RULE}\nEXDATES:20270302", "did you mean `EXDATE`"),
        (f"{START} {RULE} EXRULE:FREQ=DAILY", "`EXRULE`"),
        (f"{START} {RULE} RDATE:20271031T013000Z", "second pass"),
        (EXPORT + EXPORT, "more than one `VEVENT`"),
        (EXPORT.partition("EXDATE")[0], "`END:VEVENT` is missing"),
        (EXPORT.replace("DTEND", "RECURRENCE-ID"), "`RECURRENCE-ID`"),
        (f"{START} RRULE:", "`FREQ` is missing"),
        (f"{START} RRULE:FREQ=FORTNIGHTLY", "FREQ `FORTNIGHTLY`"),
        (f"{START} {RULE};BYDAYS=MO", "unknown part `BYDAYS=MO`; did you mean `BYDAY`"),
        (f"{START} {RULE};RSCALE=HEBREW", "`RSCALE=HEBREW`"),
        (f"{START} {RULE};INTERVAL=3", "`INTERVAL` is given twice"),
        (f"{START} {RULE};COUNT", "`COUNT` has no value"),
        (f"{START} {RULE};COUNT=0", "COUNT `0`"),
        (f"{START} {RULE};COUNT=100001", "1 to 100,000"),
        (f"{START} {RULE};COUNT=2;UNTIL=20280101", "`COUNT` and `UNTIL`"),
        (f"{START} {RULE};UNTIL=20270301", "`UNTIL=20270301` is before `DTSTART`"),
        (f"{START} {RULE};BYHOUR=24", "BYHOUR `24` must be a whole number from 0 to 23"),
        (f"{START} {RULE};BYHOUR=1 2", "BYHOUR `1 2`"),
        (f"{START} {RULE};BYMONTHDAY=1", "`BYMONTHDAY` cannot be used with `FREQ=WEEKLY`"),
        (f"{START} {RULE};BYYEARDAY=1", "`BYYEARDAY`"),
        (f"{START} {RULE};BYWEEKNO=1", "`BYWEEKNO`"),
        (f"{START} {RULE},2FR", "a number in `BYDAY`"),
        (f"{START} {RULE},FRI", "BYDAY `FRI`"),
        (f"{START} FREQ=YEARLY;BYWEEKNO=1;BYDAY=1MO", "`BYWEEKNO`"),
        (f"{START} FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY `0`"),
        (f"{START} FREQ=MONTHLY;BYSETPOS=1", "`BYSETPOS`"),
        (f"{START} FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never match"),
        (f"{START} FREQ=YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", "never match"),
        (f"{START} FREQ=DAILY;INTERVAL=7;BYDAY=MO", "never match"),
        (f"{START} FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "never match"),
        (f"{START} FREQ=HOURLY;BYMINUTE=0;BYSETPOS=2", "never match"),
        (f"{START} FREQ=DAILY;COUNT=1 EXDATE:20270302", "never match"),
        (f"{START} {RULE} RDATE:{'20280101,' * 1001}", "limit of 1,000 dates"),
        (f"{START} {RULE} RDATE:99981231T233000Z", "years 2 to 9998"),
    ],
    ids=lambda text: ascii(text[-30:]),
)
def test_a_wrong_rule_is_told_its_fault(text, said):
    with pytest.raises(CronError, match=r"^invalid recurrence rule: ") as caught:
        Schedule(text)
    assert said in str(caught.value)


def test_the_longest_rule_reads_back():
    every = ",".join(str(n) for n in range(-366, 367) if n)
    days = ",".join(f"{date(2030, 1, 1) + timedelta(days=n):%Y%m%d}" for n in range(1000))
    schedule = Schedule(f"{START} FREQ=YEARLY;BYYEARDAY={every};BYSETPOS={every} RDATE:{days}")
    assert Schedule(str(schedule)) == schedule
    with pytest.raises(CronError, match="limit of 50,000"):
        Schedule(f"{START} {RULE}{';' * 50_000}")


def test_any_text_gives_a_schedule_or_a_cron_error():
    rng = Random(0)
    pieces = [
        *';:=,-+/" \t\n\r\0\u00a0\u00b2\u0663\u017f\ud800TZ0',
        "9" * 5000,
        "99991231",
        "00010101",
        "366",
        "\\n",
    ]
    pieces += [
        ";COUNT=100000",
        ";UNTIL=",
        "\nEXDATE:",
        "\nRDATE:",
        "BEGIN:",
        "END:",
        ";TZID=",
        " times=",
        " end=",
    ]
    accepted = 0
    for _ in range(4000):
        lines = [
            rng.choice([START, "DTSTART:99981231", "DTSTART:00020101T000000Z"]),
            rule(rng, rng.choice(LONG + SHORT)),
        ]
        text = rng.choice([EXPORT, f"{CLEAN} times=3 open_on=weekdays", *["\nRRULE:".join(lines)] * 4])
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([len(text), rng.randint(0, len(text))])
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 2) :]
        try:
            schedule = Schedule(text)
        except CronError as error:
            assert str(error).isprintable() and len(str(error)) < 2500, ascii(text)
            continue
        accepted += 1
        assert str(schedule).isprintable() and Schedule(str(schedule)) == schedule, ascii(text)
        assert schedule.next_after(NOW) or schedule.prev_before(NOW), ascii(text)
        assert all(sentence.isprintable() for sentence in [schedule.describe(), *surprises(schedule)])
    assert accepted > 300


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("FREQ=DAILY;COUNT=10", "Every day, at 09:00, from 2027-03-02 09:00, 10 times"),
        (
            "FREQ=WEEKLY;INTERVAL=2;WKST=SU",
            "Every 2 weeks, on Tuesday, with weeks that start on Sunday, at 09:00",
        ),
        (
            "FREQ=WEEKLY;BYDAY=SU,MO,TU,WE;BYMONTH=6",
            "Every week, on Monday through Wednesday and Sunday, only in June, at",
        ),
        (
            "FREQ=MONTHLY;UNTIL=20270630",
            "on the 2nd day of the month, at 09:00, from 2027-03-02 09:00, until 2027-06-30 23:59:59",
        ),
        ("FREQ=MONTHLY;BYMONTHDAY=-2,11,-1", "on the 11th, 2nd-to-last, and last days of the month"),
        ("FREQ=MONTHLY;BYDAY=MO,1FR,-1FR", "on Monday and on the 1st and last Fridays of the month"),
        (
            "FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13",
            "on the 13th day of the month, only when that falls on Friday",
        ),
        (
            "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
            "at 09:00, keeping only the last of those times in each month",
        ),
        ("FREQ=YEARLY", "Every year, on the 2nd day of the month, in March, at 09:00"),
        ("FREQ=YEARLY;BYMONTHDAY=1", "Every year, on the 1st day of each month, at"),
        ("FREQ=YEARLY;BYDAY=20MO", "on the 20th Monday of the year"),
        ("FREQ=YEARLY;BYDAY=4TH;BYMONTH=11", "on the 4th Thursday of the month, in November"),
        ("FREQ=YEARLY;BYWEEKNO=20", "on each day in the 20th week of the year"),
        ("FREQ=YEARLY;BYYEARDAY=103", "on the 103rd day of the year"),
        ("FREQ=HOURLY;INTERVAL=5;BYMINUTE=0,30", "Every 5 hours, at minutes 0 and 30, from"),
        (
            "FREQ=MINUTELY;INTERVAL=7;BYHOUR=9,10,11",
            "Every 7 minutes, only during hours 9 through 11 of the day, from",
        ),
        ("FREQ=SECONDLY;BYSECOND=0", "Every second, only during second 0 of the minute, from"),
        ("FREQ=DAILY RDATE:20270301 EXDATE:20270304", "and also on 2027-03-01 09:00, but not on 2027-03-04"),
        (
            "RDATE:20270303,20270304,20270305,20270306,20270307",
            "On 2027-03-02 09:00, and also on 5 listed dates",
        ),
    ],
)
def test_sentences(text, sentence):
    said = Schedule(f"{START} {text}").describe()
    assert sentence in said and said.endswith(" (Europe/Paris)")


def test_rules_with_other_ticks_have_other_sentences():
    rng, ticks_by_sentence = Random(0), {}
    for _ in range(1500):
        text = rule(rng, rng.choice(LONG + SHORT), day_parts=0.1)
        try:
            schedule = Schedule(text, start=datetime(2027, 3, 2, 9, tzinfo=timezone(timedelta(hours=1))))
        except CronError:
            continue
        ticks = list(islice(schedule.upcoming(NOW), 12))
        assert ticks_by_sentence.setdefault(schedule.describe(), ticks) == ticks, text
    assert 500 < len(ticks_by_sentence) < 1400


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{START} FREQ=WEEKLY;BYDAY=FR", ["does not match the rule"]),
        ("DTSTART:20270131 FREQ=MONTHLY", ["Day 31 is skipped"]),
        ("DTSTART:20270302 FREQ=WEEKLY;BYDAY=FR", []),
        ("DTSTART:20270131 FREQ=MONTHLY;BYMONTHDAY=28,29,30,31;BYSETPOS=-1", []),
        (CLEAN, []),
    ],
)
def test_surprises(text, said):
    assert all(words in note for words, note in zip(said, surprises(Schedule(text)), strict=True))


def test_notes_on_clock_changes():
    nightly = Schedule("FREQ=DAILY;BYHOUR=2,3;BYMINUTE=0,30;BYSETPOS=2,3", start=date(2027, 1, 1), tz=PARIS)
    assert coming_clock_changes(nightly, NOW) == [
        "Clock change on 2027-03-28: moved from 02:30: the clock jumps from 02:00 to 03:00.",
        "Clock change on 2027-10-31: 02:30 is repeated when the clock goes back; "
        "it fires on the first pass only.",
    ]
    hourly = Schedule(f"{START} FREQ=HOURLY")
    assert clock_change(hourly, datetime(2027, 3, 28, 1, tzinfo=UTC)).startswith("2 ticks merged")
    assert coming_clock_changes(Schedule(CLEAN), NOW) == []


def test_a_cron_expression_loads_no_code_for_rules_or_holidays():
    script = "import sys, duly.cli; duly.cli.main(['next', '@daily', '--open-on', 'weekdays'])"
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {script}"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "duly.schedule" in loaded
    assert not {"duly.schedule.rules", "holidays", "dateutil"} & set(loaded)
