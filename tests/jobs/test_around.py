"""`around`, `on_enqueue` and `meta`."""

import asyncio
import functools
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar

import pytest

from duly import App, ConfigError, GiveUp, Retry
from duly.testing import Simulation
from tests.support.timing import START, forever

tenant = ContextVar("tenant", default=None)


def place():
    with suppress(RuntimeError):
        return asyncio.current_task()
    return threading.current_thread()


def as_kind(kind, function):
    async def coroutine():
        await asyncio.sleep(1)
        return function()

    return {"def": function, "async def": coroutine, "wrapped async def": lambda: coroutine()}[kind]


def run_once(app, handler, **options):
    job = app.job(name="job", **{"retry": None} | options)(handler)
    with Simulation(app) as sim:
        job.using(meta={"tenant": "acme"}).enqueue()
        sim.advance(100)
        [run] = sim.runs()
    return run


kinds = pytest.mark.parametrize("kind", ["def", "async def", "wrapped async def"])


@kinds
def test_each_attempt_is_inside_every_around_which_sees_its_exception(kind):
    app, events, places = App("test"), [], []

    @contextmanager
    def watch(name, tick):
        token = tenant.set(tick.meta["tenant"])
        events.append(f"enter {name} {tick.attempt}")
        places.append(place())
        try:
            yield
        except OSError as error:
            events.append(f"{name} saw {error}")
            raise
        finally:
            tenant.reset(token)
        events.append(f"leave {name}")

    def handler():
        events.append(tenant.get())
        assert kind.startswith("wrapped") or places[-1] is place()
        if len(events) == 3:
            raise OSError("down")

    for name in "ab":
        app.around(functools.partial(watch, name))
    run = run_once(app, as_kind(kind, handler), retry=Retry())
    assert (run.state, run.errors) == ("succeeded", ["OSError: down"])
    assert events == [
        *("enter a 1", "enter b 1", "acme", "b saw down", "a saw down"),
        *("enter a 2", "enter b 2", "acme", "leave b", "leave a"),
    ]


@kinds
def test_an_around_cannot_hide_a_failure(kind):
    app = App("test")
    app.around(lambda tick: suppress(Exception))
    assert run_once(app, as_kind(kind, lambda: 1 / 0)).error == "ZeroDivisionError: division by zero"


@kinds
@pytest.mark.parametrize("fails", ["before", "after", "with nothing"])
def test_an_around_that_fails_fails_the_attempt(kind, fails):
    app, events = App("test"), []

    @app.around
    @contextmanager
    def outer(tick):
        try:
            yield
        finally:
            events.append("left")

    @contextmanager
    def inner(tick):
        if fails == "after":
            yield
        raise GiveUp("no tenant")

    app.around((lambda tick: None) if fails == "with nothing" else inner)
    run = run_once(app, as_kind(kind, lambda: events.append("called")))
    assert ("did not give a context manager" if fails == "with nothing" else "no tenant") in run.error
    assert events == ["called"] * (fails == "after") + ["left"]


def test_an_around_sees_a_timeout_and_a_task():
    app, seen = App("test"), []

    @app.around
    @contextmanager
    def watch(tick):
        try:
            yield
        except asyncio.CancelledError:
            seen.append((tick.name, tick.meta, tick.run_id))
            raise

    app.local("@yearly", at_start=True, timeout=5)(forever)
    with Simulation(app, START) as sim:
        sim.advance(10)
        app.remove_hook(watch)
        app.trigger("forever")
        sim.advance(10)
        assert [run.error for run in sim.runs()] == ["TimeoutError: timed out after 5 s"] * 2
    assert seen == [("forever", {}, None)]


def test_arounds_are_entered_in_the_child_process_however_they_were_added(programs):
    programs.write(
        "jobs.py",
        """
        import os
        from contextlib import contextmanager
        from duly import App

        app = App("test")

        @contextmanager
        def say(word, tick):
            try:
                yield print(word, tick.meta["n"], os.getpid())
            except OSError as error:
                print(word, "saw", error)

        for word in ("first", "second"):
            app.around(lambda tick, word=word: say(word, tick))

        @app.job(process=True, retry=None)
        def job():
            print("job", 1, os.getpid())
            raise OSError("down")
        """,
    )
    output = programs.run("""
        import functools, logging, os
        from duly.testing import Simulation
        from jobs import app, job, say

        @app.around
        def named(tick):
            return say("named", tick)

        app.around(lambda tick: say("unnamed", tick))

        def main():
            logging.disable()
            app.around(functools.partial(say, "pickled"))
            with Simulation(app) as sim:
                for _ in range(2):
                    job.using(meta={"n": 1}).enqueue()
                    sim.advance(100)
                    app.around(lambda tick: say("local", tick))
                print(*[run.error for run in sim.runs()], os.getpid(), sep="\\n")

        if __name__ == "__main__":
            main()
    """)
    *lines, failed, lost, parent = output.splitlines()
    words, child = ["first", "second", "named", "unnamed", "pickled"], lines[0].split()[-1]
    assert lines == [
        *(f"{word} 1 {child}" for word in [*words, "job"]),
        *(f"{word} saw down" for word in reversed(words)),
    ]
    assert (failed, child != parent) == ("OSError: down", True)
    assert "cannot find `__main__:main.<locals>.<lambda>`" in lost


def test_a_function_that_cannot_work_is_refused_when_it_is_added():
    async def managed(tick):
        yield

    def generator(tick):
        yield

    for add, function, message in [
        (App.around, asynccontextmanager(managed), "cannot be `async def`"),
        (App.around, generator, "put @contextlib.contextmanager"),
        (App.around, lambda: nullcontext(), r"called as `function\(tick\)`"),
        (App.around, nullcontext(), r"called as `function\(tick\)`"),
        (App.on_enqueue, forever, "cannot be async"),
        (App.on_enqueue, lambda a, b: {}, r"called as `function\(job_name\)`"),
    ]:
        with pytest.raises(ConfigError, match=message):
            add(App("test"), function)


def test_meta_comes_from_the_hooks_and_the_call_in_the_callers_context(cluster):
    app, seen = App("test"), []
    job = app.job(name="job")(lambda tick: seen.append(tick.meta))
    app.on_enqueue(lambda: {"tenant": tenant.get(), "by": "hook"})
    app.on_enqueue(lambda name: {"job": name})
    app.on_enqueue(lambda: None)
    cluster.attach(app)

    async def request(name):
        tenant.set(name)
        await job.using(meta={"by": "first", "n": 1}).using(meta={"by": name}).aenqueue()

    async def requests():
        await asyncio.gather(*map(request, "abc"))

    cluster.run(requests())
    job.enqueue_many([{}, {}])
    cluster.start(app)
    expected = [{"tenant": name, "by": name, "n": 1, "job": "job"} for name in "abc"]
    expected += [{"tenant": None, "by": "hook", "job": "job"}] * 2
    assert [run.meta for run in reversed(app.runs())] == expected
    assert sorted(seen, key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ([1], "must be a dict"),
        ({1: 2}, "only text for keys"),
        ({"when": START}, "`when` would come back changed"),
        ({"size": float("nan")}, "cannot be stored as JSON"),
        ({"text": "x" * 70_000}, "limit of 64 KiB"),
    ],
)
def test_bad_meta_is_refused_and_nothing_is_enqueued(sqlite_url, meta, message):
    app = App("test", database=sqlite_url)
    job = app.job(name="job")(lambda: None)
    with pytest.raises(ConfigError, match=message):
        job.using(meta=meta).enqueue()
    hook = app.on_enqueue(lambda: meta)
    with pytest.raises(ConfigError, match=message):
        job.enqueue()
    app.remove_hook(hook)
    job.enqueue()
    assert [run.meta for run in app.runs()] == [{}]


def test_a_hook_that_raises_stops_the_enqueue_and_a_schedule_takes_no_meta(sqlite_url):
    app = App("test", database=sqlite_url)
    job = app.job(name="job")(lambda: None)
    app.on_enqueue(lambda: {"tenant": {}["tenant"]})
    with pytest.raises(KeyError):
        job.enqueue()
    with pytest.raises(ConfigError, match="only `connection` applies"):
        job.using(meta={"a": 1}).schedule("one", "@daily")
    assert app.runs() == app.schedules(kind="stored") == []
