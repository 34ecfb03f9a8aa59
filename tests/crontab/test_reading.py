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
    entry = only(load(line, purpose="inspect", **flags))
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
        ("0 0 32 2 * run", "out of range"),
        ("61 0 31 2 * run", "out of range"),
        ("*/0 * * * * run", "out of range"),
        ("30~0 * * * * run", "not a random range"),
        ("0~60 * * * * run", "not a random range"),
        ("~/0 * * * * run", "not a random range"),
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
        ("0 0 0 * * * 2027 run", "--seconds"),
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
        ("@daily no-such-user x", {"system": True}, "has no user `no-such-user`"),
        ("@daily /bin/x", {"system": True}, "--no-system"),
        ("0 0 0 * * * 2030,2040 x", {"seconds": True}, "a line for each"),
        ("# duly: overlap=allow\n@daily -s x", {}, "`-s` forbids"),
        ("# duly: open_on=weekdays\n@reboot x", {}, "`@reboot` has none"),
        ("# duly: open_on=Narnia\n@daily x", {}, "unknown calendar"),
        ("# duly: open_on=weekdays\n0 0 * * SUN x", {}, "can never match"),
        ("# duly: if_closed=next\n@daily x", {}, "needs a calendar"),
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
        ("@daily ./x \\", "does not continue"),
        ("@daily echo a\\\\b", "both backslashes"),
        ("0 5 * * * no-such-deployer /opt/job", "--system"),
        ("PATH=/nowhere\n@daily ls /", "neither a program nor a user"),
        ("SHELL=/bin/no-such-shell\n@daily x", "no program `/bin/no-such-shell`"),
        ("HOME=/no/such/home\n@daily x", "no folder `/no/such/home`"),
        ('A="b" c\n@daily x', "quotes are part of A"),
        ("@daily echo $DULY_DATABASE_URL", "do not inherit"),
        ("@daily x\nCRON_TZ=Asia/Tokyo", "no effect"),
    ],
)
def test_a_warning(load, text, expected):
    [warning] = load(text).warnings
    assert expected in warning


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("@daily ls /\n@daily cd /srv && x\n@daily not-installed --all\n@daily not-installed", {}),
        ("@daily not-installed all", {"system": False}),
        ("SHELL=sh\nHOME=/\n1A=b\nDULY_DATABASE_URL=x\n0-30/30 0 * * 1-7 echo $DULY_DATABASE_URL", {}),
    ],
)
def test_no_warning(load, text, flags):
    assert load(text, **flags).warnings == []


@pytest.mark.parametrize(
    ("when", "meaning", "warning"),
    [
        ("*/90 * * * *", "0 * * * *", "`@every 90m`"),
        ("5-59/90,7 */48 * * *", "5,7 0 * * *", "only minute 5"),
        ("0 0 */45 * MON", "spring: 0 0 0 1 * MON", "only day of month 1"),
        ("0 0 * feb-dec/20 *", "0 0 * FEB *", "only month 2"),
        ("0 0 31 2 *", "disabled", "never fires"),
        ("0 0 30,31 feb */2", "disabled", "never fires"),
        ("0 22-2 * * *", "0 0-2,22,23 * * *", "Debian's cron never fires"),
        ("0 0 * * FRI-SUN", "0 0 * * 5-7", "Debian's cron never fires"),
        ("0 0 31 2 MON", "0 0 31 2 MON", None),
        ("*/5 * * * * * *", "*/5 * * * * *", None),
        ("0 0 0 */2 * MON *", "0 0 1-31/2 * MON", None),
        ("0 0 9 * * 1 2030-2031", "0 9 * * MON start=2030-01-01 end=2031-12-31", None),
    ],
)
def test_times_that_crons_accept(load, when, meaning, warning):
    crontab = load(f"CRON_TZ=UTC\n{when} x", seconds=True)
    assert only(crontab).schedule == Schedule(meaning)
    assert warning in crontab.warnings[0] if warning else crontab.warnings == []


def test_six_fields_beside_seven_get_a_warning(load):
    [warning] = load("*/5 * * * * * x\n0 0 0 * * * * y", seconds=True).warnings
    assert warning.startswith("crontab:1: six fields")


def test_a_random_range_is_spread_over_lines_and_the_same_at_each_reading(load):
    text = "".join(f"10~20 ~/6 * * MON~FRI x{n}\n" for n in range(300))
    entries = load(text).entries
    fields = [entry.schedule.cron.expression.split() for entry in entries.values()]
    assert {int(minute) for minute, *_ in fields} == set(range(10, 21))
    assert {hour for _, hour, *_ in fields} == {",".join(map(str, range(n, 24, 6))) for n in range(6)}
    assert {weekday for *_, weekday in fields} == set("12345")
    assert load(text).entries == entries


def test_flags_and_mailto(load):
    text = "@daily -q a\nMAILTO=ops\n@daily -ns b\nA=1\n@daily -s -n c\nMAILTO=''\n@daily d"
    found = [(e.command.text, e.mail_to, e.mails_only_failures) for e in load(text).entries.values()]
    assert found == [("a", None, False), ("b", "ops", True), ("c", "ops", True), ("d", "", False)]


def test_a_calendar(load):
    text = "CRON_TZ=Asia/Tokyo\n# duly: open_on=weekdays if_closed=Previous\n0 18 L * * a\n"
    month_end, hourly = load(text + "# duly: open_on=JP\n@every 1h b").entries.values()
    assert month_end.schedule == Schedule("0 18 L * * Asia/Tokyo", open_on="weekdays", if_closed="previous")
    assert hourly.schedule == Schedule("@every 1h", tz="Asia/Tokyo", open_on="JP")


def test_unnamed_lines_keep_the_names_that_databases_hold(load):
    assert [*load("30 3 * * * -n pg_dump shop").entries] == ["pg_dump-d22d87c3"]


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
