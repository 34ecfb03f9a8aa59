import asyncio
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

from duly import App, NotFound, Retry, run_scheduled_loop
from duly.testing import Simulation
from tests.support.servers import is_alive, wait_until
from tests.support.timing import DAY, HOUR, START, offset


def loop_until(stop_at, job, schedule="* * * * *", **options):
    """Gives the second at which `run_scheduled_loop` returned."""

    async def main():
        shutdown = asyncio.Event()
        asyncio.get_running_loop().call_later(stop_at, shutdown.set)
        await run_scheduled_loop("loop", schedule, shutdown, job, **options)

    with Simulation(App("clock"), START) as sim:
        sim.run(main())
        return offset(sim.now)


def test_the_loop_wakes_for_shutdown_and_goes_on_after_errors(caplog):
    assert loop_until(150, lambda: 1 / 0) == 150
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 2


def test_the_loop_lets_a_running_job_finish_however_long_it_takes():
    async def job():
        await asyncio.sleep(DAY)

    assert loop_until(61, job) == 60 + DAY


@pytest.mark.parametrize("options", [{"retry": Retry(delay=1000)}, {"jitter": HOUR}])
def test_the_loop_abandons_waits(options):
    assert loop_until(HOUR + 0.5, lambda: 1 / 0, "@hourly", **options) == HOUR + 0.5


def test_a_disabled_loop_returns_at_once():
    assert loop_until(HOUR, lambda: None, "disabled") == 0


def test_a_job_may_end_its_own_loop_in_real_time():
    async def main():
        shutdown, ticks = asyncio.Event(), []

        async def job(tick):
            ticks.append(tick)
            shutdown.set()

        await run_scheduled_loop("once", "* * * * * *", shutdown, job)
        return ticks

    assert len(asyncio.run(main())) == 1


@pytest.mark.parametrize(("takes", "ending", "stopped_at"), [(5, "finished", 5), (100, "cancelled", 8)])
def test_stopping_gives_running_work_its_grace(takes, ending, stopped_at):
    app, endings = App("test"), []

    @app.local("* * * * * *", at_start=True, overlap="wait")
    async def work():
        try:
            await asyncio.sleep(takes)
            endings.append("finished")
        except asyncio.CancelledError:
            endings.append("cancelled")
            raise

    with Simulation(app, START) as sim:
        sim.outage(0)
        assert (endings, offset(sim.now)) == ([ending], stopped_at)


def test_an_app_can_be_started_again_but_not_twice():
    app, runs = App("test"), threading.Semaphore(0)
    app.local("@yearly", name="note", at_start=True)(lambda: runs.release())
    for _ in range(2):
        with app:
            assert runs.acquire(timeout=30)
            with pytest.raises(RuntimeError, match="already running"):
                app.start()
            assert app.health().running
        assert not app.health().running


def test_a_simulation_gives_the_same_runs_however_it_is_asked():
    app = App("test", grace=0)

    @app.local("* * * * *")
    async def slow():
        await asyncio.sleep(90)

    with Simulation(app, START) as sim:
        sim.advance(200)
        assert [run.state for run in sim.runs()] == ["succeeded", "running"]
        assert sim.runs("slow") == sim.runs()
    assert [run.state for run in sim.runs("slow")] == ["succeeded", "cancelled"]
    with pytest.raises(NotFound, match="did you mean `slow`"):
        sim.runs("slov")


def test_a_simulation_works_inside_an_async_test_and_refuses_unknown_names():
    async def main():
        app = App("test")
        app.local("@hourly", name="report")(lambda: None)
        with Simulation(app, START) as sim:
            sim.advance(DAY)
            with pytest.raises(NotFound, match="did you mean `report`"):
                sim.runs("reprot")
            return sim.runs("report")

    assert len(asyncio.run(main())) == 24


@pytest.fixture
def program(tmp_path):
    started = []

    def start(handler, grace):
        head = f"import asyncio, os, time, duly\napp = duly.App('test', grace={grace})\n"
        tail = "\nif __name__ == '__main__':\n    app.run()\n"
        (tmp_path / "main.py").write_text(head + textwrap.dedent(handler) + tail)
        process = subprocess.Popen([sys.executable, "-u", "main.py"], cwd=tmp_path, stdout=subprocess.PIPE)
        started.append(process)
        return process, process.stdout.readline()

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_program_even_with_a_stuck_thread(program, number):
    handler = """
        @app.local("@yearly", at_start=True)
        def stuck():
            print("started")
            time.sleep(600)
    """
    process, _ = program(handler, grace=0.1)
    process.send_signal(number)
    assert process.wait(30) == 0
    assert not list(process.stdout)


def test_a_second_ctrl_c_exits_although_the_loop_is_blocked(program):
    handler = """
        @app.local("@yearly", at_start=True)
        async def blocking():
            print("started")
            time.sleep(600)
    """
    process, _ = program(handler, grace=600)
    wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None, every=0.2)
    assert process.returncode == 130


def test_a_child_process_dies_with_its_parent(program):
    handler = """
        @app.local("@yearly", at_start=True, process=True)
        def child():
            print(os.getpid(), flush=True)
            time.sleep(600)
    """
    process, pid = program(handler, grace=600)
    process.kill()
    wait_until(lambda: not is_alive(int(pid)))
