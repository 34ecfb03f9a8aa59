"""One process of the cluster under test. Each handler reports its own start and end on stdout."""

import asyncio
import json
import logging
import os
import random
import signal
import sys
import time
from contextlib import closing, contextmanager
from itertools import count
from types import SimpleNamespace

import psycopg

from duly import App, Limit, Retry
from duly.errors import DatabaseUnavailable
from duly.runtime.jobs.receipt import StoredReceipt
from duly.store.backends.sqlite.database import SQLite
from duly.store.lifecycle import writer
from duly.store.lifecycle.gates import waits
from duly.store.lifecycle.gates.limits import Usage
from duly.store.lifecycle.states import State
from duly.values import replace
from tests.support.databases import connect

LEASE = 2
SLOTS = 3
CHILDREN = 4
# The schedule of `deployed` in each release.
RELEASES = {1: "*/2 * * * * *", 2: "1/2 * * * * *"}
_calls = count()


class Awkward(BaseException):
    """It is not an `Exception`, and cannot be shown or tested."""

    def __str__(self):
        raise self

    __repr__ = __bool__ = __str__


def misbehave(chance):
    if random.random() < chance:
        raise random.choice([RuntimeError("a passing fault"), Awkward(), SystemExit(3), GeneratorExit()])


class UnreliableLog(logging.StreamHandler):
    def emit(self, record):
        super().emit(record)
        misbehave(0.1)


@contextmanager
def reported(tick, detail=None):
    fields = (tick.name, tick.since.timestamp(), tick.at.timestamp(), tick.key, detail, next(_calls))

    def report(event):
        os.write(1, json.dumps([event, time.monotonic(), os.getpid(), *fields]).encode() + b"\n")

    report("start")
    try:
        yield
    except BaseException:
        report("raise")
        raise
    report("return")


def build(url, release=1, wired_url=None):
    """Only duly's own connections go through `wired_url`: nothing would time out a handler's silent one."""
    app = App("chaos", database=wired_url or url, lease=LEASE, grace=0.5, concurrency=32)
    stubborn = {"retry": Retry(attempts=1000, delay=0.1, factor=1)}

    @app.job(missed="all", **stubborn)
    async def light(tick):
        with reported(tick):
            await asyncio.sleep(random.random() / 50)
            if random.random() < 0.002:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)
            misbehave(0.01)

    @app.job(missed="all", **stubborn)
    def ledger(tick):
        with reported(tick), closing(connect(url, connect_timeout=2)) as connection:
            if url.startswith("postgres"):
                connection.isolation_level = random.choice(list(psycopg.IsolationLevel))
            connection.execute(f"INSERT INTO ledger VALUES ('{tick.key}')")
            tick.complete(connection)
            misbehave(0.02)
            connection.commit()
            if tick.attempt == 1 and tick.at.second % 3 == 0:
                raise RuntimeError("a fault after the commit")

    @app.job(missed="all", **stubborn)
    async def ledger_in_a_hurry(tick):
        """Its first attempt is cancelled at a random point, perhaps inside `acomplete` or the commit."""
        with reported(tick):
            db = await psycopg.AsyncConnection.connect(url, connect_timeout=2)
            try:
                async with asyncio.timeout(random.random() / 200 if tick.attempt == 1 else None):
                    await db.execute("INSERT INTO ledger VALUES (%s)", [tick.key])
                    await tick.acomplete(db)
                    await db.commit()
            finally:
                await db.close()

    @app.job(retry=Retry(attempts=5, delay=0.1, factor=1))
    async def poison():
        os.kill(os.getpid(), signal.SIGKILL)

    @app.job(limit=[Limit("customer", slots=1, by="customer"), Limit("api", slots=SLOTS)], **stubborn)
    async def invoice(tick, customer):
        with reported(tick, customer):
            await asyncio.sleep(0.02)
            misbehave(0.02)

    @app.job("* * * * * *", missed="all", overlap="allow", **stubborn)
    async def invoice_all(tick):
        with reported(tick):
            await invoice.using(parent=tick).aenqueue_many({"customer": n} for n in range(CHILDREN))
            misbehave(0.1)

    @app.job(after=[invoice_all], missed="all", **stubborn)
    async def summary(tick):
        with reported(tick):
            pass

    @app.job(**stubborn)
    async def reindex(tick, version):
        with reported(tick, version):
            await asyncio.sleep(0.3)
            misbehave(0.1)

    @app.on_run
    def unreliable_hook(run):
        misbehave(0.01)

    @app.job("* * * * * *", **stubborn)
    async def slow(tick):
        with reported(tick):
            await asyncio.sleep(1.3)

    @app.job(RELEASES[release], **stubborn)
    async def deployed(tick):
        with reported(tick):
            pass

    return SimpleNamespace(
        app=app, light=light, ledger=ledger, hurried=ledger_in_a_hurry, poison=poison, reindex=reindex
    )


def lose_sqlite_replies_on_signal():
    """SQLite has no wire to cut, so the error is raised after its real commit."""
    transact, to_lose = SQLite._transact, []
    signal.signal(signal.SIGUSR1, lambda *_: to_lose.extend([True, False] * 3))

    def losing(*arguments, **keywords):
        result = transact(*arguments, **keywords)
        if to_lose and to_lose.pop():
            raise DatabaseUnavailable("disk I/O error")
        return result

    SQLite._transact = losing


def sabotage(how):
    """Break the store on purpose, to show that the audit notices."""
    add = writer.add_scheduled

    def add_changed(**changes):
        return lambda tx, runs: add(tx, [replace(run, **changes) if int(tx.now) % 2 else run for run in runs])

    if how == "lose":
        writer.add_scheduled = add_changed(state=State.MISSED)
    elif how == "double":
        writer.add_scheduled = lambda tx, runs: add(tx, runs * 2)[: len(runs)]
    elif how == "overlap":
        writer.add_scheduled = lambda tx, runs: [0] * len(add(tx, runs))
    elif how == "incomplete":
        StoredReceipt.complete = lambda *_: None
    elif how == "unlimited":
        Usage.room = lambda *_: 1000
    elif how == "impatient":
        waits.with_waits = lambda *_: set()
    elif how == "strand":
        writer.add_scheduled = add_changed(job="undeclared")


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    logging.basicConfig(format="%(asctime)s %(process)d %(message)s", handlers=[UnreliableLog()])
    real_time = time.time
    time.time = lambda: real_time() + settings["clock_error"]
    lose_sqlite_replies_on_signal()
    sabotage(settings["sabotage"])
    build(settings["url"], settings["release"], settings["wired_url"]).app.run()
