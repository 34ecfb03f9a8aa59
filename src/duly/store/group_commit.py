"""Lets the `aenqueue` calls that are made together on one event loop share a commit."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from duly.store.backends.database import Database, Mode
from duly.store.backends.transaction import Transaction
from duly.store.lifecycle import writer
from duly.store.lifecycle.writer import Payload, Request

# Few enough to fit in one statement.
_MOST_CALLS = 1000
_MOST_TEXT = 4_000_000


class _Call(NamedTuple):
    request: Request
    payload: Payload
    run_id: asyncio.Future[int]


class GroupCommit:
    """The first call is written at once. Those that come meanwhile are written together, after it."""

    def __init__(self) -> None:
        # A loop has an entry only while one of its calls is being written.
        self._waiting: dict[tuple[asyncio.AbstractEventLoop, Database], list[_Call]] = {}
        self._writers: set[asyncio.Task[None]] = set()

    async def enqueue(self, database: Database, request: Request, payload: Payload) -> int:
        loop = asyncio.get_running_loop()
        if (waiting := self._waiting.get((loop, database))) is not None:
            waiting.append(call := _Call(request, payload, loop.create_future()))
            return await call.run_id
        self._waiting[loop, database] = []
        try:
            work = partial(writer.add_requested, request=request, payloads=[payload])
            return (await database.atransact(work, Mode.ONE_WRITE))[0]
        finally:
            self._go_on(loop, database)

    def _go_on(
        self, loop: asyncio.AbstractEventLoop, database: Database, ended: asyncio.Task[None] | None = None
    ) -> None:
        """The others are written by a task of their own, so that no caller's cancellation affects them."""
        self._writers.discard(ended)
        if self._waiting[loop, database] and not (ended and ended.cancelled()):
            self._writers.add(task := loop.create_task(_write_some(database, self._waiting[loop, database])))
            task.add_done_callback(partial(self._go_on, loop, database))
        else:
            for call in self._waiting.pop((loop, database)):
                call.run_id.cancel()


async def _write_some(database: Database, waiting: list[_Call]) -> None:
    count, size, by_request = 0, 0, defaultdict(list)
    while count < min(len(waiting), _MOST_CALLS) and size < _MOST_TEXT:
        call, count = waiting[count], count + 1
        if not call.run_id.cancelled():
            by_request[call.request].append(call)
            size += len(call.payload.kwargs or "") + len(call.payload.meta or "")
    calls = [call for alike in by_request.values() for call in alike]
    mode = Mode.ONE_WRITE if len(by_request) == 1 else Mode.WRITE
    try:
        ids = await database.atransact(partial(_insert, by_request), mode)
    except Exception as error:
        for call in calls:
            if not call.run_id.done():
                call.run_id.set_exception(error)
    else:
        for call, run_id in zip(calls, ids, strict=True):
            if not call.run_id.done():
                call.run_id.set_result(run_id)
    del waiting[:count]


def _insert(by_request: dict[Request, list[_Call]], tx: Transaction) -> list[int]:
    return [
        run_id
        for request, calls in by_request.items()
        for run_id in writer.add_requested(tx, request, [call.payload for call in calls])
    ]
