"""What a framework can do for the app that runs inside it."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import TypeVar

T = TypeVar("T")


class Host:
    """Subclass this and pass `App(host=...)`. It must be picklable if any handler has `process=True`."""

    # Whether new tables on PostgreSQL go beside the host's own, rather than in the schema `duly`.
    shares_schema = False

    def database(self) -> str | None:
        """The database URL, if none is given to the app. Asked on each use: tests and passwords change it."""
        return None

    def is_testing(self) -> bool:
        """Whether the database is a test's, in which tables that vanish may be made again."""
        return False

    def connection(self, given: object | None) -> object | None:
        """The connection whose transaction a call should join, if any."""
        return given

    def in_transaction(self) -> bool:
        """Whether the caller is inside one of the host's transactions."""
        return False

    def on_commit(self, action: Callable[[], object]) -> None:
        """Call `action` if and when the caller's transaction commits."""
        action()

    async def to_thread(self, function: Callable[[], T]) -> T:
        """Make a blocking call for a coroutine, in the thread that holds its transaction."""
        return await asyncio.to_thread(function)

    def attempt(self) -> AbstractContextManager[object]:
        """Entered around each call of a `def` handler, in its thread or process."""
        return nullcontext()

    def async_attempt(self) -> AbstractAsyncContextManager[object]:
        """Entered around each call of an `async def` handler."""
        return nullcontext()

    def simulation(self) -> AbstractContextManager[object]:
        """Entered around a simulation on a scratch database, in the test's own thread."""
        return nullcontext()

    def prepare_process(self) -> None:
        """Called in a child process before the handler's module is imported."""
