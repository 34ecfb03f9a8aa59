import asyncio
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial

import pytest

from duly import App, Retry
from duly.testing import Simulation
from tests.support.servers import is_alive, wait_until
from tests.support.timing import HOUR, MINUTE, START
from tests.tasks import handlers


def simulate(app, seconds):
    with Simulation(app, START) as sim:
        sim.advance(seconds)
        return sim.runs()


def test_async_handlers_run_on_the_loop_and_others_in_threads():
    app, threads = App("test"), {}

    async def note(kind):
        threads[kind] = threading.current_thread()

    class Callable:
        async def __call__(self):
            await note("object")

    app.local("@hourly", name="a", kwargs={"kind": "async"})(note)
    app.local("@hourly", name="b")(partial(note, "partial"))
    app.local("@hourly", name="c")(Callable())
    app.local("@hourly", name="d")(lambda: note("lambda"))
    app.local("@hourly", name="e")(lambda: threads.update(blocking=threading.current_thread()))
    simulate(app, HOUR)
    assert threads.pop("blocking") is not threading.current_thread()
    assert threads == dict.fromkeys(["async", "partial", "object", "lambda"], threading.current_thread())


def test_resources_last_from_before_the_first_run_until_after_the_last():
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append("open")
        yield "pool"
        events.append("close")

    app = App("test", lifespan=lifespan)

    @app.local("@hourly", at_start=True)
    async def use(resources):
        await asyncio.sleep(3)
        events.append(resources)

    simulate(app, 0)
    assert events == ["open", "pool", "close"]


@pytest.mark.parametrize("error", [ValueError, SystemExit(1), asyncio.CancelledError])
@pytest.mark.parametrize("blocking", [False, True])
def test_whatever_a_task_or_hook_raises_stops_nothing(error, blocking):
    app = App("test")

    def fail(*_):
        raise error

    async def fail_on_the_loop(*_):
        raise error

    app.local("* * * * *", name="bad")(fail if blocking else fail_on_the_loop)
    app.local("* * * * *", name="good")(lambda: None)
    app.on_run(fail if blocking else fail_on_the_loop)
    states = [(run.name, run.state) for run in simulate(app, 3 * MINUTE)]
    assert sorted(states) == [("bad", "failed")] * 3 + [("good", "succeeded")] * 3


def test_ctrl_c_inside_a_handler_reaches_the_host_program():
    app = App("test")

    @app.local("@hourly")
    async def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate(app, HOUR)


def test_hooks_get_the_run_after_every_attempt():
    app, seen = App("test"), []

    @app.local("@hourly", retry=Retry(attempts=3))
    def flaky(tick):
        return 1 / (tick.attempt == 3)

    app.on_run(lambda run: seen.append((run.state, run.attempt, run.error)))
    simulate(app, HOUR + MINUTE)
    error = "ZeroDivisionError: division by zero"
    assert seen == [("queued", 1, error), ("queued", 2, error), ("succeeded", 3, None)]


@pytest.mark.parametrize("blocking", [False, True])
def test_a_context_variable_does_not_leak_into_the_next_run(blocking):
    app, tenant, seen = App("test"), ContextVar("tenant", default=None), []

    def work():
        seen.append(tenant.get())
        tenant.set("secret")

    async def work_on_the_loop():
        work()
        await asyncio.sleep(90)

    app.local("* * * * *", name="work", overlap="wait")(work if blocking else work_on_the_loop)
    simulate(app, 10 * MINUTE)
    assert len(seen) > 5
    assert set(seen) == {None}


def test_slow_threads_do_not_starve_a_quick_one():
    app, release, quick = App("test"), threading.Event(), threading.Event()
    for index in range(100):
        app.local("@yearly", name=f"slow{index}", at_start=True)(lambda: release.wait())
    app.local("@yearly", name="quick", at_start=True)(quick.set)
    with app:
        assert quick.wait(30)
        release.set()


def test_a_child_process_gets_its_tick_and_arguments(tmp_path):
    app = App("test")
    app.local("@hourly", process=True, kwargs={"path": tmp_path / "out"})(handlers.report)
    [run] = simulate(app, HOUR + MINUTE)
    pid, key = (tmp_path / "out").read_text().split()
    assert int(pid) != os.getpid()
    assert (key, run.attempts[0].output) == ("test/report@2027-01-01T01:00:00Z", "written")


@pytest.mark.parametrize(
    ("how", "errors"),
    [
        ("raise", ["KeyError: 'gone'"] * 2),
        ("give up", ["duly.errors.GiveUp: gone"]),
        ("exit", ["the handler's process exited with 3"] * 2),
        ("signal", ["the handler's process was killed by SIGKILL"] * 2),
    ],
)
def test_a_child_that_fails_or_dies_is_a_failed_attempt(how, errors):
    app = App("test")
    app.local("@hourly", process=True, kwargs={"how": how}, retry=Retry(attempts=2))(handlers.fail)
    [run] = simulate(app, HOUR + 10 * MINUTE)
    assert (run.state, run.errors) == ("failed", errors)
    assert how != "raise" or 'raise (GiveUp if how == "give up"' in run.attempts[0].traceback


@pytest.mark.parametrize("timeout", [4, None])
def test_a_timeout_or_stop_leaves_no_process_behind(timeout, tmp_path):
    app, path, ended = App("test", grace=0), tmp_path / "pids", []
    options = {"process": True, "at_start": True, "timeout": timeout, "kwargs": {"path": path}}
    app.local("@yearly", **options)(handlers.hang_with_a_grandchild)
    app.on_run(ended.append)
    with app:
        pids = wait_until(lambda: path.exists() and path.read_text().split())
        assert timeout is None or wait_until(lambda: ended)[0].error == "TimeoutError: timed out after 4 s"
    wait_until(lambda: not any(is_alive(int(pid)) for pid in pids))


def test_importing_duly_loads_nothing_heavy():
    script = (
        "import sys, duly; duly.Cron('@daily').upcoming(); print(*sys.modules); duly.App; print(*sys.modules)"
    )
    for_cron, for_app = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "asyncio" not in for_cron.split()
    assert not {"sqlite3", "psycopg", "click", "rich", "starlette"} & set(for_app.split())
