"""`app.start()` in programs that fork, and in ones that end without stopping it."""

import queue

import pytest

from duly import App, ConfigError

PRELUDE = """
import multiprocessing, os, sys, threading, time
from duly import App

app = App("forks", database=os.environ.get("URL"))
fired = threading.Event()
app.local("@yearly", name="first", at_start=True)(lambda: fired.set())
"""


@pytest.fixture
def run(python, tmp_path):
    def run(script, **variables):
        (tmp_path / "script.py").write_text(PRELUDE + script)
        program = python("script.py", **variables)
        assert program.wait() == 0
        return program.output

    return run


def test_a_forked_worker_gets_a_scheduler_and_a_lease_of_its_own(run, url):
    script = """
import gc
work = app.job(name="work")(lambda: None)

def works():
    run_id = work.enqueue()
    while app.get_run(run_id).state != "succeeded":
        time.sleep(0.01)

app.start()
works()
fired.wait()
fired = threading.Event()
if os.fork() == 0:
    fired.wait()
    gc.collect()
    assert {p.pid for p in app.processes()} == {os.getpid(), os.getppid()}
    assert app.health().running
    sys.exit()
assert os.wait()[1] == 0
assert [p.pid for p in app.processes()] == [os.getpid()]
works()
print("both ran")
"""
    assert "both ran" in run(script, URL=url)


def test_a_multiprocessing_child_has_no_scheduler_until_it_starts_one_and_the_parent_says_so(run):
    script = """
def child():
    print("running:", app.health().running)
    fired.clear()
    with app:
        print("fired:", fired.wait(30))

with app:
    fired.wait()
    for _ in range(2):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
"""
    output = run(script)
    assert output.count("running: False") == output.count("fired: True") == 2
    assert output.count("call app.start() in each") == 1


def test_a_handlers_own_fork_starts_no_scheduler(run):
    script = """
done = threading.Event()

@app.local("@yearly", at_start=True)
def forks():
    if os.fork() == 0:
        print("threads:", threading.active_count())
        os._exit(0)
    os.wait()
    done.set()

with app:
    done.wait()
"""
    assert "threads: 1\n" in run(script)


def test_a_handler_can_use_a_thread_pool_in_its_grace_period_at_exit(run):
    script = """
from concurrent.futures import ThreadPoolExecutor
began = threading.Event()

@app.local("@yearly", at_start=True)
def upload():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(began.set)  # This starts its thread, which Python 3.12.1 would not do at exit.
        while not app.health().problems:  # Until it is stopping.
            time.sleep(0.01)
        pool.submit(print, "uploaded")

app.start()
began.wait()
"""
    assert run(script) == "uploaded\n"


def test_the_app_outlives_the_main_thread_while_another_serves(run):
    script = """
def serve():
    threading.main_thread().join()
    fired.wait()
    fired.clear()
    app.trigger("first")
    print("fired:", fired.wait(30))

app.start()
fired.wait()
while app.runs("first")[0].state != "succeeded":
    time.sleep(0.01)
threading.Thread(target=serve).start()
"""
    assert run(script) == "fired: True\n"


def test_a_lifespan_that_exits_ends_the_program(run):
    script = """
try:
    App("exits", lifespan=lambda: sys.exit("no key")).start()
except SystemExit as error:
    print("exit:", error)
"""
    assert run(script) == "exit: no key\n"


def test_a_late_patch_by_gevent_is_an_error_and_not_a_hang(monkeypatch):
    monkeypatch.setattr(queue, "SimpleQueue", queue._PySimpleQueue)
    with pytest.raises(ConfigError, match="patch_all"):
        App("patched").start()


@pytest.mark.parametrize("error", ["SystemExit(1)", "KeyboardInterrupt"])
def test_a_handler_cannot_end_the_background_loop(run, error):
    script = f"""
import asyncio

async def interrupt():
    raise {error}

@app.local("disabled")
async def rude():
    await asyncio.create_task(interrupt())

with app:
    app.trigger("rude")
    while not app.runs("rude", "failed"):
        time.sleep(0.01)
    print("running:", app.health().running)
"""
    assert "running: True" in run(script)
