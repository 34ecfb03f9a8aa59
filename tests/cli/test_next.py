import os
import subprocess
import sys
from pathlib import Path

import pytest

import duly as package
from duly.cli.root import _HOMES


def test_json_has_the_meaning_and_times_in_utc(duly):
    result = duly("next", "0 9 * * MON-FRI", "-n", 2, "--tz", "Asia/Tokyo", "--from", "2027-01-02", "--json")
    assert result.json == {
        "description": "At 09:00, on Monday through Friday (Asia/Tokyo)",
        "times": ["2027-01-04T00:00:00+00:00", "2027-01-05T00:00:00+00:00"],
    }


@pytest.mark.parametrize(
    ("start", "first"),
    [("2027-01-01T08:30", "01"), ("2027-01-01 08:30z", "02"), ("2027-01-01T09:00+01:00", "02")],
)
def test_from_is_in_the_schedules_zone_unless_it_has_an_offset(duly, start, first):
    times = duly("next", "0 9 * * * Europe/Paris", "--from", start, "--json").json["times"]
    assert times[0] == f"2027-01-{first}T08:00:00+00:00"


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-28", "2027-03-28 03:00 CEST  2027-03-28 01:00 UTC"),
        ("30 2 * * *", "2027-03-28", "moved from 02:30"),
        ("0,30 2 * * *", "2027-03-28", "2 ticks merged"),
        ("30 * * * *", "2027-10-31", "the second 02:30"),
        ("0 0 1 * MON", "2027-01-01", "when either one matches"),
        ("*/7 * * * *", "2027-01-01", "`@every 7m`"),
        ("0 0 */2 * *", "2027-01-01", "not an even 2 days"),
        ("0 0 31 * *", "2027-01-01", "Day 31 is skipped"),
        ("* 2 * * *", "2027-01-01", "60 times"),
        ("quartz: 0 0 0 1 1 ? 2028", "2027-01-01", "no later fire times"),
        ("0 0 * * *", "9999-12-30", "no later fire times"),
    ],
)
def test_it_points_out_clock_changes_and_surprises(duly, text, start, expected):
    result = duly("next", text, "--tz", "Europe/Paris", "--from", start)
    assert result.status == 0
    assert expected in result.out
    assert "\x1b" not in result.out


def test_other_kinds_of_schedule(duly):
    assert duly("next", "disabled", "--json").json["times"] == []
    assert duly("next", "@every", "90m", "--from", "2027-01-02", "--json").json["times"][0][11:16] == "01:30"
    friday = duly("next", "0 0 12 ? * 6L", "--dialect", "Quartz", "--from", "2027-01-01", "--json")
    assert friday.json["times"][0] == "2027-01-29T12:00:00+00:00"


def test_rules_bounds_and_calendars(duly):
    def days(*args):
        return [time[5:10] for time in duly("next", *args, "--from", "2027-01-01", "--json").json["times"]]

    assert days("FREQ=WEEKLY;INTERVAL=2", "--start", "2027-03-02 09:00", "--times", 2) == ["03-02", "03-16"]
    assert days(
        "0 18 L * * start=2027-05-01", "--open-on", "GB-ENG", "--if-closed", "previous", "--end", "2027-06-30"
    ) == ["05-28", "06-30"]
    assert days("Mon *-*~07/1", "--dialect", "systemd", "-n", 1) == ["01-25"]
    assert days("aws: at(2027-11-20T13:00:00)") == ["11-20"]


def test_an_event_from_standard_input():
    lines = [
        "BEGIN:VEVENT",
        "DTSTART;TZID=Europe/Paris:20270327T023000",
        "RRULE:FREQ=DAILY",
        "END:VEVENT",
        "",
    ]
    command = [sys.executable, "-m", "duly", "next", "-", "--from", "2027-03-01", "--times", "2"]
    out = subprocess.check_output(command, input="\r\n".join(lines).encode("utf-8-sig")).decode()
    for expected in ("2027-03-28 03:30 CEST", "moved from 02:30", "no later fire times"):
        assert expected in out


def test_check_warns_about_every_kind_of_schedule(duly):
    specs = ["DTSTART:20200131 RRULE:FREQ=MONTHLY", "@daily end=2020-01-01", "quartz: 0 0 0 1 JAN/3 ?"]
    tasks = (f"app.local({spec!r}, name='task{n}')(lambda: None)" for n, spec in enumerate(specs))
    Path("shop.py").write_text("\n".join(["from duly import App", "app = App('shop')", *tasks]))
    result = duly("check", "shop.py", "--strict")
    assert result.status == 1
    assert "Every month, on the 31st day of the month" in result.out
    assert " ended " in result.out and "task1" not in result.err
    for warning in ("task0: Day 31 is skipped", "task2: Quartz ignores"):
        assert warning in result.err


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["next", "0 25 * * *"], "hour `25` is out of range 0-23"),
        (["next", "@daily", "--tz", "Europe/Pari"], "`Europe/Paris`"),
        (["next", "@daily", "--from", "tomorrow"], "--from `tomorrow` is not a time"),
        (["next", "@daily", "--from", "0001-01-01T00:00+05:00"], "is not a time"),
        (["next", "@daily", "-n", "0"], "1<=x<=100000"),
        (["next", "@daily", "--dialect", "jenkins"], "quartz"),
        (["next", "\x1b[2J * * * *"], "\\x1b[2J"),
        (["next", "0", "9", "a.txt", "a.txt", "a.txt"], "put the expression in quotes"),
        (["next", "RRULE:FREQ=DAILY"], "it has no start"),
        (["next", "@daily", "--start", "soon"], "start `soon` is not a date"),
        (["next", "@daily", "--open-on", "Atlantis"], "unknown calendar"),
        (["next"], "Missing argument"),
        (["nxt"], "did you mean `next`?"),
    ],
)
def test_bad_input_gets_one_line(duly, args, expected):
    Path("a.txt").touch()
    assert expected in duly(*args).refusal


def modules_after(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_only_what_is_needed_is_loaded():
    assert not {"click", "rich"} & modules_after("import duly; duly.App")
    loaded = modules_after("from duly.cli import main; main(['next', '@daily'])")
    assert "duly.cli.explain" in loaded
    assert not {"asyncio", "rich", "sqlite3", "duly.app"} & loaded


@pytest.mark.parametrize("command", _HOMES)
def test_every_command_has_help_with_examples(duly, command):
    assert f"\n  {command} " in duly("--help").out
    assert f"Examples:\n  duly {command} " in duly(command, "--help").out


def test_version(duly):
    assert duly("--version").out.startswith(f"{package.__name__} 0.")


def test_bash_completes_commands_and_options(duly):
    Path("duly").write_text(f"#!{sys.executable}\nimport duly.__main__\n")
    Path("bin").mkdir()
    Path("duly").rename("bin/duly").chmod(0o755)
    script = duly("completion", "bash").out
    for words in ("duly back", "duly run x --cons"):
        script += f"\nCOMP_WORDS=({words}); COMP_CWORD={words.count(' ')}; _duly_completion duly"
    environment = os.environ | {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}
    completed = subprocess.check_output(["bash", "-c", script + '; echo "${COMPREPLY[@]}"'], env=environment)
    assert completed.split() == [b"backfill", b"--console"]
