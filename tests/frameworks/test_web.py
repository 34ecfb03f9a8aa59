"""A FastAPI app and the Flask example, under real servers with two workers."""

import os
import signal
from itertools import pairwise

import httpx
import pytest

from duly import App
from tests.support.servers import free_port, wait_until

# The example, with a job that outlasts a worker's grace period until a file tells it to finish.
SITE = """
import logging, os, time
from functools import partial
import duly

duly.App = partial(duly.App, grace=0.5)
from {module} import *

@app.job(retry=None)
def slow(tick):
    log.info("slow began, attempt %d", tick.attempt)
    while not (tick.cancelled or os.path.exists("finish")):
        time.sleep(0.02)
"""
# On a busy machine a worker takes longer to boot than uvicorn allows by default.
UVICORN = "uvicorn site_under_test:api --workers 2 --port {port} --timeout-worker-healthcheck 60"
GUNICORN = "gunicorn site_under_test:web --workers 2 --bind 127.0.0.1:{port} --no-control-socket"
SERVERS = {
    "uvicorn": ("tests/frameworks/sites", "fastapi_site", UVICORN),
    "gunicorn": ("examples/flask", "wsgi", GUNICORN),
    "gunicorn-preload": ("examples/flask", "wsgi", GUNICORN + " --preload"),
}


@pytest.fixture
def serve(python, examples, tmp_path):
    def serve(name, **variables):
        folder, module, command = SERVERS[name]
        (tmp_path / "site_under_test.py").write_text(SITE.format(module=module))
        port = free_port()
        words = command.format(port=port).split()
        path = os.pathsep.join([str(examples.parent / folder), os.environ.get("PYTHONPATH", "")])
        server = python("-m", *words, PYTHONPATH=path, **variables)
        return server, f"http://127.0.0.1:{port}"

    return serve


def refreshing(server):
    return {int(pid) for pid in server.find(r"\[(\d+)\] refreshed")}


def operator(url):
    app = App("shop", database=url)
    app.job(name="slow")(lambda: None)
    return app


def check_console(client):
    assert client.get("/duly/").status_code == 401
    assert client.get("/duly/", auth=("any", "wrong")).status_code == 401
    page = client.get("/duly/schedules", auth=("any", "sesame"))
    assert page.status_code == 200
    assert "refresh_prices" in page.text
    assert 'href="/duly/' in page.text
    assert client.post("/duly/api/schedules/slow/trigger", auth=("any", "sesame")).is_success


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("uvicorn", "postgres"),
        ("gunicorn", "sqlite"),
        ("gunicorn-preload", "sqlite"),
        ("gunicorn-preload", "postgres"),
    ],
    indirect=["url"],
)
def test_tasks_fire_in_each_worker_jobs_once_and_a_reload_loses_nothing(name, url, serve, tmp_path):
    server, address = serve(name, DULY_DATABASE_URL=url, CONSOLE_PASSWORD="sesame")
    app = operator(url)
    wait_until(lambda: len(refreshing(server)) >= 2 and server.find("reported on"), 60)
    old = refreshing(server)
    with httpx.Client(base_url=address, timeout=30, trust_env=False) as client:
        check_console(client)
        wait_until(lambda: server.find("slow began"))
        for number in range(10):
            client.post("/signup", params={"address": f"{number}@example.com"}).raise_for_status()

    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(new := refreshing(server) - old) == 2 == len(app.processes()) and new, 60)
    wait_until(lambda: {process.pid for process in app.processes()} == refreshing(server) - old)
    wait_until(lambda: len(server.find("slow began")) >= 2)
    (tmp_path / "finish").touch()
    wait_until(lambda: app.runs("slow", "succeeded") and len(server.find("welcomed")) >= 10)
    reports = len(server.find("reported on"))
    wait_until(lambda: len(server.find("reported on")) > reports)
    server.stop()

    assert len(old) == 2
    assert server.process.pid not in refreshing(server)
    assert set(server.find(r"slow began, attempt (\d+)")) == {"1"}
    assert sorted(server.find(r"welcomed (\d)@")) == list("0123456789")
    runs = sorted(app.runs("report", limit=1000), key=lambda run: run.at)
    assert all(later.since == earlier.at for earlier, later in pairwise(runs))
    assert sorted(server.find(r"reported on (.*)")) == [str(r.at) for r in runs if r.state == "succeeded"]
    assert {run.state for run in runs[:-1]} == {"succeeded"}
    assert app.processes() == []
    assert "Traceback" not in server.output


@pytest.mark.parametrize("name", ["gunicorn", "gunicorn-preload"])
def test_a_worker_that_cannot_start_the_app_does_not_boot(name, serve):
    server, _ = serve(name)
    assert server.wait() != 0
    assert "has jobs but no database" in server.output


def test_a_preloaded_app_starts_after_its_worker_is_set_up(python, tmp_path):
    """Gunicorn changes the worker's user just after `post_fork`, so nothing may run before that."""
    (tmp_path / "gunicorn.conf.py").write_text(
        "import os, time\n"
        "def post_fork(server, worker):\n"
        "    time.sleep(0.3)\n"
        "    os.environ['STAGE'] = 'worker'\n"
    )
    (tmp_path / "site_under_test.py").write_text(
        "import os, duly\n"
        "app, web = duly.App('site'), lambda *_: []\n"
        "app.local('@yearly', name='first', at_start=True)(lambda: print('ran in', os.getenv('STAGE')))\n"
        "app.start()\n"
    )
    words = GUNICORN.format(port=free_port()).split()
    server = python("-m", *words, "--preload", "--workers=1")
    wait_until(lambda: server.find("ran in worker"))
    assert server.stop() == 0
    assert server.find(r"ran in (\w+)") == ["worker"]
