"""duly's own connections to PostgreSQL. Behind a pooler such as PgBouncer they keep no session state."""

import asyncio
import os
import re
import selectors
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from threading import Condition
from typing import Any, Self, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import Literal

from duly.errors import ConfigError, DatabaseUnavailable, LockTimeout
from duly.store.backends import awaiting
from duly.store.backends.postgres.transaction import CLOCK
from duly.store.backends.transaction import Row

T = TypeVar("T")

MOST_CONNECTIONS = 10
LOCK_TIMEOUT = 10.0
_LOOK_AT_THE_TIME = 0.5
_UNAMBIGUOUS = re.compile(r"postgresql://([^@/]*@)?[^@]*")
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
# Each statement is written for one index. The statistics of a queue are always out of date, so the planner
# is kept from anything else.
_PLANNER = {
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin"), "off"),
    "enable_sort": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}


class NoAnswer(psycopg.OperationalError):
    pass


def read_parameters(url: str) -> dict[str, Any]:
    """No error shows the password."""
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error as error:
        # libpq quotes the part that it dislikes. Only the name of an option cannot be a part of the password.
        cause = re.split(r'[:"]', str(error))[0].strip()
        option = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
        if option and "@" not in url.partition("?")[2]:
            cause = f"it has the option `{option[1]}`, which PostgreSQL does not know"
        raise ConfigError(f"the PostgreSQL URL is not valid: {cause}") from None
    # libpq would take a part of such a password for the host or database, and errors show those.
    odd_port = str(given.get("port", "")).strip("0123456789,")
    if odd_port or not _UNAMBIGUOUS.fullmatch(url.partition("?")[0]):
        raise ConfigError(
            "the PostgreSQL URL is not valid: in a password, write `@` as %40, `/` as %2F and `?` as %3F"
        )
    return given


def _take_settings_from_options(parameters: dict[str, Any]) -> dict[str, str]:
    """PgBouncer refuses a role or search path in `options`, so duly sets them itself."""
    settings = {}

    def take(option: re.Match[str]) -> str:
        settings[option[1]] = re.sub(r"\\(.)", r"\1", option[2])
        return ""

    options = parameters.pop("options", "")
    if rest := re.sub(r"(?<!\S)(?:-c\s*|--)(role|search_path)=((?:\\.|\S)+)", take, options).strip():
        parameters["options"] = rest
    return settings


def _set_all(settings: dict[str, str], *, for_transaction: bool) -> str:
    calls = (
        f"set_config('{name}', {Literal(value).as_string()}, {for_transaction})"
        for name, value in settings.items()
    )
    return ", ".join(calls)


class Connection(psycopg.Connection[Row]):
    """Gives up on a silent server, whose kernel may go on answering keepalives."""

    through_pooler = False
    waits_on_loop = False
    seconds_to_answer: float | None = None
    has_gone_silent: Callable[[], bool] = bool

    @classmethod
    def open(cls, url: str, *, timeout: float, lease: float) -> Self:
        parameters = {
            "connect_timeout": max(2, min(10, int(lease / 3))),
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 3,
            "tcp_user_timeout": 30_000,
            "fallback_application_name": "duly",
        } | read_parameters(url)
        settings = _take_settings_from_options(parameters) | _PLANNER
        settings |= {
            "statement_timeout": f"{timeout * 1000:.0f}",
            "lock_timeout": f"{min(LOCK_TIMEOUT, timeout * 0.9) * 1000:.0f}",
            # A frozen process must not keep its row locks for longer than it keeps its lease.
            "idle_in_transaction_session_timeout": f"{min(max(lease, 2), 600) * 1000:.0f}",
        }
        parameters["client_encoding"] = "utf8"
        connection = cls.connect(autocommit=True, prepare_threshold=None, **parameters)  # type: ignore[arg-type]
        try:
            connection._set_up(settings, timeout)
        except BaseException:
            connection.close()
            raise
        return connection

    def _set_up(self, settings: dict[str, str], timeout: float) -> None:
        self.seconds_to_answer = timeout + min(timeout / 4, 1)
        self._cursor = psycopg.RawCursor(self)
        self._selector = _Selector()
        self._selector.register(self.fileno(), selectors.EVENT_READ)
        # A pooler invents the process id that it gives in the handshake.
        self.through_pooler = self.run("SELECT pg_backend_pid()", []) != [(self.info.backend_pid,)]
        self._on_begin = f"SELECT {CLOCK}"
        if self.through_pooler:
            self._on_begin += f", {_set_all(settings, for_transaction=True)}"
        else:
            settings["default_transaction_isolation"] = "read committed"
            self.run(f"SELECT {_set_all(settings, for_transaction=False)}", [])
            self.prepare_threshold, self.prepared_max = 0, 300

    def begin(self, isolation: str) -> float:
        """Gives the database's time."""
        cursor = self._cursor.execute(f"BEGIN ISOLATION LEVEL {isolation}; {self._on_begin}", prepare=False)
        cursor.nextset()
        return float(cursor.fetchall()[0][0])

    def run(self, sql: str, values: list[Any]) -> list[Row]:
        try:
            cursor = self._cursor.execute(sql, values or None, binary=True, prepare=None if values else False)
        except psycopg.errors.LockNotAvailable:
            raise LockTimeout(
                "another open transaction has locked a row or table of duly's for too long; if that "
                "transaction is yours, pass its connection with `using(connection=...)`, or commit it first"
            ) from None
        return [] if cursor.rownumber is None else cursor.fetchall()

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        if self.waits_on_loop:
            return awaiting.wait_for(_wait_on_loop(self._in_time(gen), self.fileno()))
        return super().wait(self._in_time(gen), *args, **kwargs)

    def _in_time(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        began = time.monotonic()
        try:
            state = next(steps)
            while True:
                ready = yield state
                if not ready and self.seconds_to_answer is not None:
                    waited = time.monotonic() - began
                    if waited > self.seconds_to_answer or (waited > 1 and self.has_gone_silent()):
                        raise NoAnswer(f"no answer in {waited:.0f} s")
                state = steps.send(ready)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def was_dropped(self) -> bool:
        """An idle connection only has something to read when the server has closed it."""
        return bool(self._selector.select(0))


async def _wait_on_loop(steps: Generator[Any, Any, T], socket: int) -> T:
    """psycopg's steps say whether they wait to read or to write, and are told what became possible."""
    loop = asyncio.get_running_loop()
    try:
        wanted = next(steps)
        while True:
            ready: asyncio.Future[int] = loop.create_future()
            timer = loop.call_later(_LOOK_AT_THE_TIME, _set_once, ready, 0)
            if wanted & selectors.EVENT_READ:
                loop.add_reader(socket, _set_once, ready, selectors.EVENT_READ)
            if wanted & selectors.EVENT_WRITE:
                loop.add_writer(socket, _set_once, ready, selectors.EVENT_WRITE)
            try:
                await ready
            finally:
                timer.cancel()
                if wanted & selectors.EVENT_READ:
                    loop.remove_reader(socket)
                if wanted & selectors.EVENT_WRITE:
                    loop.remove_writer(socket)
            wanted = steps.send(ready.result())
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def _set_once(future: asyncio.Future[int], value: int) -> None:
    if not future.done():
        future.set_result(value)


class Pool:
    """Keeps idle connections.

    psycopg_pool does not serve: it connects in threads of its own, so a caller waits out its whole timeout
    and is then not told the cause, and those threads do not survive a web server's fork.
    """

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: list[Connection] = []
        self._opened = 0
        self._changed = Condition()

    def borrow_idle(self) -> Connection | None:
        """It never waits."""
        if self._pid != os.getpid():
            self._reset()  # The parent's connections are left alone: closing one would end its session.
        with suppress(IndexError):
            while (connection := self._idle.pop()).has_gone_silent() or connection.was_dropped():
                connection.close()
                self.give_back(connection)
            return connection
        return None

    def borrow(self, timeout: float) -> Connection:
        while (connection := self.borrow_idle()) is None:
            with self._changed:
                if not self._changed.wait_for(lambda: self._idle or self._opened < MOST_CONNECTIONS, timeout):
                    raise DatabaseUnavailable(
                        f"all {MOST_CONNECTIONS} connections stayed busy for {timeout:g} s"
                    )
                if self._idle:
                    continue
                self._opened += 1
            try:
                return self._connect()
            except BaseException:
                self.give_back(None)
                raise
        return connection

    def give_back(self, connection: Connection | None) -> None:
        with self._changed:
            if connection is None or connection.closed:
                self._opened -= 1
            else:
                self._idle.append(connection)
            self._changed.notify()

    def close(self) -> None:
        while connection := self.borrow_idle():
            connection.close()
            self.give_back(connection)
