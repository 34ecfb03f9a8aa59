"""Results, progress and captured output."""

import asyncio
import logging
import os
import re
import time
from datetime import date
from threading import Event

import pytest

from duly import App, ConfigError, GiveUp, NotFound, Retry, RunFailed
from duly.records import Progress
from duly.runtime.calling.notes import Transcript, added_to
from duly.testing import Simulation
from tests.support.databases import sql
from tests.support.links import Link
from tests.support.servers import ended, wait_until
from tests.support.timing import MINUTE, START, forever

log = logging.getLogger("shop")
log.setLevel(logging.INFO)


def in_a_child(tick, stay=False) -> date:
    log.info("from the child")
    tick.progress(1, 2)
    while stay:
        time.sleep(0.05)
    return date(2027, 1, 31)


def test_a_result_comes_back_from_every_kind_of_handler(url):
    app = App("test", database=url)

    async def on_the_loop():
        return {"total": [1, 2]}

    jobs = {
        app.job(keep_result=True)(on_the_loop): {"total": [1, 2]},
        app.job(name="thread", keep_result=True)(lambda: 0): 0,
        app.job(name="decorated", keep_result=True)(lambda: on_the_loop()): {"total": [1, 2]},
        app.job(name="not kept")(lambda: object()): None,
        app.job(process=True, keep_result=True)(in_a_child): date(2027, 1, 31),
    }
    with app:
        for job, expected in jobs.items():
            run_id = job.enqueue()
            assert app.result(run_id, timeout=30) == asyncio.run(app.aresult(run_id)) == expected
    run = asyncio.run(app.aget_run(run_id))
    assert (run.result, run.progress) == ("2027-01-31", Progress(1, 2))
    assert "from the child" in run.output


def test_waiting_for_a_result_that_does_not_come(url):
    app = App("test", database=url)

    @app.job
    def failing():
        raise GiveUp("no such customer")

    with app:
        with pytest.raises(RunFailed, match="no such customer") as failure:
            app.result(run_id := failing.enqueue())
        assert failure.value.run.id == run_id
        with pytest.raises(TimeoutError, match="not due until"):
            app.result(run_id := failing.using(delay=MINUTE).enqueue(), timeout=0.05)
        app.cancel(run_id)
        with pytest.raises(RunFailed, match="cancelled"):
            app.result(run_id)
        with pytest.raises(NotFound):
            app.result(999)


@pytest.mark.parametrize(
    ("value", "words"), [("x" * 2**21, "over the limit of 1 MiB"), ((1, 2), "tuple")], ids=["large", "tuple"]
)
def test_a_result_that_cannot_be_kept_fails_the_run_and_does_not_repeat_the_work(value, words):
    app = App("test")
    job = app.job(name="job", keep_result=True)(lambda: value)
    with Simulation(app) as sim:
        job.enqueue()
        sim.advance(MINUTE)
        [run] = sim.runs()
    assert (run.state, run.attempt) == ("failed", 1)
    assert "result" in run.error and words in run.error


def test_a_result_can_be_awaited_in_a_simulation():
    app = App("test")
    job = app.job(name="job", keep_result=True)(lambda: 42)
    with Simulation(app, start=START) as sim:
        run_id = job.using(delay=5).enqueue()
        with pytest.raises(ConfigError, match="advance"):
            app.result(run_id)
        assert sim.run(app.aresult(run_id)) == app.result(run_id) == 42


def test_progress_and_output_show_while_it_runs_and_stay_with_each_attempt(cluster):
    app = App("test")

    @app.job(retry=Retry(delay=1))
    async def work(tick, who):
        for step in range(2):
            await asyncio.to_thread(log.info, "%s: attempt %d, step %d", who, tick.attempt, step)
            tick.progress(step, 2, note=who)
            await asyncio.sleep(10)
        assert tick.attempt > 1

    cluster.start(app)
    run_id, _ = work.enqueue_many([{"who": "mine"}, {"who": "another's"}])
    cluster.advance(12)
    log.info("not a handler's")
    run = app.get_run(run_id)
    assert (run.state, run.progress) == ("running", Progress(1, 2, "mine"))
    assert [line.partition("shop: ")[2] for line in run.output.splitlines()] == [
        "mine: attempt 1, step 0",
        "mine: attempt 1, step 1",
    ]
    cluster.advance(MINUTE)
    run = app.get_run(run_id)
    assert [attempt.output.count(f"attempt {attempt.number}") for attempt in run.attempts] == [2, 2]
    assert (run.output, run.progress) == (run.attempts[1].output, Progress(1, 2, "mine"))


def test_long_output_keeps_its_start_and_end_and_is_written_a_few_times_a_second(postgres_url):
    app, go_on = App("test", database=postgres_url), Event()

    @app.job
    def chatty(tick):
        for line in range(20_000):
            logging.getLogger("quiet").warning("line %d \0\ud800", line)
            tick.progress(line)
        go_on.wait()

    logging.getLogger("quiet").propagate = False
    logging.getLogger("quiet").addHandler(logging.NullHandler())
    with app:
        began, run_id = time.monotonic(), chatty.enqueue()
        wait_until(lambda: app.get_run(run_id).progress == Progress(19_999))
        [(versions,)] = sql(postgres_url, "SELECT (CAST(CAST(ctid AS text) AS point))[1] FROM duly_live")
        assert versions <= 2 + 2 * (time.monotonic() - began)
        go_on.set()
        output = ended(app, run_id).output
    assert len(output) < 17_000
    assert "line 0 " in output[:100] and "characters cut" in output and "line 19999 " in output[-100:]


def test_a_child_process_shows_its_output_while_it_runs_and_keeps_it_when_it_is_killed(sqlite_url):
    app = App("test", database=sqlite_url)
    job = app.job(process=True)(in_a_child)
    with app:
        run_id = job.enqueue(stay=True)
        run = wait_until(lambda: (run := app.get_run(run_id)).output and run.progress and run)
        assert (run.state, "from the child" in run.output) == ("running", True)
        app.cancel(run_id)
        assert "from the child" in ended(app, run_id).output


def test_the_output_of_a_lost_process_is_kept(cluster):
    cluster.lease = 30
    apps = App("test", grace=0), App("test", concurrency=0)

    async def work():
        log.info("about to run out of memory")
        await forever()

    jobs = [app.job(work) for app in apps]
    for app in apps:
        cluster.start(app)
    run_id = jobs[0].enqueue()
    cluster.advance(5)
    Link(apps[0]).down = True
    cluster.advance(2 * MINUTE)
    assert "out of memory" in apps[1].get_run(run_id).attempts[0].output


@pytest.mark.parametrize("capture", [True, False])
def test_capturing_changes_nothing_about_the_programs_own_logging(programs, capture):
    code = f"""
        import logging
        from duly import App

        class Awkward:
            def __str__(self):
                raise SystemExit

        def hide_secrets(record):
            record.msg = str(record.msg).replace("hunter2", "***")
            return True

        app = App("test", database="sqlite:///test.db", capture_logs={capture})

        @app.job
        def work():
            logging.getLogger("shop").warning("to the last resort")
            logging.basicConfig(format="configured: %(message)s")
            logging.root.handlers[0].addFilter(hide_secrets)
            logging.warning("the password is hunter2")
            logging.info("below the level")
            quiet = logging.getLogger("quiet")
            quiet.propagate = False
            quiet.addHandler(logging.NullHandler())
            quiet.error("%s", Awkward())

        with app:
            app.result(run_id := work.enqueue())
        print("kept:", repr(app.get_run(run_id).output))
    """
    shown, _, kept = programs.run(code).partition("kept: ")
    assert shown == "to the last resort\nconfigured: the password is ***\n"
    assert ("the password is ***" in kept and "last resort" in kept) if capture else kept == "None\n"
    assert "hunter2" not in kept and "below" not in kept


@pytest.mark.parametrize("arguments", [("half",), (1, "all"), (float("nan"),), (1, 2, os)])
def test_bad_progress_is_refused(arguments):
    app = App("test")
    job = app.job(name="job", retry=None)(lambda tick: tick.progress(*arguments))
    with Simulation(app) as sim:
        job.enqueue()
        sim.advance(1)
        assert "ConfigError" in sim.runs()[0].error


@pytest.mark.parametrize("step", [1, 700, 1500])
def test_a_follower_is_shown_each_line_once_unless_it_was_cut(step):
    transcript, seen, shown = Transcript(), "", ""
    for number in range(6000):
        transcript.add(f"line {number}\n")
        if number % step == 0 or number == 5999:
            shown, seen = shown + added_to(seen, transcript.text()), transcript.text()
    numbers = [int(number) for number in re.findall(r"(?m)^line (\d+)\n(?!\[)", shown)]
    assert numbers == sorted(set(numbers)) and numbers[-1] == 5999
    assert len(numbers) == 6000 or (step == 1500 and "characters cut" in shown)
