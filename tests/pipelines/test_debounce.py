"""`debounce` and `unique_for`."""

import asyncio
from contextlib import closing

import pytest

from duly import App, ConfigError, Limit, Retry
from tests.support.databases import connect
from tests.support.timing import DAY, HOUR, MINUTE, Cluster


def indexer(cluster, *, seconds=0, failing=(), app=None, **options):
    app, served = app or App("test"), []

    @app.job(**options)
    async def reindex(version=0, doc=1):
        served.append((cluster.now, version))
        await asyncio.sleep(seconds)
        assert version not in failing

    cluster.start(app)
    return app, reindex, served


def test_calls_that_wait_become_one_run_with_the_newest_arguments(cluster):
    app, job, served = indexer(cluster)
    ids = []
    for version in range(3):
        ids.append(job.using(debounce="doc", delay=10).enqueue(version=version))
        cluster.advance(4)
    job.using(debounce="other", delay=10).enqueue(version="other")
    assert app.get_run(ids[2]).waiting_for == "it is not due until 2027-01-01 00:00:18 UTC"
    cluster.advance(MINUTE)
    assert served == [(18, 2), (22, "other")]
    assert {(run.id, run.state) for run in map(app.get_run, ids)} == {(ids[0], "succeeded")}
    assert len(app.runs()) == 2


def test_steady_calls_are_served_within_ten_delays(cluster):
    _, job, served = indexer(cluster)
    for version in range(50):
        job.using(debounce="doc", delay=10).enqueue(version=version)
        cluster.advance(3)
    cluster.advance(MINUTE)
    assert served == [(100, 33), (157, 49)]


def test_one_more_run_follows_one_that_is_running(cluster):
    app, job, served = indexer(cluster, seconds=60)
    for version in range(4):
        last = job.using(debounce="doc", delay=1).enqueue(version=version)
        cluster.advance(5)
    assert "earlier run with the same `debounce` key" in app.get_run(last).waiting_for
    cluster.advance(HOUR)
    assert served == [(1, 0), (61, 3)]


@pytest.mark.parametrize("limit", [None, Limit("doc", slots=1, by="doc")])
def test_a_run_that_waits_for_a_retry_takes_the_newer_arguments_and_fresh_attempts(cluster, limit):
    app, job, served = indexer(
        cluster, failing=[0, 1], retry=Retry(attempts=2, delay=30, factor=1), limit=limit
    )
    first = job.using(debounce="doc", delay=1).enqueue(version=0)
    cluster.advance(10)
    job.using(debounce="doc", delay=1).enqueue(version=1)
    cluster.advance(HOUR)
    assert served == [(1, 0), (11, 1), (41, 1)]
    job.using(debounce="doc", delay=1).enqueue(version=2)
    cluster.advance(5)
    with pytest.raises(ConfigError, match="a newer call"):
        app.retry(first)


def test_calls_made_while_nothing_runs_are_merged_too(cluster):
    app, job, served = indexer(cluster)
    cluster.stop(app)
    ids = job.using(debounce="doc", delay=1).enqueue_many({"version": n} for n in range(4500))
    cluster.advance(HOUR)
    cluster.start(app)
    assert [version for _, version in served] == [4499]
    assert app.get_run(ids[3000]).id == ids[0]


def test_any_calls_id_cancels_retries_or_is_awaited(cluster):
    app, job, served = indexer(cluster)
    ids = [job.using(debounce="doc", delay=10).enqueue(version=version) for version in range(2)]
    job.using(after=ids[1:]).enqueue(version="before the merge")
    cluster.advance(1)
    job.using(after=ids[1:]).enqueue(version="after the merge")
    app.retry(ids[1])
    cluster.advance(0)
    assert served == [(1, 1), (1, "before the merge"), (1, "after the merge")]
    ids = [job.using(debounce="doc", delay=10).enqueue(version=version) for version in range(2)]
    cluster.advance(1)
    app.cancel(ids[1])
    cluster.advance(MINUTE)
    assert (len(served), app.get_run(ids[0]).state) == (3, "cancelled")


def test_a_call_in_an_open_transaction_locks_nothing_and_is_served_after_its_commit(postgres_url):
    with Cluster(postgres_url) as cluster, closing(connect(postgres_url)) as db:
        _, job, served = indexer(cluster)
        debounced = job.using(debounce="doc", delay=1)
        debounced.using(connection=db).enqueue(version="rolled back")
        db.rollback()
        debounced.enqueue(version=0)
        debounced.using(connection=db).enqueue(version=1)
        cluster.advance(5)
        db.commit()
        cluster.advance(MINUTE)
        assert [version for _, version in served] == [0, 1]


def test_a_unique_value_stays_taken_after_a_success_and_through_pruning(cluster):
    app, job, _ = indexer(cluster, failing=["bad"], retry=None, app=App("test", keep=MINUTE))
    once = job.using(unique="order-1", unique_for=HOUR)
    once.enqueue(version="bad")
    cluster.advance(1)
    run_id = once.enqueue(version="good")
    job.enqueue_many([{}] * 30)
    cluster.advance(HOUR - 5)
    assert len(app.runs()) < 30
    assert once.enqueue() == job.using(unique="order-1").enqueue() == run_id
    cluster.advance(10)
    assert once.enqueue() != run_id


def test_a_twin_behind_a_gate_does_not_start_before_the_callers_commit(postgres_url):
    with Cluster(postgres_url) as cluster, closing(connect(postgres_url)) as db:
        _, job, served = indexer(cluster, limit=Limit("doc", slots=1, by="doc"))
        twin = job.using(unique="doc", delay=5).enqueue()
        assert job.using(unique="doc", connection=db).enqueue() == twin
        cluster.advance(10)
        assert served == []
        db.commit()
        cluster.advance(1)
        assert len(served) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"debounce": "doc"}, "needs a `delay`"),
        ({"debounce": "doc", "delay": 1, "unique": "doc"}, "`debounce` or `unique`"),
        ({"debounce": "doc", "delay": 1, "after": [1]}, "`debounce` or `after`"),
        ({"unique_for": DAY}, "needs a `unique`"),
    ],
)
def test_options_that_do_not_go_together_are_refused(sqlite_url, options, words):
    job = App("test", database=sqlite_url).job(name="job")(lambda: None)
    with pytest.raises(ConfigError, match=words):
        job.using(**options).enqueue()
