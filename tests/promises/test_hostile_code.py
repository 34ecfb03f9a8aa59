"""Users' code never stops duly: whatever it raises or holds, the attempt is recorded and the rest goes on."""

import asyncio
import gc
import logging
import sqlite3
import threading
import weakref
from contextlib import closing, suppress

import anyio
import pytest

from duly import App, DatabaseError, GiveUp, Retry, Schedule
from duly.runtime import scheduler
from duly.runtime.calling import calendars
from duly.store.lifecycle import recording
from duly.testing import Simulation
from tests.support.databases import sql
from tests.support.servers import ended, wait_until
from tests.support.timing import MINUTE, START, forever


def busy_app(**settings):
    """A task and a job that fail every minute, and one of each that succeeds."""
    app = App("test", **settings)
    app.job("* * * * *", name="bad job", retry=None)(lambda: 1 / 0)
    app.local("* * * * *", name="bad task")(lambda: 1 / 0)
    app.job("* * * * *", name="good job")(lambda: None)
    app.local("* * * * *", name="good task")(lambda: None)
    return app


def states(app, name):
    return [run.state for run in app.runs(name)]


def assert_went_on(app, times):
    for kind in ("job", "task"):
        assert (states(app, f"good {kind}"), states(app, f"bad {kind}")) == (
            ["succeeded"] * times,
            ["failed"] * times,
        )
    assert app.health().ok


class Hostile(BaseException):
    pass


@pytest.fixture
def logger():
    logger, factory = logging.getLogger("duly"), logging.getLogRecordFactory()
    logger.setLevel(logging.INFO)
    yield logger
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()
    logger.filters.clear()
    logging.setLogRecordFactory(factory)


@pytest.mark.parametrize("error", [ConnectionError, SystemExit, Hostile, asyncio.CancelledError])
@pytest.mark.parametrize("part", ["handler", "filter", "factory"])
def test_logging_that_raises_stops_nothing(cluster, logger, capsys, part, error):
    def fail(*_, **__):
        raise error

    handler = logging.Handler()
    handler.emit = fail
    install = {"handler": lambda: logger.addHandler(handler), "filter": lambda: logger.addFilter(fail)}
    install.get(part, lambda: logging.setLogRecordFactory(fail))()
    app = cluster.start(busy_app())
    cluster.advance(3 * MINUTE)
    assert_went_on(app, 3)
    assert "duly could not log" in capsys.readouterr().err


def test_a_record_factory_may_set_the_attributes_that_duly_sets(cluster, logger, caplog):
    def with_job(*arguments, plain=logging.getLogRecordFactory(), **keywords):  # noqa: B008
        record = plain(*arguments, **keywords)
        record.job = "theirs"
        return record

    logging.setLogRecordFactory(with_job)
    cluster.start(busy_app())
    cluster.advance(MINUTE)
    assert {record.job for record in caplog.records} == {"bad job", "bad task", "good job", "good task"}


def test_a_log_handler_that_hangs_stops_nothing_and_is_reported(sqlite_url, logger, monkeypatch):
    monkeypatch.setattr(scheduler, "STALLED_SECONDS", 1)
    release, handler = threading.Event(), logging.Handler()
    handler.emit = lambda record: release.wait()
    logger.addHandler(handler)
    app = App("test", database=sqlite_url)
    job = app.job(name="job")(lambda: None)
    with app:
        try:
            assert {ended(app, job.enqueue()).state for _ in range(3)} == {"succeeded"}
            wait_until(lambda: any("log handler" in problem for problem in app.health().problems))
        finally:
            release.set()
        wait_until(lambda: app.health().ok)


def refuse(*_):
    raise RuntimeError("do not touch")


class NoText(Exception):
    __str__ = __repr__ = refuse


class Falsy(Exception):
    def __len__(self):
        return 0


class NoTruth(Exception):
    __bool__ = __eq__ = __hash__ = refuse


class Frozen(Exception):
    __setattr__ = with_traceback = refuse


class Proxy(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Secretive(Exception):
    __getattribute__ = refuse


class ExitsWhenShown(Exception):
    def __str__(self):
        raise SystemExit(0)


def its_own_cause():
    error = ValueError("loop")
    error.__cause__ = error.__context__ = error
    return error


def with_odd_notes():
    error = ValueError("noted")
    error.__notes__ = [NoText(), 3]
    return error


AWKWARD = {
    **{kind.__name__: kind for kind in (NoText, Falsy, NoTruth, Frozen, Proxy, Secretive, ExitsWhenShown)},
    "Hostile": Hostile,
    "GeneratorExit": GeneratorExit,
    "StopIteration": StopIteration,
    "StopAsyncIteration": StopAsyncIteration,
    "CancelledError": asyncio.CancelledError,
    "loop": its_own_cause,
    "noted": with_odd_notes,
    "SyntaxError": lambda: SyntaxError("bad", ("file", "not a line", None, 7)),
    "UnicodeDecodeError": lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
    "several": lambda: BaseExceptionGroup("several", [Hostile(), NoText()]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_exception_fails_its_attempt_and_nothing_else(name, caplog, capsys):
    app = App("test")

    def blocking():
        raise AWKWARD[name]()

    async def on_the_loop():
        blocking()

    for handler in (blocking, on_the_loop):
        app.job("@hourly", name=f"job {handler.__name__}", retry=Retry(attempts=2))(handler)
        app.local("@hourly", name=f"task {handler.__name__}", retry=Retry(attempts=2))(handler)
    app.on_run(lambda run: blocking())
    app.on_run(lambda run: on_the_loop())
    with Simulation(app, START) as sim:
        sim.advance(61 * MINUTE)
        assert [(run.state, len(run.errors)) for run in sim.runs()] == [("failed", 2)] * 4
        assert all(name in run.error and "blocking" in run.attempts[0].traceback for run in sim.runs())
        assert app.health().ok
    assert (caplog.text.count("failed on attempt"), caplog.text.count("hook <")) == (8, 16)
    assert "could not log" not in capsys.readouterr().err


def test_the_log_gets_a_copy_of_the_exception_with_its_lines_and_cause(caplog):
    app = App("test")

    @app.local("@hourly")
    def task():
        try:
            {}["key"]
        except KeyError as error:
            raise GiveUp("no key") from error

    with Simulation(app, START) as sim:
        sim.advance(60 * MINUTE)
    [(kind, copy, trace)] = [record.exc_info for record in caplog.records]
    assert (kind, str(copy), trace.tb_frame.f_code.co_name) == (GiveUp, "no key", "task")
    assert isinstance(copy.__cause__, KeyError)
    assert 'raise GiveUp("no key") from error' in logging.Formatter().formatException((kind, copy, trace))


class Resource:
    pass


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("kind", ["job", "local"])
def test_nothing_of_a_failed_attempt_is_kept(kind, blocking, caplog):
    app, alive = App("test"), weakref.WeakSet()

    def fail():
        in_a_local, in_a_closure, in_the_exception = resources = Resource(), Resource(), Resource()
        alive.update(resources)
        try:
            return [in_the_exception.missing for _ in [in_a_local] if in_a_closure]
        except AttributeError as error:
            kept_in_a_cycle = error
            raise ValueError(in_the_exception) from kept_in_a_cycle

    async def fail_on_the_loop():
        fail()

    getattr(app, kind)("@hourly", name="fail", retry=None)(fail if blocking else fail_on_the_loop)
    gc.disable()
    try:
        with Simulation(app, START) as sim:
            sim.advance(60 * MINUTE)
            assert ([run.state for run in sim.runs()], len(caplog.records), list(alive)) == (
                ["failed"],
                1,
                [],
            )
    finally:
        gc.enable()


@pytest.mark.parametrize("mistake", ["raises while reading", "misspells a method", "never closes"])
def test_a_handler_cannot_leave_the_sqlite_file_locked(sqlite_url, mistake):
    path, app = sqlite_url.removeprefix("sqlite:///"), App("test", database=sqlite_url)
    sql(sqlite_url, "CREATE TABLE orders AS SELECT 1 AS n UNION SELECT 2 UNION SELECT 3")

    @app.job(retry=None)
    def export():
        if mistake == "never closes":
            sqlite3.connect(path).execute("INSERT INTO orders VALUES (4)")
            raise ValueError("bad order")
        with closing(sqlite3.connect(path)) as db:
            rows = db.execute("SELECT n FROM orders")
            for _ in rows:
                raise ValueError("bad order") if mistake == "raises while reading" else rows.fetch_all()

    with app:
        assert ended(app, export.enqueue()).state == "failed"
        sql(sqlite_url, "INSERT INTO orders VALUES (5)")


@pytest.mark.parametrize(
    ("output", "kept"), [(b"ok \xff", "ok \ufffd"), (7, "7"), ("a\0\ud800", "a\0\ud800")]
)
def test_any_output_can_be_kept(cluster, output, kept):
    app = App("test")
    job = app.job(name="job")(lambda tick: tick.keep_output(output))
    cluster.start(app)
    job.enqueue()
    cluster.advance(0)
    assert [(run.state, run.attempts[0].output) for run in app.runs()] == [("succeeded", kept)]


def test_a_handler_that_cancels_every_task_stops_nothing(cluster):
    app = busy_app()

    @app.local("* * * * *")
    async def tidy_up():
        for delay in (0, 0, 0, 30):
            await asyncio.sleep(delay)
            for task in asyncio.all_tasks():
                if task.get_name().startswith("duly"):
                    task.cancel()

    cluster.start(app)
    cluster.advance(3 * MINUTE + 1)
    assert_went_on(app, 3)


def test_a_handler_whose_task_is_cancelled_before_it_begins_is_reported(cluster):
    app = App("test")

    @app.job
    async def first():
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    second = app.job(name="second")(asyncio.Event().wait)
    cluster.attach(app)
    first.enqueue(), second.enqueue()
    with suppress(asyncio.CancelledError):  # The test's own task is among them.
        cluster.start(app)
    cluster.advance(1)
    assert [(run.state, run.errors) for run in app.runs("second")] == [
        ("queued", ["asyncio.exceptions.CancelledError"])
    ]


@pytest.mark.parametrize(
    "how", ["[task.cancel() for task in asyncio.all_tasks()]", "asyncio.get_running_loop().stop()"]
)
def test_a_handler_cannot_stop_an_app_that_has_its_own_loop(programs, sqlite_url, how):
    script = f"""
        import asyncio, time, duly
        app = duly.App("test", database="{sqlite_url}")

        @app.job(retry=None)
        async def rude():
            {how}

        with app:
            for _ in range(3):
                run_id = rude.enqueue()
                while app.get_run(run_id).state in ("queued", "running"):
                    time.sleep(0.01)
            print(app.health())
    """
    assert "Health(running=True, problems=())" in programs.run(script)


def test_a_bug_in_a_service_is_reported_as_one_and_holds_up_no_other_result(cluster, caplog, monkeypatch):
    decide, broken = recording.decide, {"bad job"}

    def buggy(result, *rest):
        if result.run.job in broken:
            raise TypeError("a slip")
        return decide(result, *rest)

    monkeypatch.setattr(recording, "decide", buggy)
    app = cluster.start(busy_app())
    cluster.advance(2 * MINUTE + 5)
    assert states(app, "good job") == ["succeeded"] * 2
    assert app.health().problems == ("duly's recorder has failed: TypeError('a slip')",)
    assert caplog.text.count("recorder has failed") == 1
    assert "waiting for the database" not in caplog.text
    broken.clear()
    cluster.advance(5)
    assert (states(app, "bad job"), app.health().ok) == (["failed"] * 2, True)


def test_a_changed_table_is_an_error_and_not_an_outage(cluster, caplog):
    app = cluster.start(busy_app())
    sql(cluster.url, "ALTER TABLE duly_runs RENAME COLUMN ticks TO tocks")
    cluster.advance(MINUTE + 5)
    assert "have vanished or changed" in app.health().problems[0]
    assert "waiting for the database" not in caplog.text
    with pytest.raises(DatabaseError, match="ticks"):
        app.trigger("good job")


@pytest.mark.parametrize("error", [OSError, SystemExit, Hostile])
def test_a_calendar_that_raises_blocks_only_its_schedule(cluster, error):
    def is_open(day):
        raise error("no calendar")

    app = busy_app()
    app.job(Schedule("* * * * *", open_on=is_open), name="job")(forever)
    app.local(Schedule("* * * * *", open_on=is_open), name="task")(forever)
    cluster.start(app)
    cluster.advance(2 * MINUTE)
    assert_went_on(app, 2)
    assert [info.name for info in app.schedules(blocked=True)] == ["job", "task"]
    assert "its calendar failed" in app.get_schedule("job").blocked


def test_a_calendar_that_hangs_blocks_only_its_schedule_until_it_answers(cluster, monkeypatch):
    monkeypatch.setattr(calendars, "_PATIENCE_IN_A_SIMULATION", 0.2)
    app, release = busy_app(), threading.Event()
    app.job(Schedule("* * * * *", open_on=lambda day: release.wait()), name="job")(lambda: None)
    app.local(Schedule("* * * * *", open_on=lambda day: release.wait()), name="task")(lambda: None)
    try:
        cluster.start(app)
        cluster.advance(2 * MINUTE)
        assert_went_on(app, 2)
        assert {info.blocked for info in app.schedules(blocked=True)} == {
            "it is broken: its calendar is taking long to answer"
        }
    finally:
        release.set()
    wait_until(lambda: cluster.advance(1) or (app.runs("job", "succeeded") and app.runs("task", "succeeded")))
    assert app.schedules(blocked=True) == []


async def in_an_anyio_scope(app, began):
    with anyio.CancelScope() as scope:
        async with app:
            await began.wait()
            scope.cancel()
            await forever()


async def cancelled_again_and_again(app, began):
    async def serve():
        async with app:
            await forever()

    task = asyncio.create_task(serve())
    await began.wait()
    while task.cancel():
        await asyncio.sleep(0)


async def never_stopped(app, began):
    await app.__aenter__()
    await began.wait()


@pytest.mark.parametrize("leave", [in_an_anyio_scope, cancelled_again_and_again, never_stopped])
def test_however_its_loop_ends_an_app_gives_up_its_runs_and_its_lease(url, leave):
    app, began, before = App("test", database=url, lease=0.9), asyncio.Event(), set(threading.enumerate())

    @app.job
    async def job():
        began.set()
        await forever()

    run_id = job.enqueue()
    asyncio.run(leave(app, began))
    wait_until(lambda: app.processes() == [])
    assert app.get_run(run_id).state == "queued"
    if leave is not never_stopped:
        assert app.get_run(run_id).attempt == 0
        wait_until(lambda: set(threading.enumerate()) <= before, 5)


@pytest.mark.parametrize("process", [False, True])
def test_a_handler_can_terminate_the_processes_that_it_forks(programs, process):
    script = f"""
        import multiprocessing, os, signal, time, duly
        app = duly.App("test")

        @app.local("@yearly", at_start=True, process={process})
        def forks(tick):
            for _ in range(10):  # Some are signalled before they have run a line.
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
                child.start()
                child.terminate()
                child.join()
                assert child.exitcode == -signal.SIGTERM

        @app.on_run
        def stop(run):
            print(run.state)
            os.kill(os.getpid(), signal.SIGTERM)

        if __name__ == "__main__":
            app.run()
    """
    assert programs.run(script) == "succeeded\n"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_fork_that_returns_from_the_handler_does_not_become_a_scheduler(programs, kind):
    script = f"""
        import os, sys, threading, warnings, duly
        warnings.simplefilter("ignore")
        app, done = duly.App("test"), threading.Event()

        @app.local("@yearly", at_start=True)
        {kind} forks():
            if os.fork() == 0:
                sys.exit(0)
            print("status", os.wait()[1])

        app.on_run(lambda run: print(run.state) or done.set())
        with app:
            done.wait()
    """
    assert programs.run(script) == "status 0\nsucceeded\n"
