"""Runs on demand: order, slots, retries and stopping."""

import asyncio
import threading
from datetime import datetime
from uuid import uuid4

import pytest

from duly import App, ConfigError, GiveUp, Retry
from tests.support.servers import wait_until
from tests.support.timing import HOUR, MINUTE, at, forever, offset


def mailer(cluster, settings=None, takes=0, **options):
    app, sent = App("test", **settings or {}), []

    @app.job(**options)
    async def send(to):
        sent.append((to, cluster.now))
        await asyncio.sleep(takes)

    return cluster.attach(app), send, sent


def test_runs_enqueued_before_the_start_go_by_priority_then_due_time(cluster):
    app, send, sent = mailer(cluster, {"concurrency": 1})
    send.enqueue_many([{"to": "a"}, {"to": "b"}])
    send.using(priority=-1).enqueue(to="last")
    send.using(at=at(-60), queue="other").enqueue(to="overdue")
    send.using(priority=5).enqueue(to="urgent")
    send.using(delay=60, priority=9).enqueue(to="later")
    cluster.start(app)
    cluster.advance(HOUR / 30)
    assert sent == [("urgent", 0), ("overdue", 0), ("a", 0), ("b", 0), ("last", 0), ("later", 60)]
    assert {(run.since == run.at, run.count) for run in app.runs()} == {(True, 0)}


def test_a_stop_in_the_middle_of_a_large_claim_hands_the_rest_back(cluster):
    app, done, stopping = App("test", concurrency=1000), [], []

    @app.job
    async def job(number):
        done.append(number)
        if number == 0:
            stopping.append(asyncio.create_task(app.__aexit__(None, None, None)))

    cluster.attach(app)
    job.enqueue_many({"number": number} for number in range(1000))
    cluster.start(app)
    cluster.run(stopping[0])
    assert 0 < len(done) < 1000
    assert [run.attempt for run in app.runs(state="queued", limit=1000)] == [0] * (1000 - len(done))
    cluster.start(app)
    assert done == list(range(1000))


def test_ids_come_in_the_order_of_the_arguments(cluster):
    app, send, _ = mailer(cluster)
    ids = send.enqueue_many({"to": index} for index in range(3000))
    assert {run.id: run.kwargs["to"] for run in app.runs(limit=3000)} == dict(
        zip(ids, range(3000), strict=True)
    )
    assert send.enqueue_many([]) == []


@pytest.mark.parametrize("value", ["'; DROP TABLE duly_runs; --", "a\0b", "\ud800", "é😀", 2**70, 0.1, [{}]])
def test_arguments_arrive_unchanged(cluster, value):
    app, send, sent = mailer(cluster)
    cluster.run(send.aenqueue(to=value))
    cluster.start(app)
    assert sent == [(value, 0)]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "needs a value for `to`"),
        ({"to": 1, "too": 2}, "no parameter `too`"),
        ({"to": uuid4()}, "UUID is not JSON serializable"),
        ({"to": (1, 2)}, "would come back changed"),
        ({"to": {1: 2}}, "would come back changed"),
        ({"to": float("nan")}, "cannot be stored as JSON"),
        ({"to": "x" * 2**20}, "limit of 1 MiB"),
    ],
)
def test_one_bad_set_of_arguments_refuses_the_batch(sqlite_url, kwargs, message):
    app = App("test", database=sqlite_url)
    send = app.job(name="send")(lambda to: None)
    with pytest.raises(ConfigError, match=message):
        send.enqueue_many([{"to": "fine"}, kwargs])
    assert app.runs() == []


def test_a_naive_time_is_refused():
    with pytest.raises(ConfigError, match="with a zone"):
        App("test").job(print).using(at=datetime(2027, 1, 1))


def test_a_unique_value_holds_while_its_run_is_unfinished(cluster):
    app, send, sent = mailer(cluster, takes=10)
    welcome = send.using(unique="welcome-42")
    first = welcome.enqueue(to="a")
    assert welcome.enqueue(to="b") == first
    cluster.start(app)
    assert welcome.enqueue(to="c") == first
    cluster.advance(10)
    assert welcome.enqueue(to="d") != first
    cluster.advance(0)
    assert sent == [("a", 0), ("d", 10)]


def test_a_limit_leaves_the_other_slots_to_other_jobs(cluster):
    app, send, sent = mailer(cluster, {"concurrency": 3}, takes=10, limit=2)
    others = []
    other = app.job(name="other")(lambda: others.append(cluster.now))
    send.enqueue_many({"to": index} for index in range(5))
    other.enqueue_many([{}] * 3)
    cluster.start(app)
    cluster.advance(30)
    assert [when for _, when in sent] == [0, 0, 10, 10, 20]
    assert others == [0, 0, 0]


@pytest.mark.parametrize("settings", [{"queues": ["other"]}, {"concurrency": 0}])
def test_a_queue_that_nobody_serves_is_shown_until_somebody_does(cluster, settings, caplog):
    app, send, sent = mailer(cluster, settings, queue="mail")
    cluster.start(app)
    send.enqueue(to="a")
    cluster.advance(MINUTE)
    assert sent == []
    assert "serves its queue, `mail`" in app.get_schedule("send").blocked
    assert "send is blocked" in caplog.text
    server, _, sent = mailer(cluster, {"queues": ["mail"]}, queue="mail")
    cluster.start(server)
    assert (sent, app.get_schedule("send").blocked) == ([("a", 60)], None)


def test_a_run_is_retried_until_its_attempts_are_used_up(cluster):
    app, keys = App("test"), set()

    @app.job(retry=Retry(attempts=4))
    def flaky(tick):
        keys.add(tick.key)
        raise OSError(f"attempt {tick.attempt}")

    cluster.start(app)
    run_id = flaky.enqueue()
    cluster.advance(5 * MINUTE)
    run = app.get_run(run_id)
    assert (run.state, run.attempt, len(keys)) == ("failed", 4, 1)
    assert run.errors == [f"OSError: attempt {number}" for number in (1, 2, 3, 4)]
    assert [offset(attempt.started_at) for attempt in run.attempts] == [0, 5, 25, 105]
    assert "in flaky" in run.attempts[0].traceback


def test_giving_up_and_timing_out(cluster):
    app = App("test")

    @app.job(timeout=10)
    async def slow(tick):
        if tick.attempt == 2:
            raise GiveUp("no use")
        await forever()

    cluster.start(app)
    slow.enqueue()
    cluster.advance(MINUTE)
    [run] = app.runs(state="failed")
    assert run.errors == ["TimeoutError: timed out after 10 s", "duly.errors.GiveUp: no use"]


def test_a_clean_stop_costs_no_attempt(cluster):
    app, send, sent = mailer(cluster, takes=100, retry=None)
    cluster.start(app)
    run_id = send.enqueue(to="a")
    cluster.advance(1)
    cluster.stop(app)
    assert (app.get_run(run_id).state, app.processes()) == ("queued", [])
    cluster.start(app)
    cluster.advance(100)
    run = app.get_run(run_id)
    assert (len(sent), run.state, run.attempt, run.errors) == (2, "succeeded", 1, [])


def test_an_interrupted_run_can_be_left_failed(cluster):
    app, send, _ = mailer(cluster, takes=100, retry=None, if_interrupted="fail")
    send.enqueue(to="a")
    cluster.stop(cluster.start(app))
    assert [(run.state, run.error) for run in app.runs()] == [
        ("failed", "interrupted because the app stopped")
    ]


def test_a_stuck_thread_keeps_its_run_until_it_has_really_stopped(cluster):
    app, release = App("test", grace=0), threading.Event()

    @app.job
    def stubborn(tick):
        release.wait()
        if tick.cancelled:
            return

    cluster.attach(app)
    run_id = stubborn.enqueue()
    cluster.stop(cluster.start(app))
    assert app.get_run(run_id).state == "running"
    release.set()
    # The stopped app no longer waits for the thread, so it ends in real time.
    wait_until(lambda: cluster.advance(1) or app.get_run(run_id).state != "running")
    assert (app.get_run(run_id).state, app.get_run(run_id).attempt) == ("queued", 0)
