"""What a framework can do for the app that runs inside it."""

from contextlib import AbstractContextManager, nullcontext


class Host:
    """Subclass this and pass `App(host=...)`. It must be picklable if any handler has `process=True`."""

    def database(self) -> str | None:
        """The database URL, if none is given to the app. Asked on each use, as test runners swap it."""
        return None

    def connection(self, given: object | None) -> object | None:
        """The sqlite3 or psycopg connection whose transaction a call should join, if any."""
        return given

    def attempt(self) -> AbstractContextManager[object]:
        """Entered around each call of a `def` handler, in its thread or process."""
        return nullcontext()

    async def after_async_attempt(self) -> None:
        """Awaited after each call of an `async def` handler, however it ended."""

    def prepare_process(self) -> None:
        """Called in a child process before the handler's module is imported."""
