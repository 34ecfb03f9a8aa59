import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from duly import Schedule
from duly.crontab import Crontab, CrontabError
from duly.options import Retry

SAMPLE = """\
# Café
CRON_TZ=Europe/Paris
GREETING = "  two words "

# duly: name=report timeout=1h
0 9 * * MON-FRI echo "café" +\\%F
@daily /usr/bin/backup --all
"""


def only(crontab):
    [entry] = crontab.entries.values()
    return entry


def faults(load, text, **options):
    with pytest.raises(CrontabError) as refusal:
        load(text, **options)
    return refusal.value.faults


def test_a_sample(load):
    report, backup = load(SAMPLE).entries.values()
    assert (report.name, report.options, report.place) == ("report", {"timeout": 3600}, "crontab:6")
    assert report.schedule == Schedule("0 9 * * 1-5 Europe/Paris")
    assert report.command.text == 'echo "café" +%F'
    assert report.command.variables.values() == {"CRON_TZ": "Europe/Paris", "GREETING": "  two words "}
    assert backup.name.startswith("backup-")
    assert backup.options == {}


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        "\ufeff" + SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE.replace("\n", " \t\n\n  "),
        SAMPLE.replace("0 9 * * MON-FRI ", "0\t9\u00a0*  *\tMON-FRI\t"),
        SAMPLE.replace("# duly: name=report timeout=1h", "#Duly: Name=report,\n# more\n# duly: TIMEOUT=60M"),
        SAMPLE.encode().replace("Café".encode(), b"Caf\xe9"),
    ],
    ids=["CRLF", "CR", "BOM", "no last newline", "padding", "tabs", "loose options", "Latin-1 comment"],
)
def test_it_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved).entries == load(SAMPLE).entries


def test_variables_apply_to_the_lines_below(load):
    text = "CRON_TZ=UTC\n@daily a\nA=1\nCRON_TZ='Asia/Tokyo'\n@daily b\nA=2\n@every 1h 30m c\n"
    entries = load(text).entries.values()
    assert [entry.command.variables.values().get("A") for entry in entries] == [None, "1", "2"]
    assert [str(entry.schedule) for entry in entries] == [
        "@daily",
        "CRON_TZ=Asia/Tokyo @daily",
        "@every 1h30m",
    ]


@pytest.mark.parametrize(
    ("line", "flags", "when", "user", "command", "stdin"),
    [
        ("*/5 * * * * * run", {"seconds": True}, "*/5 * * * * *", None, "run", ""),
        ("0 0 9 * * mon-fri run", {"seconds": True}, "0 0 9 * * mon-fri", None, "run", ""),
        ("*/5 * * * * run", {"seconds": True}, "*/5 * * * *", None, "run", ""),
        ("0 0 * * * sat x.cnf", {"seconds": False}, "0 0 * * *", None, "sat x.cnf", ""),
        ("0 0 * * * 7z a x", {}, "0 0 * * *", None, "7z a x", ""),
        ("0 0 * * * monitor", {}, "0 0 * * *", None, "monitor", ""),
        ("17 *\t* * *\troot\tcd / && ls", {"system": True}, "17 * * * *", "root", "cd / && ls", ""),
        ("-@daily root -n run", {"system": True}, "@daily", "root", "run", ""),
        ("@daily root x.C", {"system": False}, "@daily", None, "root x.C", ""),
        ("@daily nobody -s hi", {}, "@daily", None, "nobody -s hi", ""),
        ("@daily nobody && ls", {}, "@daily", None, "nobody && ls", ""),
        ("@daily cat %a\\%%b", {"percent": "stdin"}, "@daily", None, "cat", "a%\nb\n"),
        ("@daily echo \\\\%a%", {"percent": "stdin"}, "@daily", None, "echo \\\\", "a\n"),
        ("@daily date +%F\\%T", {"percent": "literal"}, "@daily", None, "date +%F%T", ""),
        ("@daily A=1 run # why", {}, "@daily", None, "A=1 run # why", ""),
        ("@daily echo 'a\u00a0b'", {}, "@daily", None, "echo 'a\u00a0b'", ""),
        ("disabled run", {}, "disabled", None, "run", ""),
    ],
)
def test_a_line(load, line, flags, when, user, command, stdin):
    entry = only(load(line, to_run=False, **flags))
    assert (entry.when, entry.command.user, entry.command.text, entry.command.stdin) == (
        when,
        user,
        command,
        stdin,
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 25 * * * run", "hour `25` is out of range"),
        ("0 0 31 2 * run", "`disabled`"),
        ("0~30 * * * * run", "`jitter`"),
        ("* * * * /bin/run", "but found 4"),
        ("* * * * PGPASSWORD=hunter2 psql", "but found 4"),
        ("export PASSWORD=hunter2", "without `export`"),
        ("mysql -u me -phunter2 db", "not a schedule"),
        ("0 0 1, 15 * * run", "without spaces"),
        ("\x1b[1m0 0 * * * run", "U+001B"),
        ("0 0 * * *", "no command"),
        ("@daily # later", "no command"),
        ("@every", "no command"),
        ("*/5 * * * * * run", "--seconds"),
        ("0 0 9 * * MONDY run", "--seconds"),
        ("0 0 0 * * * 2027 run", "no years"),
        ("@daily root run", "--system"),
        ("@daily www-data run", "--system"),
        ("@daily date '+%F'", "--percent"),
        ("0 2 * * * Europe/Paris run", "CRON_TZ=Europe/Paris"),
        ("CRON_TZ=Europe/Pari", "did you mean `Europe/Paris`?"),
        ("CRON_TZ=Europe/Paris 0 2 * * * run hunter2", "a whole line"),
        ("cron_tz=UTC", "capitals"),
        ("SHELL=", "SHELL is empty"),
        ("@daily echo\u00a0x", "no-break space"),
        ("@daily echo \u201cx\u201d", "quotation mark"),
        ("@daily run # duly: name=x", "of their own"),
        ("# duly: timout=1h", "did you mean `timeout`?"),
        ("# duly: timeout=soon", "invalid duration"),
        ("# duly: timeout = 1h", "option=value"),
        ("# duly: name=a name=b", "twice"),
        ("# duly: name=a/b", "has a `/`"),
        ("# duly: retry=0", "from 1"),
        ("# duly: description='open", "not closed"),
        ("# duly: name=lonely", "no line below"),
        pytest.param("@daily " + "x" * 100_000, "over the limit", id="too long"),
    ],
)
def test_a_bad_line(load, line, expected):
    [fault] = faults(load, f"@daily fine\n{line}\n")
    assert fault.startswith("crontab:2: ")
    assert expected in fault
    assert "hunter2" not in fault


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (SAMPLE.encode("utf-16"), {}, "UTF-16"),
        (SAMPLE.encode("cp1252"), {}, "crontab:6: the line is not UTF-8"),
        pytest.param(b"#" * 10_000_001, {}, "limit of 10 MB", id="too big"),
        ("# duly: name=a\n@daily x\n# duly: name=a\n@daily y", {}, "already used at crontab:2"),
        ("# duly: overlap=never\n@daily x", {}, "'skip', 'wait', 'allow'"),
        ("# duly: at_start=yes\n@daily x", {"database": "sqlite:///x.db"}, "`local=yes`"),
        ("@daily no-such-user x", {"system": True}, "`no-such-user` is no user"),
    ],
)
def test_a_bad_file(load, text, options, expected):
    [fault] = faults(load, text, **options)
    assert expected in fault


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("MAILTO=ops@example.com\n@daily x", "not mailed"),
        ("PATH=$PATH:/opt\n@daily x", "not expanded"),
        ("TZ=Asia/Tokyo\n@daily x", "does not move"),
        ("A=1 # one\n@daily x", "part of A"),
        ("RANDOM_DELAY=5\n@daily x", "jitter"),
        ("@daily x \\", "does not continue"),
        ("@daily x\nCRON_TZ=Asia/Tokyo", "no effect"),
    ],
)
def test_a_warning(load, text, expected):
    [warning] = load(text).warnings
    assert expected in warning


def test_options(load):
    text = (
        "# duly: retry=3 jitter=90 max-delay=5m overlap=Wait missed=all local=yes description='a b'\n@daily x"
    )
    entry = only(load(text, database="sqlite:///x.db"))
    expected = {"jitter": 90, "max_delay": 300, "overlap": "wait", "missed": "all", "description": "a b"}
    assert entry.options == {"retry": Retry(attempts=3), **expected}
    assert not entry.shared


def test_the_options_of_a_line_that_is_commented_out_go_with_it(load):
    entry = only(load("# duly: name=backup timeout=1s\n# 0 2 * * * backup\n@daily other\n"))
    assert (entry.name[:6], entry.options) == ("other-", {})


def test_an_unnamed_line_is_known_by_its_text(load):
    [name] = load("0 2 * * * cd /srv && KEY=x ./sync.sh -v").entries
    twice = load("@daily a\n0  2 * * *\tcd /srv && KEY=x ./sync.sh -v\n" * 2).entries
    assert name.startswith("sync.sh-")
    assert list(twice)[1::2] == [name, f"{name}-2"]
    assert name not in load("0 3 * * * cd /srv && KEY=x ./sync.sh -v").entries


def test_a_folder_is_read_like_cron_d(tmp_path):
    for name, text in {"a": "A=1\n@daily a", "b": "@daily b", "b~": "@daily old", ".placeholder": ""}.items():
        (tmp_path / name).write_text(text)
    crontab = Crontab(tmp_path)
    commands = [entry.command for entry in crontab.entries.values()]
    assert [(command.text, command.variables.values()) for command in commands] == [
        ("a", {"A": "1"}),
        ("b", {}),
    ]
    assert ["b~: skipped" in warning for warning in crontab.warnings] == [True]


def test_the_example_is_clean():
    crontab = Crontab(Path(__file__).parents[2] / "examples" / "crontab")
    assert (len(crontab.entries), crontab.warnings) == (4, [])


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("Europe/Paris", "CRON_TZ=Europe/Paris @daily"),
        ("JST-9", "CRON_TZ=+09:00 @daily"),
        ("Asia/Kolkata copied", "CRON_TZ=+05:30 @daily"),
        ("Europe/Paris copied", "add a line such as CRON_TZ="),
    ],
)
def test_the_machines_zone_is_the_default(tmp_path, zone, expected):
    if zone.endswith(" copied"):
        (tmp_path / "localtime").write_bytes(
            files("tzdata").joinpath("zoneinfo", zone.split()[0]).read_bytes()
        )
        zone = str(tmp_path / "localtime")
    command = [sys.executable, "-m", "duly", "check", "-", "--json"]
    result = subprocess.run(
        command, input="@daily x", env=os.environ | {"TZ": zone}, capture_output=True, text=True
    )
    assert expected in result.stdout + result.stderr
