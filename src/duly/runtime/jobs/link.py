"""How services reach the database without blocking the event loop."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from duly.errors import DatabaseError
from duly.runtime.clock import Clock
from duly.runtime.threads import Threads, settle
from duly.store.backends.database import Database, Mode, Work

T = TypeVar("T")
_Answer = tuple[Any, BaseException | None]


class _Request(NamedTuple):
    work: Work[Any]
    future: asyncio.Future[Any]


class Link:
    """Where there is one writer at a time, the writes that are asked for together share one commit.

    A simulation does the same on any database, so that its results do not depend on which thread is faster.
    """

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._threads = Threads(self._loop)
        self._waiting: list[_Request] = []
        self._is_committing = False
        self.shares_commits = database.has_one_writer or clock.virtual

    @property
    def is_idle(self) -> bool:
        return not (self._threads.unfinished or self._is_committing)

    def run(self, work: Work[T], mode: Mode = Mode.WRITE) -> Awaitable[T]:
        """`work` may be called more than once, so it must change nothing but the database."""
        if not self.shares_commits or mode is Mode.READ:
            return self._database.atransact(work, mode, self._threads.run)
        future: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append(_Request(work, future))
        if not self._is_committing:
            self._is_committing = True
            self._loop.call_soon(self._commit_waiting)
        return future

    def _commit_waiting(self) -> None:
        requests, self._waiting = self._waiting, []
        commit = partial(self._commit, [request.work for request in requests])
        if self._database.has_one_writer and self._clock.stands_still():
            self._answer(requests, commit(), None)
        else:
            self._threads.start(commit, partial(self._answer, requests))

    def _commit(self, works: list[Work[Any]]) -> list[_Answer]:
        try:
            return [
                (result, None) for result in self._database.transact(lambda tx: [work(tx) for work in works])
            ]
        except Exception as error:
            if len(works) == 1 or isinstance(error, DatabaseError):
                return [(None, error)] * len(works)
        # One's bug must not fail the others.
        return [answer for work in works for answer in self._commit([work])]

    def _answer(self, requests: list[_Request], answers: list[_Answer], error: BaseException | None) -> None:
        for request, answer in zip(requests, answers or [(None, error)] * len(requests), strict=True):
            settle(request.future, *answer)
        if self._waiting:
            self._loop.call_soon(self._commit_waiting)
        else:
            self._is_committing = False

    def close(self) -> None:
        self._threads.close()
