"""`Limit` and `RetryAfter`."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from duly import App, ConfigError, Limit, Retry, RetryAfter
from duly.testing import Simulation
from tests.support.links import Link
from tests.support.timing import HOUR, MINUTE, START, forever


class Witness:
    """What handlers themselves saw."""

    def __init__(self, cluster):
        self.cluster, self.starts, self.under_way, self.most = cluster, [], Counter(), Counter()

    def declare(self, app, name="work", **options):
        @app.job(name=name, **options)
        async def work(label=None, customer=0, region="eu", seconds=10):
            self.starts.append((self.cluster.now, label))
            keys = ["all", customer, region]
            self.under_way.update(keys)
            self.most |= self.under_way
            try:
                await asyncio.sleep(seconds)
            finally:
                self.under_way.subtract(keys)

        self.cluster.attach(app)
        return work

    @property
    def times(self):
        return [time for time, _ in self.starts]

    @property
    def labels(self):
        return [label for _, label in self.starts]


@pytest.fixture
def seen(cluster):
    return Witness(cluster)


def start(seen, processes=2, **options):
    apps = [App("test", grace=0) for _ in range(processes)]
    jobs = [seen.declare(app, **options) for app in apps]
    for app in apps:
        seen.cluster.start(app)
    return apps[0], jobs[0]


def test_slots_hold_across_processes_and_jobs(cluster, seen):
    api, apps = Limit("api", slots=3), [App("test"), App("test")]
    jobs = [[seen.declare(app, name, limit=api) for name in ("a", "b")] for app in apps]
    for own in jobs:
        own[0].enqueue_many([{"label": "a"}] * 6)
    jobs[0][1].enqueue_many([{"label": "b"}] * 3)
    for app in apps:
        cluster.start(app)
    waiting = apps[0].runs(state="queued")
    assert {run.waiting_for for run in waiting} == {
        "it waits for the limit `api`, all of whose slots (3) are taken"
    }
    cluster.advance(45)
    assert (seen.most["all"], len(seen.starts)) == (3, 15)
    assert "b" in seen.labels[:3], "the other job's backlog must not starve it"


def test_a_long_run_keeps_its_slot_and_is_not_called_blocked(cluster, seen):
    cluster.lease = 5 * MINUTE
    app, job = start(seen, limit=Limit("api", slots=1))
    job.enqueue_many([{"seconds": HOUR}, {}])
    cluster.advance(HOUR - 1)
    assert app.get_schedule("work").blocked is None
    cluster.advance(2)
    assert seen.times == [0, HOUR]


def test_a_crash_leaks_no_slot(cluster, seen):
    cluster.lease, limit = 30, Limit("customer", slots=1, by="customer")
    dying, other = App("test", grace=0), App("test")
    dying.job(name="work", limit=limit)(forever_for_a_customer)
    job = seen.declare(other, limit=limit)
    job.enqueue_many([{"label": 1}, {"label": 2}])
    cluster.start(dying)
    Link(dying).down = True
    cluster.start(other)
    cluster.advance(3 * MINUTE)
    assert sorted(seen.labels) == [1, 2]


async def forever_for_a_customer(label=None, customer=0):
    await forever()


@pytest.mark.parametrize("by", [None, "customer"])
def test_a_rate_spaces_starts_evenly_with_a_burst_after_a_lull(cluster, seen, by):
    _, job = start(seen, limit=Limit("api", rate="5/10s", burst=3, by=by))
    for _ in range(2):
        job.enqueue_many([{"seconds": 0}] * 6)
        cluster.advance(MINUTE)
    assert seen.times == [0, 0, 0, 2, 4, 6, 60, 60, 60, 62, 64, 66]


def test_retries_count_against_a_rate(cluster):
    app, times = App("test"), []

    @app.job(limit=Limit("api", rate="1/m"), retry=Retry(attempts=3, delay=1))
    async def flaky():
        times.append(cluster.now)
        raise OSError

    cluster.start(app)
    flaky.enqueue()
    cluster.advance(HOUR)
    assert times == [0, 60, 120]


def test_each_key_has_its_own_slots_and_goes_first_due_first(cluster, seen):
    limit, app = Limit("customer", slots=1, by="customer"), App("test")
    a, b = (seen.declare(app, name, limit=limit) for name in "ab")
    a.enqueue_many(
        [{"customer": 1, "label": 1}, {"customer": 1, "label": 2}, {"customer": 2, "label": "other"}]
    )
    last = b.enqueue(customer=1, label=3)
    b.using(delay=5).enqueue(customer=1, label=5)
    a.using(delay=1).enqueue(customer=1, label=4)
    cluster.start(app)
    assert app.get_run(last).waiting_for == "it waits for room under the limit `customer`, for customer=1"
    cluster.advance(MINUTE)
    assert seen.starts == [(0, 1), (0, "other"), (10, 2), (20, 3), (30, 4), (40, 5)]


def test_defaults_declared_arguments_and_stored_schedules_have_keys_too(cluster, seen):
    limit, app = Limit("customer", slots=1, by="customer"), App("test")
    by_default = seen.declare(app, "a", limit=limit)
    declared = seen.declare(app, "b", limit=limit, kwargs={"customer": 7})
    cluster.start(app)
    by_default.enqueue_many([{}, {"customer": 0}, {"customer": 7}])
    declared.enqueue()
    by_default.schedule_many([(n, "@every 5s", {"customer": 7}) for n in range(2)])
    cluster.advance(MINUTE)
    assert (seen.most[0], seen.most[7], seen.most["all"]) == (1, 1, 2)
    assert app.runs("a/0", "succeeded") and app.runs("a/1", "succeeded")


def test_a_full_key_delays_no_other(cluster, seen):
    _, job = start(seen, limit=Limit("customer", slots=1, by="customer"))
    job.enqueue_many([{"customer": 1, "seconds": HOUR}] * 3000)
    job.enqueue(customer=2, label="other")
    cluster.advance(0)
    assert seen.starts == [(0, None), (0, "other")]


def test_a_run_takes_all_of_its_limits_or_none(cluster, seen):
    limits = [
        Limit("region", slots=2, by="region"),
        Limit("customer", slots=1, by="customer"),
        Limit("all", slots=3),
    ]
    _, job = start(seen, limit=[*limits, 5])
    job.enqueue_many([{"customer": 1, "label": n} for n in range(4)])
    job.enqueue_many([{"customer": n, "region": region} for n in range(2, 5) for region in ("eu", "us")])
    cluster.advance(0)
    assert len(seen.starts) == 3
    cluster.advance(2 * MINUTE)
    assert len(seen.starts) == 10
    assert [seen.most[key] for key in (1, 2, 3, 4, "eu", "all")] == [1, 1, 1, 1, 2, 3]


def test_a_run_that_waits_for_a_retry_or_is_cancelled_holds_no_slot(cluster):
    app, starts = App("test"), []

    @app.job(limit=Limit("customer", slots=1, by="customer"), retry=Retry(delay=30))
    async def work(customer, label, tick):
        starts.append((cluster.now, label))
        await asyncio.sleep(10)
        assert label != "flaky" or tick.attempt > 1

    cluster.start(app)
    _, doomed, _ = work.enqueue_many({"customer": 1, "label": label} for label in ("flaky", "doomed", "last"))
    app.cancel(doomed)
    cluster.advance(MINUTE)
    app.retry(doomed)
    cluster.advance(0)
    assert starts == [(0, "flaky"), (10, "last"), (40, "flaky"), (60, "doomed")]


@pytest.mark.parametrize(
    ("old", "new", "most"),
    [
        (Limit("api", slots=1), Limit("api", slots=4), 4),
        (Limit("api", slots=1, by="customer"), Limit("api", slots=2, by="customer"), 4),
        (Limit("api", slots=1, by="customer"), Limit("api", slots=3, by="region"), 3),
        (Limit("api", slots=1, by="customer"), Limit("api", slots=5), 5),
        (Limit("api", rate="1/d"), Limit("api", rate="10/s", slots=2), 2),
        (Limit("api", rate="1/d", by="region"), Limit("api", rate="10/s", slots=2, by="region"), 2),
    ],
)
def test_the_newer_definition_applies_to_runs_that_already_wait(cluster, seen, old, new, most):
    _, job = start(seen, 1, limit=old)
    job.enqueue_many({"customer": n % 2} for n in range(20))
    cluster.advance(1)
    start(seen, 1, limit=new)
    cluster.advance(3 * MINUTE)
    assert (seen.most["all"], len(seen.starts)) == (most, 20)


@pytest.mark.parametrize("by", [None, "customer"])
def test_a_new_limit_binds_old_processes_and_goes_with_a_rollback(cluster, seen, by):
    cluster.lease = 3
    old = App("test", concurrency=3)
    job = seen.declare(old)
    job.enqueue_many([{}] * 12)
    cluster.start(old)
    new, _ = start(seen, 1, limit=Limit("api", slots=1, by=by))
    cluster.advance(25)
    assert seen.times == pytest.approx([0, 0, 0, 10, 20], abs=1)
    cluster.stop(new)
    cluster.advance(9)
    assert seen.under_way["all"] == 3
    cluster.advance(MINUTE)
    assert len(old.runs(state="succeeded")) == 12


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "limits nothing"),
        ({"slots": 0}, "`slots` must be"),
        ({"slots": 1, "burst": 2}, "needs a `rate`"),
        ({"slots": 1, "by": ["a"]}, "`by` must be"),
        *[({"rate": rate}, "`rate` must be") for rate in ("10", "10/x", "0/s", "-1/s", "1/0s", 10, "1e9/s")],
    ],
)
def test_a_bad_limit_is_refused(arguments, words):
    with pytest.raises(ConfigError, match=words):
        Limit("api", **arguments)


def test_limits_that_do_not_fit_are_refused_when_they_are_declared():
    app = App("test")
    with pytest.raises(ConfigError, match="no parameter `custmer`; did you mean `customer`"):
        app.job(name="a", limit=Limit("c", slots=1, by="custmer"))(lambda customer: None)
    app.job(name="a", limit=Limit("api", slots=1))(lambda: None)
    with pytest.raises(ConfigError, match="two definitions of the limit `api`"):
        app.job(name="b", limit=Limit("api", slots=2))(lambda: None)
    with pytest.raises(ConfigError, match="must be a whole number, a Limit"):
        app.job(name="c", limit="api")(lambda: None)


def test_retry_after_costs_no_attempt(cluster):
    app, seen = App("test"), []

    @app.job(retry=None)
    async def call(tick):
        seen.append((cluster.now, tick.attempt))
        if len(seen) < 4:
            raise RetryAfter(timedelta(minutes=1))

    cluster.start(app)
    run_id = call.enqueue()
    cluster.advance(1)
    assert app.get_run(run_id).waiting_for == "it is not due until 2027-01-01 00:01:00 UTC"
    cluster.advance(HOUR)
    run = app.get_run(run_id)
    assert (seen, run.state, run.attempt, run.errors) == ([(n * 60, 1) for n in range(4)], "succeeded", 1, [])


def ask_for_a_minute(tick):
    raise RetryAfter(60)


def test_retry_after_works_in_a_child_process_and_in_a_task():
    app, times = App("test"), []
    in_child = app.job(process=True, retry=None)(ask_for_a_minute)

    @app.local("@yearly", at_start=True)
    async def task():
        times.append(app.now())
        if len(times) < 3:
            raise RetryAfter(5)

    with Simulation(app, start=START) as sim:
        run_id = in_child.enqueue()
        sim.advance(30)
        assert (app.get_run(run_id).state, app.get_run(run_id).attempt) == ("queued", 0)
        assert [run.state for run in sim.runs("task")] == ["succeeded"]
    assert [later - earlier for earlier, later in pairwise(times)] == [timedelta(seconds=5)] * 2


@pytest.mark.parametrize("duration", ["30", None, float("nan"), float("inf")])
def test_retry_after_needs_a_duration(duration):
    with pytest.raises(ConfigError, match="seconds or a timedelta"):
        RetryAfter(duration)
