"""One suite, over every kind of connection, on SQLite, on PostgreSQL and through PgBouncer."""

import asyncio
import threading
from contextlib import suppress
from functools import wraps
from itertools import count
from uuid import uuid4

import pytest

from duly import App, ConfigError, LeaseLost
from duly.store.lifecycle import writer
from tests.connections.kinds import ON_POSTGRES, ON_SQLITE
from tests.support.databases import sql
from tests.support.servers import ended, pgbouncer

KINDS = [
    *(("sqlite", kind) for kind in ON_SQLITE),
    *(("postgres", kind) for kind in ON_POSTGRES),
    *(("pgbouncer", kind) for kind in ON_POSTGRES if "scoped" not in kind and "pooled" not in kind),
]
# What would be taken for a parameter, if a statement were rewritten without care.
SCHEMA = "d%s $1 :now"
TEXT = "100% '$1' %(1)s :app \\ ü"


@pytest.fixture(scope="module")
def shared_postgres(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture(scope="module")
def pooled(postgres):
    with pgbouncer(postgres) as pooled:
        yield pooled


class Shop:
    """An app, and a table of the user's own, in one database."""

    def __init__(self, kind, url, direct_url):
        self.kind, self.url, self.direct_url = kind, url, direct_url
        self._opener, self.table = (ON_SQLITE | ON_POSTGRES)[kind], f"t{uuid4().hex}"
        sql(direct_url, f"CREATE TABLE {self.table} (n INTEGER)")
        self.app = App(self.table, database=url, schema=SCHEMA)
        self.job = self.app.job(name="job", queue="unserved")(lambda n, text="": None)

    def connect(self, url=None, *, autocommit=False):
        if autocommit and self.kind.endswith(("Session-asyncpg", "Connection-asyncpg")):
            url = self.direct_url  # SQLAlchemy itself cannot do this through PgBouncer.
        return self._opener(url or self.url, autocommit)

    async def write(self, db, n):
        await db.execute(f"INSERT INTO {self.table} VALUES ({n})")

    async def enqueue(self, db, n, **options):
        return await db.call(self.job.using(connection=db.connection, **options), "enqueue", n=n)

    def written(self):
        return sorted(n for (n,) in sql(self.direct_url, f"SELECT n FROM {self.table}"))

    def enqueued(self):
        return sorted(run.kwargs["n"] for run in self.job.runs(1000))


@pytest.fixture
def shop(request):
    way, kind = request.param
    url = direct = request.getfixturevalue("sqlite_url" if way == "sqlite" else "shared_postgres")
    if way == "pgbouncer":
        url = request.getfixturevalue("pooled")(direct)
    shop = Shop(kind, url, direct)
    yield shop
    shop.app.disconnect()


def on(kinds):
    def decorate(test):
        @pytest.mark.parametrize("shop", kinds, ids="-".join, indirect=True)
        @wraps(test)
        def run(**fixtures):
            asyncio.run(test(**fixtures))

        return run

    return decorate


@on(KINDS)
async def test_the_first_statement_goes_with_its_transaction_and_the_connection_is_used_again(shop):
    async with shop.connect() as db:
        joined = shop.job.using(connection=db.connection)
        for n, end in enumerate([db.rollback, db.commit, db.rollback, db.commit]):
            await db.call(joined, "enqueue", n=n, text=TEXT)
            await end()
        await shop.enqueue(db, 9)  # It is closed with no commit.
    assert [run.kwargs for run in shop.job.runs()] == [{"n": n, "text": TEXT} for n in (3, 1)]


@on(KINDS)
async def test_every_write_commits_and_rolls_back_with_the_callers_own(shop):
    shop.app.migrate()
    async with shop.connect() as db:
        joined = shop.job.using(connection=db.connection)
        for end in (db.rollback, db.commit):
            await shop.write(db, 1)
            await db.call(joined, "enqueue_many", [{"n": 1}, {"n": 2}])
            options = {"unique": TEXT, "delay": 0.25, "priority": -3, "meta": {"a": TEXT}}
            assert await shop.enqueue(db, 3, **options) == await shop.enqueue(db, 4, **options)
            for spec in ("@daily", "@yearly"):
                await db.call(joined, "schedule_many", [(name, spec, {"n": 5}) for name in (TEXT, "gone")])
            await db.call(joined, "schedule", TEXT, "@yearly", n=6)
            assert await db.call(joined, "unschedule", "gone")
            assert [run.kwargs["n"] for run in await db.call(joined, "runs")] == [3, 2, 1]
            assert shop.enqueued() == []
            await end()
    assert (shop.written(), shop.enqueued()) == ([1], [1, 2, 3])
    run = shop.job.runs()[0]
    assert (run.priority, run.meta, (run.due_at - run.created_at).total_seconds()) == (-3, {"a": TEXT}, 0.25)
    [stored] = shop.app.schedules(kind="stored")
    assert (stored.name, stored.schedule, stored.kwargs) == (f"job/{TEXT}", "@yearly", {"n": 6})


@on(KINDS)
async def test_a_savepoint_takes_back_only_its_own_runs(shop):
    async with shop.connect() as db:
        await shop.enqueue(db, 1)
        for n in (2, 3, 4):
            keep, undo = await db.savepoint()
            await shop.enqueue(db, n, unique=None if n == 2 else "one")
            await (keep if n == 4 else undo)()
        await db.commit()
    assert shop.enqueued() == [1, 4]


@on(KINDS)
async def test_a_write_that_fails_half_way_leaves_nothing_and_spares_the_transaction(shop, monkeypatch):
    add = writer.add_requested
    monkeypatch.setattr(writer, "add_requested", lambda *given: add(*given) / 0)
    for n, autocommit in enumerate([False, True]):
        async with shop.connect(autocommit=autocommit) as db:
            await shop.write(db, n)
            with pytest.raises(TypeError):
                await shop.enqueue(db, n, unique="one")
            await shop.write(db, n)
            if not autocommit:
                await db.commit()
    assert (shop.written(), shop.enqueued()) == ([0, 0, 1, 1], [])


@on(KINDS)
async def test_complete_counts_only_if_its_transaction_commits(shop):
    problems, ticks = [], []

    @shop.app.job(retry=None)
    async def bill(n, tick):
        ticks.append(tick)
        async with shop.connect(autocommit=n == 3) as db:
            try:
                await db.call(tick, "complete", db.connection)
            except ConfigError as error:
                problems.append(str(error))
                await shop.enqueue(db, n, unique="one")
                raise
            await shop.write(db, n)
            await (db.commit if n == 1 else db.rollback)()
        assert n != 1, "too late to matter"

    async with shop.app:
        runs = [await asyncio.to_thread(ended, shop.app, await bill.aenqueue(n=n)) for n in (1, 2, 3)]
    assert [run.state for run in runs] == ["succeeded", "failed", "failed"]
    assert "was not committed" in runs[1].error
    assert ["begin a transaction first" in problem for problem in problems] == [True]
    assert (shop.written(), shop.enqueued()) == ([1], [3])
    async with shop.connect() as db:
        with pytest.raises(LeaseLost):
            await db.call(ticks[1], "complete", db.connection)


class CancelledAt:
    """Awaits a coroutine, and cancels the task once that has had to wait so many times."""

    def __init__(self, coroutine, waits):
        self._coroutine, self._waits = coroutine, waits

    def __await__(self):
        steps, error = self._coroutine.__await__(), None
        for wait in count():
            try:
                awaited = steps.throw(error) if error else next(steps)
            except StopIteration as end:
                return end.value
            if wait == self._waits:
                asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            try:
                error = yield awaited
            except BaseException as raised:
                error = raised


@on([pair for pair in KINDS if "async" in pair[1].lower() or pair[1] == "aiosqlite"])
async def test_a_cancellation_at_any_await_leaves_the_run_and_the_data_together(shop):
    """Whatever the caller does next: it may roll back, or catch the cancellation and commit."""
    shop.app.migrate()
    kept = []
    for waits in count():
        for step, ending in enumerate(["rollback", "commit", "autocommit"], 3 * waits):
            async with shop.connect(autocommit=ending == "autocommit") as db:
                if ending != "autocommit":
                    await shop.write(db, step)
                task = asyncio.ensure_future(CancelledAt(shop.enqueue(db, step, unique=str(step)), waits))
                await asyncio.wait([task])
                with suppress(Exception):  # SQLAlchemy gives up a connection that was cancelled.
                    await (shop.write(db, step) if ending == "autocommit" else getattr(db, ending)())
                    kept += [step] * (ending == "autocommit")
        if not task.cancelled():
            break
    written, enqueued = shop.written(), shop.enqueued()
    assert waits > 0
    assert task.result()
    assert not [step for step in written + enqueued if step % 3 == 0]
    assert {step for step in enqueued if step % 3 == 1} <= set(written)
    assert set(kept) <= set(written), "the connection was left in a transaction"
    assert {step - 1, step} <= set(enqueued)
    for step in enqueued:  # The run has its `unique` value and its place in the queue.
        run = shop.app.get_run(shop.job.using(unique=str(step)).enqueue(n=-1))
        assert run.kwargs == {"n": step}
        shop.app.cancel(run.id)


@on([pair for pair in KINDS if pair[0] != "pgbouncer"])
async def test_a_wrong_connection_is_refused_with_the_cause(shop, postgres, tmp_path):
    is_sqlite = shop.url.startswith("sqlite")
    other_file = f"sqlite:///{tmp_path}/other.db"
    async with shop.connect(other_file if is_sqlite else postgres.url()) as db:
        with pytest.raises(ConfigError, match=r"other\.db, but the app's|not to the app's own"):
            await shop.enqueue(db, 1)
        await db.execute("SELECT 1")

    async with shop.connect() as db:
        elsewhere = App("test", database=postgres.url() if is_sqlite else other_file, schema="elsewhere")
        job = elsewhere.job(name="job")(lambda: None)
        with pytest.raises(ConfigError, match=r"(?i)is to .*(sqlite|postgres).*, but the app's database is"):
            await db.call(job.using(connection=db.connection), "enqueue")
        elsewhere.disconnect()
        if db.is_async:
            with pytest.raises(ConfigError, match="needs an async twin"):
                shop.job.using(connection=db.connection).enqueue(n=1)
        if "session" not in shop.kind.lower():  # A closed session opens again when it is used.
            await db.close()
            with pytest.raises(ConfigError, match="the connection is closed"):
                await shop.enqueue(db, 1)
    assert shop.enqueued() == []


@on([pair for pair in KINDS if pair[0] != "pgbouncer" and "aiosqlite" not in pair[1]])
async def test_an_async_twin_writes_in_the_callers_own_task(shop, monkeypatch):
    add, places = writer.add_requested, []

    def watched(*given):
        places.append((threading.current_thread(), asyncio.current_task()))
        return add(*given)

    monkeypatch.setattr(writer, "add_requested", watched)
    async with shop.connect() as db:
        await shop.job.using(connection=db.connection).aenqueue(n=1)
    assert places == [(threading.current_thread(), asyncio.current_task())]
