"""One process of the cluster under test. Each handler reports its own start and end on stdout."""

import asyncio
import json
import logging
import os
import random
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

from duly import App, Retry
from duly.runtime import jobrun
from duly.store import sqlite, ticks
from tests.support.databases import connect

LEASE = 2
# The schedule of `deployed` in each release.
RELEASES = {1: "*/2 * * * * *", 2: "1/2 * * * * *"}


@contextmanager
def reported(tick):
    def report(event):
        fields = (tick.name, tick.since.timestamp(), tick.at.timestamp(), tick.key, id(tick))
        os.write(1, json.dumps([event, time.monotonic(), os.getpid(), *fields]).encode() + b"\n")

    report("start")
    try:
        yield
    except BaseException:
        report("raise")
        raise
    report("return")


def build(url, release=1):
    app = App("chaos", database=url, lease=LEASE, grace=0.5, concurrency=32)
    stubborn = {"retry": Retry(attempts=1000, delay=0.1, factor=1)}

    @app.job(missed="all", **stubborn)
    async def light(tick):
        with reported(tick):
            await asyncio.sleep(random.random() / 50)
            if random.random() < 0.01:
                raise RuntimeError("a passing fault")

    @app.job(missed="all", **stubborn)
    def ledger(tick):
        with reported(tick), closing(connect(url)) as connection:
            connection.execute(f"INSERT INTO ledger VALUES ('{tick.key}')")
            tick.complete(connection)
            connection.commit()
            if tick.attempt == 1 and tick.at.second % 3 == 0:
                raise RuntimeError("a fault after the commit")

    @app.job("* * * * * *", **stubborn)
    async def slow(tick):
        with reported(tick):
            await asyncio.sleep(1.3)

    @app.job(RELEASES[release], **stubborn)
    async def deployed(tick):
        with reported(tick):
            pass

    return SimpleNamespace(app=app, light=light, ledger=ledger)


def lose_sqlite_replies_on_signal():
    """SQLite has no wire to cut, so the error is raised after its real commit."""
    run, to_lose = sqlite.SQLite._run, []
    signal.signal(signal.SIGUSR1, lambda *_: to_lose.extend([True, False] * 3))

    def losing(*arguments):
        result = run(*arguments)
        if to_lose and to_lose.pop():
            raise sqlite3.OperationalError("disk I/O error")
        return result

    sqlite.SQLite._run = losing


def sabotage(how):
    """Break the store on purpose, to show that the audit notices."""
    insert, run_for = ticks.insert, ticks.run_for
    if how == "lose":
        ticks.insert = lambda tx, runs: insert(tx, runs if int(tx.now) % 2 else [])
    elif how == "double":
        ticks.insert = lambda tx, runs: insert(tx, runs * 2)
    elif how == "overlap":
        ticks.run_for = lambda *arguments, held: run_for(*arguments, held=False)._replace(turn=0)
    elif how == "incomplete":
        jobrun._Receipt.complete = lambda *_: None


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(process)d %(message)s")
    real_time = time.time
    time.time = lambda: real_time() + settings["clock_error"]
    lose_sqlite_replies_on_signal()
    sabotage(settings["sabotage"])
    build(settings["url"], settings["release"]).app.run()
