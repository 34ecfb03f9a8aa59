"""One job's trouble stays its own, and is reported."""

import asyncio
import tracemalloc
from collections import Counter

import pytest

from duly import App, Retry
from tests.support.databases import connect, sql
from tests.support.links import Link
from tests.support.timing import DAY, MINUTE, Cluster, at, forever, offset, periods


def crash(cluster, app):
    """Its link is cut for good, and its handlers end without a word."""
    Link(app).down = True


def test_processes_that_each_live_for_less_than_a_lease_take_over_between_them(cluster):
    def life():
        app = App("test", grace=0)
        app.job(name="job", retry=None)(forever)
        return cluster.start(app)

    run_id = (app := life()).trigger("job")
    for _ in range(5):
        cluster.advance(5)
        assert app.get_run(run_id).state == "running"
        crash(cluster, app)
        cluster.advance(30)
        app = life()
        if app.get_run(run_id).state == "failed":
            break
        assert "has stopped renewing its lease" in app.get_run(run_id).waiting_for
    assert (app.get_run(run_id).state, cluster.now) == ("failed", 140)


def test_many_processes_that_start_after_an_outage_take_nothing_from_one_that_comes_back(cluster):
    def life():
        app = App("test", grace=0)
        app.job(name="job", retry=None)(forever)
        return cluster.start(app)

    run_id = (slow := life()).trigger("job")
    cluster.advance(1)
    (link := Link(slow)).down = True
    cluster.advance(100)
    for _ in range(8):
        life()
        cluster.advance(3)
    link.down = False
    cluster.advance(MINUTE)
    assert (slow.get_run(run_id).state, slow.get_run(run_id).attempt) == ("running", 1)


@pytest.mark.parametrize("attempts", [2, 3, 4, 10])
@pytest.mark.parametrize("same_job", [False, True])
def test_a_run_that_kills_its_process_is_the_only_one_to_fail(cluster, same_job, attempts):
    starts, dead = Counter(), set()

    def life():
        app = App("test", grace=0)

        async def work(number):
            if app not in dead:
                starts[number] += 1
                await asyncio.sleep(1 if number == 5 else 20)
            if number == 5 and app not in dead:
                dead.add(app)
                crash(cluster, app)

        jobs = [
            app.job(name=name, retry=Retry(attempts=attempts, factor=1))(work) for name in ("work", "other")
        ]
        return cluster.start(app), jobs

    app, (work, other) = life()
    for number in range(16):
        (other if number == 5 and not same_job else work).enqueue(number=number)
    while any(run.state in ("queued", "running") for run in app.runs()):
        cluster.advance(10)
        if app in dead:
            cluster.stop(app)
            app, _ = life()
    assert [run.kwargs["number"] for run in app.runs() if run.state != "succeeded"] == [5]
    assert starts[5] == max(starts.values()) == attempts


def test_after_one_crash_runs_with_attempts_to_spare_start_again_together(cluster):
    def life():
        app = App("test", grace=0)
        return app, app.job(name="job")(forever)

    first, job = life()
    cluster.start(first)
    job.enqueue_many([{}] * 16)
    cluster.advance(1)
    crash(cluster, first)
    second = cluster.start(life()[0])
    cluster.advance(45)
    assert [(run.state, run.attempt) for run in second.runs()] == [("running", 2)] * 16


def test_an_open_transaction_holds_up_only_the_schedules_that_it_stored(postgres_url):
    app = App("test", concurrency=4)

    @app.job
    async def report():
        await asyncio.sleep(1)

    app.job("* * * * *", name="other")(lambda: None)
    tenants = [(number, "* * * * *", None) for number in range(40)]
    with Cluster(postgres_url) as cluster, connect(postgres_url) as db:
        cluster.start(app)
        report.schedule_many([*tenants, ("free", "* * * * *", None)])
        cluster.advance(61)
        report.using(connection=db).schedule_many(tenants)
        newcomer = App("test")
        newcomer.job(name="report")(forever)
        cluster.stop(cluster.start(newcomer))
        cluster.advance(2 * MINUTE)
        assert len(app.runs("report", "succeeded")) == 40 + 3
        assert [offset(run.started_at) for run in app.runs("other")] == [180, 120, 60]
        db.commit()
        cluster.advance(20)
        assert periods(app.runs("report/0")) == [(60, 180, 2), (0, 60, 1)]


@pytest.mark.parametrize("change", ["none", "redefine", "pause"])
@pytest.mark.parametrize("overlap", ["wait", "skip"])
def test_a_year_of_missed_seconds_is_caught_up_in_little_memory_and_beside_other_jobs(
    cluster, overlap, change
):
    ticks = []

    def version(spec):
        app = App("test", concurrency=1)

        @app.job(spec, missed="all", overlap=overlap)
        async def meter(tick):
            ticks.append(offset(tick.at))
            await asyncio.sleep(0.25)

        app.job("* * * * * *", name="beat")(lambda: None)
        return app

    cluster.stop(old := cluster.start(version("* * * * * *")))
    cluster.clock.step(365 * DAY)
    tracemalloc.start()
    if change == "pause":
        old.pause("meter")
        old.resume("meter", skip=True)
    app = cluster.start(version("*/2 * * * * *" if change == "redefine" else "* * * * * *"))
    cluster.advance(5)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert ticks == list(range(1, 22))
    assert len(app.runs("beat", "succeeded")) >= 5
    assert len(app.runs("meter", limit=2000)) < 1100
    assert peak < 20_000_000


@pytest.mark.parametrize("kind", ["job", "local"])
def test_with_overlap_skip_a_backlog_longer_than_one_batch_loses_no_tick(sqlite_url, kind):
    app, ticks = App("test"), []

    async def meter(tick):
        ticks.append(tick)

    getattr(app, kind)("* * * * * *", missed="all", overlap="skip")(meter)
    with Cluster(sqlite_url) as cluster:
        cluster.start(app)
        cluster.clock.step(1100)
        cluster.advance(1)
    assert periods(ticks) == [(second, second + 1, 1) for second in range(1101)]


def test_a_backlog_leaves_slots_for_other_jobs(cluster):
    app, running = App("test", concurrency=6), Counter()

    async def work(tick):
        running[tick.name] += 1
        await asyncio.sleep(10)
        running[tick.name] -= 1

    big, small, tiny = (app.job(name=name)(work) for name in ("big", "small", "tiny"))
    cluster.start(app)
    big.enqueue_many([{}] * 100)
    cluster.advance(1)
    small.enqueue_many([{}] * 10), tiny.enqueue()
    cluster.advance(10)
    assert (running["tiny"], sorted([running["big"], running["small"]])) == (1, [2, 3])


def test_with_one_slot_jobs_take_turns(cluster):
    app, order = App("test", concurrency=1), []
    jobs = [app.job(name=name)(lambda tick: order.append(tick.name)) for name in "abc"]
    cluster.attach(app)
    for job, count in zip(jobs, (5, 2, 1), strict=True):
        job.enqueue_many([{}] * count)
    cluster.start(app)
    assert "".join(order) == "abcabaaa"


def test_large_stored_arguments_catch_up(postgres_url):
    app = App("test", concurrency=0)
    report = app.job(name="report", missed="all", overlap="allow")(lambda ids: None)
    with Cluster(postgres_url) as cluster:
        cluster.start(app)
        report.schedule("big", "* * * * * *", ids="x" * 900_000)
        cluster.clock.step(400)
        cluster.advance(0)
        assert app.stats()[0].queued == 400
    # Each transaction's rows share one `xmin`.
    assert max(sql(postgres_url, "SELECT COUNT(*) FROM duly_runs GROUP BY CAST(xmin AS text)")) < (20,)


@pytest.mark.parametrize(
    "options", [{"schedule": "* * * * *", "overlap": "allow"}, {}], ids=["scheduled", "on demand"]
)
def test_hung_handlers_that_hold_every_slot_are_reported(cluster, caplog, options):
    app = App("test", concurrency=2, grace=0)
    hang, starved = app.job(name="hang")(forever), app.job(name="starved", **options)(lambda: None)
    cluster.start(app)
    hung = hang.enqueue_many([{}] * 2)
    cluster.advance(1)
    run_id = starved.enqueue()
    assert app.get_run(run_id).waiting_for == "it waits for a free slot"
    cluster.advance(2 * MINUTE)
    reason = app.get_schedule("starved").blocked
    assert "every slot is taken by runs of `hang`" in reason
    assert app.get_run(run_id).waiting_for == reason
    assert (
        caplog.text.count(f"starved is blocked: {reason}")
        == caplog.text.count("every slot of this process")
        == 1
    )
    app.cancel(hung[0])
    cluster.advance(1)
    assert app.schedules(blocked=True) == []


def test_a_job_whose_own_limit_is_full_of_hung_handlers_is_reported(cluster):
    app = App("test", grace=0)
    app.job("* * * * *", name="hang", overlap="allow", limit=1)(forever)
    app.job("*/5 * * * * *", name="fine")(lambda: None)
    cluster.start(app)
    cluster.advance(3 * MINUTE)
    assert [info.name for info in app.schedules(blocked=True)] == ["hang"]
    assert "its own runs" in app.runs("hang", "queued")[-1].waiting_for


def test_an_urgent_run_goes_first_when_many_come_due_together(cluster):
    app, order = App("test", concurrency=1, grace=0), []

    @app.job
    async def send(kind):
        order.append(kind)
        await forever()

    cluster.start(app)
    send.using(at=at(5)).enqueue_many([{"kind": "bulk"}] * 5000)
    send.using(at=at(5), priority=9).enqueue(kind="urgent")
    send.using(at=at(6), priority=10).enqueue(kind="not due")
    cluster.advance(10)
    assert order == ["urgent"]


def test_every_wait_has_its_reason(cluster):
    app = App("test", queues=["default"], grace=0)
    job = app.job("@yearly", name="job")(forever)
    flaky = app.job(name="flaky")(lambda: 1 / 0)
    cluster.attach(app)
    first = app.trigger("job")
    assert "no live process declares it" in app.get_run(first).waiting_for
    cluster.start(app)
    runs = [
        first,
        app.trigger("job"),
        job.using(delay=5).enqueue(),
        job.using(queue="gpu").enqueue(),
        flaky.enqueue(),
    ]
    cluster.advance(0)
    assert [app.get_run(run_id).waiting_for for run_id in runs] == [
        None,
        "it waits for its turn, behind another run of its schedule",
        "it is not due until 2027-01-01 00:00:05 UTC",
        "no live process that declares it serves its queue, `gpu`",
        "its next attempt is not due until 2027-01-01 00:00:05 UTC",
    ]
