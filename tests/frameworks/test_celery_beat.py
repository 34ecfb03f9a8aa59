"""`duly run` as beat for the Celery example, with a real Redis and a real worker."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import redis

from duly import App
from tests.support.servers import find_program, free_port, wait_until

SECOND = timedelta(seconds=1)


class Broker:
    def __init__(self, start):
        self._start, self._port = start, free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", self._port, "--appendonly", "yes"]
        self.server = self._start(find_program("redis-server"), *options)
        wait_until(self._answers)

    def _answers(self):
        with suppress(redis.RedisError):
            return self.client.ping()

    def waiting(self):
        return [json.loads(message)["headers"] for message in self.client.lrange("celery", 0, -1)]


@pytest.fixture
def broker(start):
    broker = Broker(start)
    broker.start()
    yield broker
    broker.client.close()


@pytest.fixture
def variables(broker, examples):
    return {"BROKER_URL": broker.url, "PYTHONPATH": str(examples / "celery")}


@pytest.fixture
def duly(start, variables):
    program = Path(sys.executable).with_name("duly")
    return lambda *arguments, **more: start(program, *arguments, **variables, **more)


@pytest.fixture
def worker(python, variables):
    options = ["--pool=solo", "--without-mingle", "--without-gossip", "--loglevel=INFO"]
    return python("-m", "celery", "-A", "proj", "worker", *options, **variables)


def operator(url):
    app = App("proj", database=url)
    app.job("@every 1s", name="heartbeat")(lambda: None)
    return app


def ticks(app):
    return sorted(run.at for run in app.runs("heartbeat", limit=1000))


def test_two_copies_send_each_tick_once_and_killing_one_misses_none(duly, worker, url):
    def heard():
        return sorted(map(datetime.fromisoformat, worker.find(r"heartbeat for (\S+)")))

    first, second = (duly("run", "proj:celery_app", "--database", url) for _ in range(2))
    app = operator(url)
    wait_until(lambda: len(app.processes()) == 2 and len(heard()) >= 3, 60)
    # Between ticks, since a run that dies with its process is only sent again when the lease lapses.
    wait_until(lambda: app.runs(limit=1)[0].state == "succeeded" and 0.3e6 < app.now().microsecond < 0.7e6)
    first.kill()
    killed = datetime.now(UTC)
    wait_until(lambda: heard()[-1] > killed + 2 * SECOND)
    app.pause("heartbeat")
    wait_until(lambda: set(heard()) == set(ticks(app)), 60)
    assert second.stop() == 0

    assert heard() == ticks(app)
    assert sum(run.count for run in app.runs(limit=1000)) == (heard()[-1] - app.runs()[-1].since) / SECOND


@pytest.mark.parametrize("results", [False, True], ids=["no results", "results in redis"])
def test_ticks_during_a_broker_outage_are_sent_after_it(duly, broker, sqlite_url, results):
    backend = {"CELERY_RESULT_BACKEND": broker.url} if results else {}
    beat = duly("run", "proj:celery_app", "--database", sqlite_url, **backend)
    app = operator(sqlite_url)
    wait_until(broker.waiting, 60)
    broker.server.stop()
    wait_until(lambda: len(app.runs(state="queued")) >= 3 and beat.find("cannot send proj.heartbeat"))
    broker.start()
    app.pause("heartbeat")
    wait_until(lambda: {run.state for run in app.runs()} == {"succeeded"}, 60)
    assert beat.stop() == 0

    sent = {(datetime.fromisoformat(headers["duly_tick"]), headers["id"]) for headers in broker.waiting()}
    assert sorted(at for at, _ in sent) == ticks(app)
    assert max(run.attempt for run in app.runs()) > 1


def test_a_consumer_drops_a_second_send_of_a_tick_by_its_id(duly, worker, sqlite_url):
    duly("run", "proj:celery_app", "--database", sqlite_url)
    for _ in range(2):
        period = ["2026-06-01T00:00Z", "2026-06-02T00:00Z"]
        backfill = duly(
            "backfill", "proj:celery_app", "first-monday", *period, "--yes", "--database", sqlite_url
        )
        assert backfill.wait() == 0
    wait_until(lambda: len(worker.find(r"proj.report\[.*\] succeeded")) == 2, 60)
    assert len(set(worker.find(r"proj.report\[(.*)\] succeeded"))) == 1
    assert worker.find(r"report on (\w+)") == ["sales"]
