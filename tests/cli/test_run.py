"""`duly run` and `duly console`, as real processes."""

import json
import signal
import sys
from pathlib import Path

import httpx
import pytest

from duly import App
from tests.support.servers import free_port

APP = """
import logging
from duly import App
app = App("demo")

@app.local("@yearly", at_start=True)
def hello():
    print("printed")
    logging.getLogger("mine").info("logged")

@app.local("@yearly", at_start=True)
def broken():
    raise ValueError("bad")

@app.job("@yearly", process=True)
def apart(): ...
"""


@pytest.fixture(autouse=True)
def jobs(folder):
    Path("jobs.py").write_text(APP)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_logs_each_run_until_it_is_stopped(start, duly, number):
    assert duly("trigger", "jobs.py", "apart").status == 0
    process = start("run", "jobs.py")
    for text in (
        "printed",
        "mine: logged",
        "hello succeeded",
        "ValueError: bad",
        "apart succeeded",
        "one machine",
    ):
        process.wait_for(text)
    assert process.stop(number) == 0
    assert [line.split(", ")[-1] for line in process.log.splitlines() if 'File "' in line] == ["in broken"]


def test_json_logs(start):
    Path("jobs.py").write_text(APP.replace("print(", "len(") + "logging.basicConfig()")
    process = start("run", "jobs.py", "--log-format", "json")
    process.wait_for('"state"', 2)
    assert process.stop() == 0
    runs = {entry["job"]: entry for entry in map(json.loads, process.log.splitlines()) if "state" in entry}
    assert (runs["hello"]["state"], runs["hello"]["attempt"], runs["hello"]["level"]) == (
        "succeeded",
        1,
        "info",
    )
    assert runs["broken"]["traceback"].endswith("ValueError: bad")


@pytest.mark.parametrize("command", [("run", "--console"), ("console", "--bind")])
def test_the_console(start, command):
    port = free_port()
    process = start(command[0], "jobs.py", command[1], str(port))
    process.wait_for(f":{port}")
    assert "apart" in httpx.get(f"http://127.0.0.1:{port}/api/schedules", trust_env=False).text
    assert process.stop(signal.SIGINT) == 0
    assert ("hello succeeded" in process.log) <= (command[0] == "run")


def test_a_bad_console_address_starts_nothing(start):
    process = start("run", "jobs.py", "--console", "eighty")
    assert process.wait(30) == 2
    assert process.log.count("\n") == 1


def test_a_missing_extra_gets_the_install_command(duly, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("duly.console", "starlette"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "starlette", None)
    assert "pip install starlette" in duly("console", app=App("any")).refusal


def test_a_lifespan_that_fails_shows_its_traceback(start):
    Path("jobs.py").write_text("from duly import App\napp = App('x', lifespan=lambda: 1 / 0)")
    process = start("run", "jobs.py")
    assert process.wait(30) == 1
    assert process.log.count('File "') == 1
    assert process.log.endswith("ZeroDivisionError: division by zero\n")
