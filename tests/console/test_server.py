"""Addresses, and the commands that serve the console, run as a user runs them."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from duly import App, ConfigError
from duly.console import serve, serving
from duly.testing import Simulation
from examples import demo
from tests.console.support import START
from tests.support.servers import free_port, wait_until

DULY = Path(sys.executable).with_name("duly")


@pytest.mark.parametrize("address", ["", "http", "70000", "-1", ":8000", "localhost", "::1:8000", "a b:80"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ConfigError, match=r"must be \[HOST:\]PORT"):
        serve(App("shop"), address)


@pytest.mark.parametrize("token", [None, "", "  "])
def test_any_address_but_loopback_needs_a_token(token, monkeypatch):
    if token is not None:
        monkeypatch.setenv("DULY_CONSOLE_TOKEN", token)
    with pytest.raises(ConfigError, match="DULY_CONSOLE_TOKEN"):
        serve(App("shop"), "0.0.0.0:0")


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="port is in use"):
        serve(App("shop"), str(taken.getsockname()[1]))


def test_serving_binds_loopback_logs_its_url_and_leaves_nothing_behind(caplog):
    caplog.set_level("INFO", "duly")
    app, port = App("shop"), free_port()

    def listening():
        found = psutil.Process().net_connections()
        return [c.laddr.ip for c in found if c.status == "LISTEN" and c.laddr.port == port]

    async def main():
        before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        async with serving(app, str(port)):
            assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).json()["ok"]
            assert listening() == ["127.0.0.1"]
            assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before

    asyncio.run(main())
    assert f"http://127.0.0.1:{port}/" in caplog.text
    assert listening() == []


def test_without_the_extra_the_import_gives_the_install_command():
    script = "import sys; sys.modules['starlette'] = None; import duly.console"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert stderr.strip().endswith("pip install starlette anyio jinja2 uvicorn prometheus-client")


@contextmanager
def command(folder, *arguments):
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen([DULY, *arguments], cwd=folder, stdout=output, stderr=output)
    try:
        url = wait_until(lambda: re.search(r"http://127\S+", log.read_text()))[0]
        with httpx.Client(base_url=url, trust_env=False) as client:
            yield client
        process.terminate()
        assert process.wait(30) == 0
    finally:
        process.kill()
        process.wait()


def test_the_demo_runs_with_its_console_and_the_console_alone_sees_its_history(tmp_path):
    with command(tmp_path, "run", demo.__file__, "--console", "0") as client:
        wait_until(lambda: client.get("/healthz").json()["running"])
        run_id = client.post("/api/schedules/send_invoices/trigger").json()["run_id"]
        wait_until(lambda: client.get(f"/api/runs/{run_id}").json()["state"] == "succeeded")
    with command(tmp_path, "console", demo.__file__, "--bind", "0") as client:
        assert client.get("/healthz").json() == {"ok": True, "running": False, "problems": []}
        assert "Billed up to" in client.get(f"/runs/{run_id}").text
        assert "No process is running these jobs" in client.get("/").text


def test_the_demo_shows_its_catch_up_after_a_restart(capsys):
    with Simulation(demo.app, START) as sim:
        sim.advance(20)
        sim.outage(30)
        sim.advance(1)
        assert len(demo.app.schedules(kind="stored")) == 3
    assert "from 08:00:50 to 08:01:20 UTC, catching up on 6 ticks" in capsys.readouterr().out
