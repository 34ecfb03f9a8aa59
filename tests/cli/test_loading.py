"""APP, in each of its forms, and `duly check`."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from duly import App

APP = """
from duly import App
print("loading")
app = App("billing")

@app.job("0 2 1 * *")
def invoice_run(): ...
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("target", "files"),
    [
        ("jobs.py", {"jobs.py": APP}),
        ("jobs", {"jobs.py": APP}),
        ("jobs:app", {"jobs.py": APP}),
        ("jobs.py:app", {"jobs.py": APP + "other = App('other')"}),
        ("jobs.py", {"jobs.py": APP + "alias = app"}),
        ("jobs:make()", {"jobs.py": APP + "def make(): return app"}),
        ("queue.py", {"queue.py": APP}),
        ("my jobs.v2.py", {"my jobs.v2.py": APP}),
        ("src/jobs.py", {"src/jobs.py": "from sibling import app", "src/sibling.py": APP}),
        (
            "shop/jobs.py",
            {"shop/__init__.py": "", "shop/jobs.py": "from .core import app", "shop/core.py": APP},
        ),
        ("shop.jobs:app", {"shop/__init__.py": "", "shop/jobs.py": APP}),
        ("shop", {"shop/__init__.py": APP}),
    ],
)
def test_the_forms_of_app(duly, target, files):
    write(files)
    result = duly("check", target, "--json")
    [entry] = result.json
    assert entry.keys() == {"name", "schedule", "next"}
    assert (entry["name"], entry["schedule"], entry["next"][8:]) == (
        "invoice_run",
        "0 2 1 * *",
        "01T02:00:00+00:00",
    )
    assert result.err == "loading\n"
    assert not Path("duly.db").exists()


def test_a_celery_app(duly):
    schedule = {"digest": {"task": "mail.digest", "schedule": 300}}
    write({"proj.py": f"import celery\napp = celery.Celery('proj')\napp.conf.beat_schedule = {schedule}"})
    assert "digest" in [entry["name"] for entry in duly("check", "proj:app", "--json").json]


@pytest.mark.parametrize(
    ("args", "text", "expected"),
    [
        (["jobz.py"], "", "no file or module is named `jobz.py`; did you mean `jobs.py`?"),
        (["nowhere.jobs:app"], "", "no file or module is named `nowhere.jobs`"),
        (["no/such/crontab"], "", "no file or module is named `no/such/crontab`"),
        ([""], "", "no file or module"),
        (["jobs.py"], "", "has no app"),
        (["jobs:ap"], "app = 1", "did you mean `app`?"),
        (["jobs:app"], "app = {}", "is a dict, not a duly App"),
        (["jobs:make"], "def make(): ...", "add `()`"),
        (["jobs.py"], "from duly import App\na, b = App('a'), App('b')", "`jobs.py:a` or `jobs.py:b`"),
        (["jobs.py"], "from duly import App\nApp('a').local('0 25 * * *')", "jobs.py:2: invalid cron"),
        (["jobs.py", "--system"], "from duly import App\napp = App('a')", "--system is for crontab files"),
        (["jobs.py", "--database", "mysql://me:hunter2@db/x"], "", "starts with `mysql://`"),
    ],
)
def test_a_bad_app_gets_one_line(duly, args, text, expected):
    write({"jobs.py": text})
    refusal = duly("check", *args).refusal
    assert expected in refusal
    assert "hunter2" not in refusal


@pytest.mark.parametrize(
    ("text", "error"),
    [("1 / 0", "ZeroDivisionError"), ("def (", "SyntaxError"), ("import absent", "ModuleNotFoundError")],
)
def test_an_error_in_the_module_shows_only_its_own_traceback(duly, folder, text, error):
    write({"jobs.py": "import helper", "helper.py": text})
    result = duly("check", "jobs.py")
    files = [line.split('"')[1] for line in result.err.splitlines() if line.startswith("  File")]
    assert files == [str(folder / "jobs.py"), str(folder / "helper.py")]
    assert result.err.splitlines()[-1].startswith(error)
    assert result.status == 2


def test_check_runs_nothing_even_if_the_module_starts_its_app(duly):
    write({"web.py": APP + "app.start()", "script.py": APP.replace("print", "len") + "app.run()"})
    assert duly("check", "web.py").status == 0
    assert "__main__" in duly("check", "script.py").refusal
    assert not Path("duly.db").exists()


def test_check_warns_and_strict_fails(duly):
    app = App("odd")
    app.local("*/7 * * * *", name="uneven")(print)
    app.local("30 2 * * * Europe/Paris", name="night")(print)
    app.local("*/5 * * * * Europe/Paris", name="plain")(print)
    result = duly("check", app=app)
    assert result.status == 0
    assert "uneven: `*/7` is not an even" in result.err
    assert "moved from 02:30" in result.err
    assert "first pass only" in result.err
    assert "plain" not in result.err
    assert duly("check", "--strict", app=app).status == 1


def test_a_given_app_takes_the_place_of_the_argument(duly):
    text = duly("pause", "--help", app=App("given")).out
    assert "duly pause [OPTIONS] NAME" in text
    assert "duly pause invoice_run" in text
    assert "--system" not in text


def test_check_lists_a_crontab_in_its_own_order_and_runs_none_of_it(duly):
    write({"crontab": "CRON_TZ=UTC\nMAILTO=ops\n0 0 31 * * touch ran\n@reboot PGPASSWORD=hunter2 psql\n"})
    result = duly("check", "crontab", "--json", "--database", "sqlite:///x.db")
    monthly, reboot = result.json
    assert (monthly["schedule"], monthly["command"]) == ("0 0 31 * *", "touch ran")
    assert (reboot["schedule"], reboot["next"]) == ("@reboot", None)
    assert "crontab:2: MAILTO" in result.err
    assert "crontab:3: Day 31" in result.err
    assert "PGPASSWORD=*** psql" in duly("check", "crontab").out
    assert os.listdir() == ["crontab"]


def test_each_bad_line_of_a_crontab_gets_a_line(duly):
    write({"crontab": "0 25 * * * a\n@daily b\n@daily date +%F\n"})
    result = duly("check", "crontab")
    assert [line.split()[1] for line in result.err.splitlines()] == ["crontab:1:", "crontab:3:"]
    assert (result.status, result.out) == (2, "")
    assert "crontab:1:" in duly("check", "crontab", "--percent", "literal").refusal


def test_a_crontab_from_a_pipe():
    command = [sys.executable, "-m", "duly", "check", "-"]
    assert "echo piped" in subprocess.check_output(command, input="@daily echo piped", text=True)


def test_a_terminal_gets_colour_and_users_text_stays_text():
    write({"crontab": "@daily echo [bold]x \x1b[2J\n"})
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": "", "COLUMNS": "170", "TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-m", "duly", "check", "crontab"], stdout=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"94mNAME" in shown
    assert b"echo [bold]x \\x1b[2J" in shown
