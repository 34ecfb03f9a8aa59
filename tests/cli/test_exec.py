"""`duly exec`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.crontab.processes import ended, pid_in
from tests.support.servers import wait_until

APP = """
import asyncio, sqlite3, sys, time
from contextlib import asynccontextmanager
from duly import App

@asynccontextmanager
async def lifespan():
    yield "pool"
    print("closed")

app = App("shop", database="postgresql://127.0.0.1:1/absent", lifespan=lifespan)

@app.job("CRON_TZ=Europe/Paris 0 2 1 * *", kwargs={"rate": 2})
def invoice(tick, resources, rate):
    tick.complete(sqlite3.connect(":memory:"))
    print(tick.since.date(), tick.local_time, tick.count, tick.key, tick.run_id, resources, rate)

@app.local("@daily")
async def task(tick):
    print(tick.count, tick.since == tick.at)

@app.job
def mail(to):
    raise ValueError(to)

@app.job(process=True)
def leave():
    sys.exit(7)

@app.job(timeout=0.05)
async def slow():
    await asyncio.sleep(600)

@app.job
def deaf():
    print("begun")
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def jobs(folder):
    Path("jobs.py").write_text(APP)


def execute(*args):
    return subprocess.run([sys.executable, "-m", "duly", "exec", *args], capture_output=True, text=True)


def test_a_job_runs_for_a_tick_with_no_database():
    done = execute("jobs.py", "invoice", "--at", "2027-03-01T02:00")
    key = "shop/invoice@2027-03-01T01:00:00Z"
    assert (done.returncode, done.stdout) == (
        0,
        f"2027-02-01 2027-03-01 02:00:00+01:00 1 {key} None pool 2\nclosed\n",
    )


def test_a_time_that_is_no_tick_gets_a_warning_and_a_key_of_its_own():
    done = execute("jobs.py", "invoice", "--at", "2027-03-01", "--kwargs", '{"rate": 3}')
    assert "is not a tick" in done.stderr
    assert "#exec None pool 3" in done.stdout


@pytest.mark.parametrize(
    ("args", "status", "expected"),
    [
        (["task"], 0, "0 True"),
        (["mail", "--kwargs", '{"to": "ops"}'], 1, "in mail\n"),
        (["leave"], 7, "SystemExit: 7"),
        (["slow"], 1, "timed out after 0.05 s"),
    ],
)
def test_its_status(args, status, expected):
    done = execute("jobs.py", *args)
    assert done.returncode == status
    assert expected in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["invoce"], "did you mean `invoice`?"),
        (["invoce", "--at", "2027-01-01"], "did you mean `invoice`?"),
        (["mail"], "needs a value for `to`"),
        (["mail/42"], "stored schedule"),
        (["mail", "--kwargs", "[1]"], "JSON object"),
        (["mail", "--kwargs", "{"], "not JSON"),
        (["invoice", "--at", "yesterday"], "not a time"),
    ],
)
def test_a_bad_request_gets_one_line(duly, args, expected):
    assert expected in duly("exec", "jobs.py", *args).refusal


def test_a_signal_ends_it_even_if_the_handler_goes_on(start):
    process = start("exec", "jobs.py", "deaf")
    process.wait_for("begun")
    assert process.stop(signal.SIGINT) == 130
    assert "closed" in process.log


def test_a_line_has_its_own_output_and_status(monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", "sqlite:///unused.db")
    Path("env").write_text("B=2")
    line = "0 3 * * * echo $A $B $DULY_SINCE $DULY_TICK; echo oops >&2; exit 3"
    Path("crontab").write_text(f"CRON_TZ=UTC\nA=1\n@reboot touch booted\n# duly: name=backup retry=5\n{line}")
    done = execute("crontab", "backup", "--at", "2027-01-02T03:00", "--env-file", "env")
    assert (done.returncode, done.stdout) == (3, "1 2 2027-01-01T03:00:00+00:00 2027-01-02T03:00:00+00:00\n")
    assert done.stderr.startswith("oops\n")
    assert sorted(os.listdir()) == ["crontab", "env", "jobs.py"]


def test_a_signal_ends_a_lines_whole_group(start):
    Path("crontab").write_text("# duly: name=a\n@daily sleep 600 & echo $! > pid; wait")
    process = start("exec", "crontab", "a")
    pid = pid_in("pid")
    assert process.stop() == 143
    assert wait_until(lambda: ended(pid))


def test_a_command_gets_the_files_bytes_in_any_locale(monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    Path("crontab").write_bytes("A=é\n# duly: name=a\n@daily echo $A ü > out".encode())
    assert execute("crontab", "a").returncode == 0
    assert Path("out").read_bytes() == "é ü\n".encode()
