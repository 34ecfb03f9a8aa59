"""`aenqueue` calls that are made together share a commit, and still each get their own answer."""

import asyncio

import pytest

from duly import App, DatabaseError
from tests.support.databases import sql


@pytest.fixture
def shop(url):
    app = App("test", database=url)
    job = app.job(name="job")(lambda number: None)
    app.migrate()
    yield app, job
    app.disconnect()


def stored(app):
    return {run.id: run.kwargs["number"] for run in app.runs(limit=10_000)}


def test_each_call_gets_the_id_of_its_own_run(shop):
    app, job = shop

    async def main():
        return await asyncio.gather(*(job.using(priority=n % 3).aenqueue(number=n) for n in range(2500)))

    ids = asyncio.run(main())
    assert stored(app) == {run_id: number for number, run_id in enumerate(ids)}
    runs = app.runs(limit=10_000)
    assert all(run.priority == run.kwargs["number"] % 3 for run in runs)
    assert len({run.created_at for run in runs}) < 10


@pytest.mark.parametrize("cancelled", [0, 1])
def test_cancelling_one_call_loses_no_other(shop, cancelled):
    app, job = shop

    async def main():
        calls = [asyncio.create_task(job.aenqueue(number=number)) for number in range(5)]
        await asyncio.sleep(0)
        calls.pop(cancelled).cancel()
        return await asyncio.gather(*calls), await job.aenqueue(number=5)

    ids, last = asyncio.run(main())
    assert [stored(app)[run_id] for run_id in (*ids, last)] == [n for n in range(6) if n != cancelled]


def test_every_call_hears_of_a_failure(shop, url):
    _, job = shop
    job.enqueue(number=0)
    sql(url, "DROP TABLE duly_queue")

    async def main():
        return await asyncio.gather(*(job.aenqueue(number=n) for n in range(5)), return_exceptions=True)

    assert [type(answer) for answer in asyncio.run(main())] == [DatabaseError] * 5
    assert sql(url, "SELECT COUNT(*) FROM duly_runs") == [(1,)]
