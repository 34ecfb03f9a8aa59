"""Keeps a database of each kind as this version makes it: `python -m tests.releases.record`, at a release."""

import asyncio
import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from duly import App, Retry
from tests.support.databases import sql
from tests.support.servers import PostgresServer
from tests.support.timing import DAY, HOUR, Cluster, at

FOLDER = Path(__file__).parent
AGE = 3.5 * HOUR


def declare(*, mended):
    """Until it is `mended`, one job fails and another never ends."""
    app = App("shop", grace=0)

    @app.job("CRON_TZ=Europe/Paris 0 * * * *")
    async def hourly(tick):
        tick.keep_output("billed")

    @app.job("@every 1h", overlap="skip")
    async def slow():
        await asyncio.sleep(0 if mended else DAY)

    @app.job(retry=Retry(attempts=2))
    async def mail(to):
        if to == "nobody" and not mended:
            raise ValueError("no such address")

    mail.function.__code__ = mail.function.__code__.replace(co_filename="shop.py")  # It is in a traceback.
    return app, mail


def view(app):
    """All that users can see of what is stored."""
    schedules = [replace(info, blocked=None) for info in app.schedules()]  # Its wording may change.
    records = {"runs": app.runs(limit=1000), "schedules": schedules, "stats": app.stats()}
    return json.loads(json.dumps(records, default=lambda r: asdict(r) if hasattr(r, "__slots__") else str(r)))


def fill(url):
    app, mail = declare(mended=False)
    with Cluster(url) as cluster:
        cluster.start(app)
        mail.enqueue_many([{"to": "zoë"}, {"to": "nobody"}])
        mail.using(delay=5 * HOUR, unique="later", priority=3, queue="bulk").enqueue(to="later")
        app.cancel(mail.using(delay=60).enqueue(to="cancelled"))
        for name in ("tokyo", "paused", "removed"):
            mail.schedule(name, "0 * * * * (Asia/Tokyo)", to=name)
        cluster.advance(AGE)
        app.pause("mail/paused")
        mail.unschedule("removed")
        cluster.stop(app)
        app.backfill("hourly", at(-2 * HOUR), at(0))
        return view(app)


def restore(release, url):
    """Gives what that release showed of the database."""
    if url.startswith("sqlite"):
        shutil.copy(release / "sqlite.db", url.removeprefix("sqlite:///"))
        return json.loads((release / "sqlite.json").read_text())
    sql(url, (release / "postgres.sql").read_text(encoding="utf-8"))
    return json.loads((release / "postgres.json").read_text())


def main():
    folder = FOLDER / version("duly")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, PostgresServer() as server:
        views = {"sqlite": fill(f"sqlite:///{scratch}/duly.db")}
        shutil.copy(f"{scratch}/duly.db", folder / "sqlite.db")
        views["postgres"] = fill(url := server.create_database())
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    (folder / "postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", dump), encoding="utf-8")
    for kind, seen in views.items():
        (folder / f"{kind}.json").write_text(json.dumps(seen).replace("}, {", "},\n{") + "\n")


if __name__ == "__main__":
    main()
