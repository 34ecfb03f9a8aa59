"""`using(after=...)` and `using(parent=...)`."""

import asyncio
from contextlib import closing

import pytest

from duly import App, ConfigError, GiveUp, LeaseLost, Limit, Retry
from duly.testing import Simulation
from tests.support.databases import connect
from tests.support.timing import DAY, HOUR, MINUTE, START, Cluster, at, periods


class Shop:
    def __init__(self, cluster, **options):
        self.app, self.ended, self.broken = App("test", **options), [], set()

        @self.app.job(retry=None)
        async def step(tick, label=None, seconds=10, children=()):
            await self.step.using(parent=tick).aenqueue_many(children)
            await asyncio.sleep(seconds)
            if label in self.broken:
                raise GiveUp
            self.ended.append((cluster.now, label))

        self.step = step
        cluster.start(self.app)


@pytest.fixture
def shop(cluster):
    return Shop(cluster)


def test_a_waiter_starts_when_the_runs_and_all_their_descendants_have_succeeded(cluster, shop):
    family = shop.step.enqueue(
        label="parent", children=[{"label": "child", "children": [{"label": "grandchild"}]}]
    )
    alone = shop.step.enqueue(label="alone", seconds=5)
    waiter = shop.step.using(after=[family, alone]).enqueue(label="waiter")
    cluster.advance(6)
    [child] = [run for run in shop.app.runs() if run.parent == family]
    assert child.waiting_for == f"it waits for its parent, run {family}, to succeed"
    assert shop.app.get_run(waiter).waiting_for == f"it waits for run {family} to succeed, with any children"
    cluster.advance(MINUTE)
    assert shop.ended == [(5, "alone"), (10, "parent"), (20, "child"), (30, "grandchild"), (40, "waiter")]
    shop.step.using(after=family).enqueue(label="late", seconds=0)
    cluster.advance(0)
    assert shop.ended[-1] == (66, "late")


def test_waiters_hold_no_slots(cluster):
    shop = Shop(cluster, concurrency=1)
    first = shop.step.using(delay=5).enqueue(label="first")
    shop.step.using(after=[first], priority=9).enqueue_many([{"seconds": 0}] * 50)
    cluster.advance(MINUTE)
    assert shop.ended == [(15, "first")] + [(15, None)] * 50


@pytest.mark.parametrize("culprit", ["parent", "child"])
def test_a_failure_blocks_the_waiter_until_it_is_retried(cluster, shop, culprit):
    shop.broken.add(culprit)
    family = shop.step.enqueue(label="parent", children=[{"label": "child"}])
    waiter = shop.step.using(after=[family]).enqueue(label="waiter")
    second = shop.step.using(after=[waiter]).enqueue(label="second")
    cluster.advance(HOUR)
    [failed] = shop.app.runs(state="failed")
    for reason in (
        *(shop.app.get_run(i).waiting_for for i in (waiter, second)),
        shop.app.get_schedule("step").blocked,
    ):
        assert f"`duly retry APP {failed.id}`" in reason
    shop.broken.clear()
    shop.app.retry(failed.id)
    cluster.advance(1)
    assert "blocked" not in shop.app.get_run(second).waiting_for
    cluster.advance(MINUTE)
    assert [label for _, label in shop.ended] == ["parent", "child", "waiter", "second"]


def test_a_cancellation_goes_down_the_chain_with_its_reason(cluster, shop):
    first = shop.step.using(delay=HOUR).enqueue()
    second = shop.step.using(after=[first]).enqueue(label="second")
    third = shop.step.using(after=[second]).enqueue()
    shop.app.cancel(first)
    late = shop.step.using(after=[first]).enqueue()
    cluster.advance(0)
    assert [shop.app.get_run(run_id).state for run_id in (second, third, late)] == ["cancelled"] * 3
    assert f"run {first}, which it waited for, was cancelled" in shop.app.get_run(second).error
    shop.app.retry(second)
    cluster.advance(MINUTE)
    assert shop.ended == [(10, "second")]


def test_retry_starts_a_waiter_regardless(cluster, shop):
    first = shop.step.enqueue(label="first", seconds=30)
    shop.app.retry(shop.step.using(after=[first]).enqueue(label="waiter"))
    cluster.advance(MINUTE)
    assert shop.ended == [(10, "waiter"), (30, "first")]


def test_nothing_that_is_awaited_is_pruned(cluster):
    shop = Shop(cluster, keep=MINUTE)
    family = shop.step.enqueue(children=[{"seconds": HOUR}, {"seconds": 0}])
    shop.step.using(after=[family]).enqueue(label="waiter")
    cluster.advance(20)
    shop.step.enqueue_many([{"seconds": 0}] * 40)
    cluster.advance(HOUR - MINUTE)
    assert shop.app.get_run(family).state == "succeeded"
    assert len(shop.app.runs()) < 30
    cluster.advance(10 * MINUTE)
    assert shop.ended[-1] == (HOUR + 20, "waiter")
    assert family not in [run.id for run in shop.app.runs()]


def test_a_retried_parent_does_not_double_its_children_and_a_backfill_repeats_their_keys(cluster):
    app, ticks = App("test"), []
    child = app.job(name="child", limit=Limit("n", slots=1, by="n"))(lambda tick, n: ticks.append(tick))

    @app.job("CRON_TZ=Asia/Tokyo 0 * * * *", retry=Retry(delay=1))
    def parent(tick):
        child.using(parent=tick).enqueue_many([{"n": 1}, {"n": 1}])
        child.using(parent=tick).enqueue(n=2)
        assert tick.attempt > 2

    cluster.start(app)
    cluster.advance(HOUR + MINUTE)
    [run] = app.runs("parent")
    assert [child.parent for child in app.runs("child")] == [run.id] * 3
    assert periods(ticks) == periods([run]) * 3
    assert {tick.local_time.hour for tick in ticks} == {10}
    keys = {tick.key for tick in ticks}
    app.backfill("parent", at(0), at(HOUR))
    cluster.advance(MINUTE)
    assert (len(ticks), len(keys), {tick.key for tick in ticks}) == (6, 3, keys)


def test_children_start_once_complete_commits_and_go_with_its_rollback(cluster):
    app, started = App("test", grace=0), []
    child = app.job(name="child")(lambda attempt: started.append(attempt))

    @app.job(retry=Retry(delay=1))
    async def parent(tick):
        await child.using(parent=tick).aenqueue(attempt=tick.attempt)
        with closing(connect(cluster.url)) as db:
            child.using(parent=tick, connection=db).enqueue(attempt=tick.attempt)
            tick.complete(db)
            if tick.attempt == 1:
                return
            db.commit()
        await asyncio.sleep(DAY)

    cluster.start(app)
    parent.enqueue()
    cluster.advance(MINUTE)
    assert started == [2, 2]


def test_an_attempt_that_has_ended_can_have_no_children(cluster):
    app, ticks = App("test"), []
    job = app.job(name="job")(lambda tick: ticks.append(tick))
    app.local("@yearly", name="task", at_start=True)(lambda tick: ticks.append(tick))
    cluster.start(app)
    job.enqueue()
    cluster.advance(1)
    with pytest.raises(ConfigError, match="is a task"):
        job.using(parent=ticks[0]).enqueue()
    with pytest.raises(LeaseLost):
        job.using(parent=ticks[1]).enqueue()
    for options in ({"unique": "u"}, {"debounce": "d", "delay": 1}):
        with pytest.raises(ConfigError, match="`parent` or"):
            job.using(parent=ticks[1], **options).enqueue()
    assert len(app.runs()) == 1


def test_a_parent_does_not_end_before_the_transaction_that_holds_its_children(postgres_url):
    app, order = App("test"), []
    step = app.job(name="step")(lambda label: order.append(label))
    with Cluster(postgres_url) as cluster, closing(connect(postgres_url)) as db:
        parent = app.job(name="parent")(
            lambda tick: step.using(parent=tick, connection=db).enqueue(label="child")
        )
        cluster.start(app)
        run_id = parent.enqueue()
        step.using(after=[run_id]).enqueue(label="waiter")
        cluster.advance(MINUTE)
        assert "open transaction" in app.get_run(run_id).waiting_for
        db.commit()
        cluster.advance(MINUTE)
    assert order == ["child", "waiter"]


def test_a_wait_that_could_never_end_is_refused(cluster):
    app, refusals = App("test"), []
    step = app.job(name="step")(lambda: None)

    @app.job
    def parent(tick):
        waiter = step.using(after=[tick.run_id]).enqueue()
        sibling = step.using(parent=tick).enqueue()
        step.using(parent=tick, after=[sibling]).enqueue()
        for awaited in (tick.run_id, waiter, 999, -1):
            with pytest.raises(ConfigError) as refusal:
                step.using(parent=tick, after=[awaited]).enqueue()
            refusals.append(str(refusal.value))

    cluster.start(app)
    parent.enqueue()
    cluster.advance(1)
    assert ["never start" in text for text in refusals] == [True, True, False, False]
    assert [run.state for run in app.runs()] == ["succeeded"] * 4


def test_a_waiter_is_not_stranded_when_its_run_is_forgotten(cluster, shop):
    old = cluster.attach(App("test"))
    waiter = shop.step.using(after=[old.job(name="old")(lambda: None).enqueue()]).enqueue()
    cluster.advance(1)
    shop.app.forget("old")
    cluster.advance(1)
    assert shop.app.get_run(waiter).state == "cancelled"


in_children = App("children")


@in_children.job
def leaf(n):
    pass


@in_children.job(process=True, retry=Retry(delay=1))
def branch(tick):
    leaf.using(parent=tick).enqueue_many({"n": n} for n in range(2500))
    assert tick.attempt > 1


def test_a_child_process_can_have_children_and_a_simulation_shows_only_those_that_stayed():
    with Simulation(in_children, start=START) as sim:
        run_id = branch.enqueue()
        sim.advance(MINUTE)
        assert [(run.state, run.parent) for run in sim.runs("leaf")] == [("succeeded", run_id)] * 2500
