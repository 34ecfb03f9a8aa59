"""Apps on the virtual clock."""

import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from duly.runtime.threads import close_loop
from duly.runtime.virtual import VirtualClock

START = datetime(2027, 1, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = 60, 3600, 86400


def at(seconds):
    return START + timedelta(seconds=seconds)


def offset(moment):
    return round((moment - START).total_seconds(), 3)


def periods(ticks):
    """Of ticks or runs: `(since, at, count)`, in seconds from the start."""
    return [(offset(tick.since), offset(tick.at), tick.count) for tick in ticks]


def assert_tiles(ticks):
    assert len(ticks) > 1
    assert [later.since for _, later in pairwise(ticks)] == [earlier.at for earlier in ticks[:-1]]


class Cluster(ExitStack):
    """Several apps on one database and one virtual clock, with leases of the usual length."""

    def __init__(self, url, lease=30):
        super().__init__()
        self.url = url
        self.lease = lease
        self.clock = VirtualClock(START.timestamp())
        self.run = self.clock.loop.run_until_complete
        self._attached = set()
        self.callback(close_loop, self.clock.loop)
        self.callback(self.clock.close)

    def attach(self, app, url=None):
        if app not in self._attached:
            self._attached.add(app)
            self.enter_context(app.isolated(self.clock, url or self.url, lease=self.lease, scratch=False))
            self.callback(self.stop, app)
        return app

    def start(self, app):
        self.run(self.attach(app).__aenter__())
        self.advance(0)
        return app

    def stop(self, app):
        self.run(app.__aexit__(None, None, None))

    def advance(self, seconds):
        self.run(self.clock.settle(seconds))

    @property
    def now(self):
        return round(self.clock.now() - START.timestamp(), 3)


async def forever():
    await asyncio.Event().wait()
