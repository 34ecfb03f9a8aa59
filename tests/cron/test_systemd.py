"""Calendar events, beside systemd's own reading of them."""

import os
import re
import subprocess
from datetime import UTC, datetime
from itertools import islice
from random import Random

import pytest

from duly import Cron, CronError, Schedule
from tests.cron.samples import event
from tests.support.servers import find_program

BASE = datetime(2027, 1, 14, 10, 20, 30, tzinfo=UTC)
TICKS = 6


def at_home(text):
    """The next ticks, or None if systemd refuses the text."""
    options = [f"--iterations={TICKS}", f"--base-time=@{BASE.timestamp():.0f}"]
    command = [find_program("systemd-analyze"), "calendar", *options, "--", text]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TZ": "UTC"})
    times = re.findall(r"(?:Next elapse|Iter\w*\.? #\d+): \w+ (\S+ \S+) UTC", done.stdout)
    return [datetime.fromisoformat(time + "Z") for time in times] if done.returncode == 0 else None


def in_duly(text):
    try:
        return list(islice(Cron(text, dialect="systemd").upcoming(BASE), TICKS))
    except CronError as error:
        return [] if "never match" in str(error) else None


@pytest.mark.parametrize("seed", range(3))
def test_generated_events(seed):
    rng = Random(seed)
    answers = {text: at_home(text) for text in (event(rng) for _ in range(100))}
    assert {text: in_duly(text) for text in answers} == answers
    assert sum(map(bool, answers.values())) > 50


def test_written_events():
    texts = [
        *("minutely", "hourly", "daily", "Weekly", "monthly", "quarterly", "semiannually", "yearly"),
        *("annually", "daily UTC", "weekly Pacific/Auckland", "Mon..Fri 09:00 Asia/Tokyo", "Sat,Sun"),
        *("Mon *-05~07/1", "*-02~03", "*-*~1..6/2", "Wed, 17:48", "12..14:10,20,30", "*:0/15", "*-*-* *:*:*"),
        *("mon,fri *-1/2-1,3 *:30:45", "03-05 08:05:40.000", "28-10-15", "2027/2-01-01", "@1900000000"),
        *(
            "*:*/5",
            "Fri..Mon",
            "*:0/90",
            "24:00",
            "*-*-0",
            "9",
            "*-*~29",
            "5..1:00",
            "Mon Tue",
            "*-02-30",
            "0..24/5:00",
            "*-*~28",
        ),
    ]
    assert {text: in_duly(text) for text in texts} == {text: at_home(text) for text in texts}


def test_a_line_of_a_timer_file_reads_back():
    schedule = Schedule("OnCalendar=Mon..Fri  *-*-* 09:00 Europe/Paris\r\n", dialect="systemd")
    assert str(schedule) == "CRON_TZ=Europe/Paris systemd: Mon..Fri *-*-* 09:00"
    assert Schedule(str(schedule)) == schedule == Schedule("0 9 * * MON-FRI", tz="Europe/Paris")


def test_clock_changes_follow_our_rules():
    nightly = Cron("systemd: 02:30 Europe/Paris")
    assert nightly.next_after(datetime(2027, 3, 28, tzinfo=UTC)) == datetime(2027, 3, 28, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "`Mon..Fri *-*-* 09:00`"),
        ("*:*/5", "`0/5`"),
        ("*:0/90", "never repeats"),
        ("25:00", "hour `25` is out of range 0-23"),
        ("0:0:1.5", "whole seconds"),
        ("Fri..Mon", "run backward"),
        ("dayly", "`daily`"),
        ("@daily", "no `@`"),
        ("09:00 *-*-01", "out of place"),
        ("09:00 Europe/Pariss", "`Europe/Paris`"),
        ("@1900000000 Europe/Paris", "disagree"),
    ],
)
def test_refusals(text, said):
    with pytest.raises(CronError) as caught:
        Cron(text, dialect="systemd")
    assert said in str(caught.value)
