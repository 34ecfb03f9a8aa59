"""`succeeded` means that the declared function ran, with the arguments that were sent."""

import asyncio
import enum
import functools
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import pytest

from duly import App, ConfigError, Retry
from duly.testing import Simulation
from tests.support.timing import HOUR, START
from tests.tasks.handlers import exits, exits_on_sigterm


def run_once(function, sent=None, **options):
    app = App("test")
    job = app.job(name="job", **{"retry": None} | options)(function)
    with Simulation(app, START) as sim:
        job.enqueue(**sent or {})
        sim.advance(HOUR)
        [run] = sim.runs()
    return run


def passing(function):
    @functools.wraps(function)
    def call(*arguments, **keywords):
        return function(*arguments, **keywords)

    return call


def forgetting_to_await(function):
    @functools.wraps(function)
    async def call(**keywords):
        return function(**keywords)

    return call


def in_a_pool(function):
    @functools.wraps(function)
    def call(**keywords):
        return ThreadPoolExecutor(1).submit(asyncio.run, function(**keywords))

    return call


@pytest.mark.parametrize(
    "decorate", [passing, forgetting_to_await, in_a_pool, lambda f: passing(forgetting_to_await(f))]
)
def test_a_decorated_coroutine_function_runs_to_its_end(decorate):
    async def handler(tick):
        await asyncio.sleep(0)
        raise ValueError(f"attempt {tick.attempt} ran")

    assert run_once(decorate(handler)).error == "ValueError: attempt 1 ran"


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    "handler",
    [passing(generator), passing(async_generator), forgetting_to_await(generator), contextmanager(generator)],
)
def test_a_decorated_generator_fails_because_its_code_never_ran(handler):
    run = run_once(handler, retry=Retry())
    assert (run.state, run.attempt) == ("failed", 1)
    assert "whose code nothing runs" in run.error


def supplying(function):
    @functools.wraps(function)
    def call(**keywords):
        return function(session="open", **keywords)

    return call


def supplying_first(function):
    @functools.wraps(function)
    def call(*arguments, **keywords):
        return function("open", *arguments, **keywords)

    return call


def adding(function):
    @functools.wraps(function)
    def call(tenant, **keywords):
        return function(tenant, **keywords)

    return call


def popping(function):
    @functools.wraps(function)
    def call(**keywords):
        return function(keywords.pop("tenant"), **keywords)

    return call


@pytest.mark.parametrize(
    ("decorate", "sent"),
    [(supplying, {}), (supplying_first, {}), (adding, {"tenant": "open"}), (popping, {"tenant": "open"})],
)
def test_a_decorator_may_supply_or_add_an_argument(decorate, sent):
    def handler(session, size, tick):
        tick.keep_output(f"{session} {size}")

    assert run_once(decorate(handler), sent | {"size": 3}).attempts[0].output == "open 3"
    with pytest.raises(ConfigError, match="did you mean `size`"):
        run_once(decorate(handler), sent | {"sise": 3})


def test_decorated_methods_and_callable_objects_get_their_tick():
    class Reports:
        @passing
        def method(self, tick, size):
            tick.keep_output(size)

        __call__ = method

    for handler in (Reports().method, Reports(), functools.partial(Reports().method, size=1)):
        assert run_once(handler, {"size": 3}).attempts[0].output == "3"


class Mode(enum.StrEnum):
    DRY = "dry"


class Level(enum.IntEnum):
    LOW = 1


@pytest.mark.parametrize(
    "value", [Mode.DRY, Level.LOW, [{"deep": Mode.DRY}], {Mode.DRY: 1}, OrderedDict(a=1), "\ud83d\ude00"]
)
def test_an_argument_that_would_come_back_as_something_else_is_refused(value):
    with pytest.raises(ConfigError, match="would come back changed"):
        run_once(lambda mode: None, {"mode": value})
    with pytest.raises(ConfigError, match="would come back changed"):
        App("test").job(name="job", kwargs={"mode": value})(lambda mode: None)


def test_each_attempt_of_a_job_gets_its_own_copy_of_its_arguments():
    seen = []

    def handler(declared, sent, tick):
        seen.append((list(declared["to"]), list(sent)))
        declared["to"].append(tick.attempt)
        sent.append(tick.attempt)
        raise OSError

    run_once(handler, {"sent": []}, kwargs={"declared": {"to": ["audit"]}}, retry=Retry(attempts=2))
    assert seen == [(["audit"], [])] * 2


async def exits_on_the_loop(status):
    sys.exit(status)


@pytest.mark.parametrize(("status", "attempts"), [(0, 1), (None, 1), (3, 2), ("0", 2)])
@pytest.mark.parametrize(("handler", "process"), [(exits, False), (exits_on_the_loop, False), (exits, True)])
def test_exit_status_zero_is_a_success(handler, process, status, attempts):
    run = run_once(handler, {"status": status}, process=process, retry=Retry(attempts=2))
    assert (run.state, run.attempt) == ("succeeded" if attempts == 1 else "failed", attempts)


def test_every_handler_and_hook_sees_what_the_lifespan_set():
    region, seen = ContextVar("region", default=None), []

    @asynccontextmanager
    async def lifespan():
        region.set("eu")
        yield

    def note(*_):
        seen.append(region.get())

    async def note_on_the_loop(*_):
        note()

    app = App("test", lifespan=lifespan)
    for function in (note, note_on_the_loop):
        app.local("@hourly", name=f"task {function.__name__}")(function)
        app.job("@hourly", name=f"job {function.__name__}")(function)
        app.on_run(function)
    with Simulation(app, START) as sim:
        sim.advance(HOUR)
    assert seen == ["eu"] * 12


PROGRAM = """
import functools, sys, time, duly
app = duly.App("test", database="sqlite:///duly.db")
job = functools.partial(app.job, process=True, retry=None)

def dry_run(function):
    @functools.wraps(function)
    def call():
        print("dry run")
    return call

def purge():
    print("REAL PURGE")

{declarations}

if __name__ == "__main__":
    {in_main}
    with app:
        run_id = app.trigger("it")
        while (run := app.get_run(run_id)).state in ("queued", "running"):
            time.sleep(0.02)
    print(run.state, run.error)
"""
TWO_OF_ONE_NAME = """
@app.job(name="it", process=True)
def report():
    print("daily")

@app.job(name="other", process=True)
def report():
    print("monthly")
"""
COROUTINE = """
def traced(function):
    return functools.wraps(function)(lambda: function())

@job(name="it")
@traced
async def export():
    print("exported")
"""
BUFFERED = """
import atexit, logging.handlers, threading
audit = logging.getLogger("audit")
audit.addHandler(logging.handlers.MemoryHandler(100, target=logging.StreamHandler(sys.stdout)))

@job(name="it")
def charge():
    audit.warning("logged")
    atexit.register(print, "hook ran")
    %s
"""


def in_a_child(programs, declarations="", in_main="pass"):
    return programs.run(PROGRAM.format(declarations=declarations, in_main=in_main))


@pytest.mark.parametrize(
    ("declarations", "printed"),
    [
        ('job(name="it")(dry_run(purge))', "dry run"),
        ('job(name="it")(purge)\npurge = dry_run(purge)', "REAL PURGE"),
        (TWO_OF_ONE_NAME, "daily"),
        (COROUTINE, "exported"),
        (BUFFERED % "threading.Thread(target=time.sleep, args=(600,)).start()", "hook ran\nlogged"),
        (BUFFERED % "pass", "hook ran\nlogged"),
    ],
    ids=["wrapped", "rebound", "two of one name", "coroutine", "a thread left behind", "buffered"],
)
def test_a_child_process_runs_the_declared_function_to_its_end(programs, declarations, printed):
    assert in_a_child(programs, declarations) == f"{printed}\nsucceeded None\n"


@pytest.mark.parametrize(
    "in_main", ['job(name="it")(dry_run(purge))', 'purge = dry_run(purge); job(name="it")(purge)']
)
def test_a_child_that_cannot_find_the_function_runs_no_other(programs, in_main):
    output = in_a_child(programs, in_main=in_main)
    assert "failed duly.errors.GiveUp: the child process cannot find the function of `it`" in output
    assert "REAL PURGE" not in output


def test_a_module_that_exits_while_the_child_imports_it_is_no_success(programs):
    declarations = 'job(name="it")(purge)\nif __name__ != "__main__": sys.exit(0)'
    assert "failed SystemExit: 0" in in_a_child(programs, declarations)


def test_a_child_that_answers_a_timeout_with_exit_zero_has_failed():
    assert run_once(exits_on_sigterm, process=True, timeout=2).error == "TimeoutError: timed out after 2 s"
