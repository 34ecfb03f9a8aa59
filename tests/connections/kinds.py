"""Every kind of connection that a caller may pass, behind one async interface."""

import inspect
import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial
from uuid import uuid4

import aiosqlite
import asyncpg
import psycopg
import psycopg2
import psycopg2.extras
from psycopg.rows import dict_row
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker


async def done(result):
    return await result if inspect.isawaitable(result) else result


class Db:
    """A driver's own connection, which begins a transaction by itself."""

    def __init__(self, connection, *, is_async):
        self.connection = connection
        self.is_async = is_async

    async def execute(self, statement):
        await done((self.connection if self.is_async else self.connection.cursor()).execute(statement))

    async def commit(self):
        await done(self.connection.commit())

    async def rollback(self):
        await done(self.connection.rollback())

    async def close(self):
        await done(self.connection.close())

    async def savepoint(self):
        """Gives the functions that keep it and undo it."""
        await self.execute("SAVEPOINT mine")
        return partial(self.execute, "RELEASE mine"), partial(self.execute, "ROLLBACK TO mine")

    async def call(self, owner, method, *arguments, **keywords):
        """The method, or its async twin if this connection needs that."""
        return await done(getattr(owner, "a" * self.is_async + method)(*arguments, **keywords))


class AsyncpgDb(Db):
    async def commit(self):
        await self.execute("COMMIT AND CHAIN")

    async def rollback(self):
        await self.execute("ROLLBACK AND CHAIN")


class SQLAlchemyDb(Db):
    async def execute(self, statement):
        await done(self.connection.execute(text(statement)))

    async def savepoint(self):
        nested = await done(self.connection.begin_nested())
        return lambda: done(nested.commit()), lambda: done(nested.rollback())


def path_of(url):
    return url.removeprefix("sqlite:///")


@asynccontextmanager
async def open_sqlite3(url, autocommit):
    with closing(sqlite3.connect(path_of(url), isolation_level=None if autocommit else "")) as connection:
        connection.row_factory = sqlite3.Row
        yield Db(connection, is_async=False)


@asynccontextmanager
async def open_aiosqlite(url, autocommit):
    async with aiosqlite.connect(path_of(url), isolation_level=None if autocommit else "") as connection:
        yield Db(connection, is_async=True)


@asynccontextmanager
async def open_psycopg(url, autocommit):
    with closing(psycopg.connect(url, autocommit=autocommit, **_PSYCOPG, row_factory=dict_row)) as connection:
        yield Db(connection, is_async=False)


@asynccontextmanager
async def open_async_psycopg(url, autocommit):
    connection = await psycopg.AsyncConnection.connect(url, autocommit=autocommit, **_PSYCOPG)
    try:
        yield Db(connection, is_async=True)
    finally:
        await connection.close()


@asynccontextmanager
async def open_psycopg2(url, autocommit):
    with closing(psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)) as connection:
        connection.autocommit = autocommit
        yield Db(connection, is_async=False)


@asynccontextmanager
async def open_asyncpg(url, autocommit):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        if not autocommit:
            await connection.execute("BEGIN")
        yield AsyncpgDb(connection, is_async=True)
    finally:
        connection.terminate()


@asynccontextmanager
async def open_pooled_asyncpg(url, autocommit):
    pool = await asyncpg.create_pool(url, min_size=1, statement_cache_size=0)
    try:
        connection = await pool.acquire()
        if not autocommit:
            await connection.execute("BEGIN")
        yield AsyncpgDb(connection, is_async=True)
    finally:
        pool.terminate()


# What each driver's own manual asks for behind PgBouncer.
_PSYCOPG = {"prepare_threshold": None}
_CONNECT_ARGS = {
    "psycopg": _PSYCOPG,
    "asyncpg": {
        "statement_cache_size": 0,
        "prepared_statement_cache_size": 0,
        "prepared_statement_name_func": lambda: f"_{uuid4().hex}",
    },
}
_FROM_ENGINE = {
    "Session": Session,
    "scoped_session": lambda engine: scoped_session(sessionmaker(engine)),
    "Connection": lambda engine: engine.connect(),
    "AsyncSession": AsyncSession,
    "async_scoped_session": lambda engine: async_scoped_session(async_sessionmaker(engine), lambda: 1),
    "AsyncConnection": lambda engine: engine.connect(),
}


@asynccontextmanager
async def open_sqlalchemy(form, driver, url, autocommit):
    is_async = "async" in form.lower()
    engine = (create_async_engine if is_async else create_engine)(
        url.replace(":", f"+{driver}:", 1),
        connect_args=_CONNECT_ARGS.get(driver, {}),
        **{"isolation_level": "AUTOCOMMIT"} if autocommit else {},
    )
    if url.startswith("sqlite") and form.endswith("Connection") and not autocommit:
        _begin_as_the_sqlalchemy_manual_says(getattr(engine, "sync_engine", engine))
    connection = await done(_FROM_ENGINE[form](engine))
    try:
        yield SQLAlchemyDb(connection, is_async=is_async)
    finally:
        await done(connection.close())
        await done(engine.dispose())


def _begin_as_the_sqlalchemy_manual_says(engine):
    event.listen(engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))


def _sqlalchemy(drivers, async_drivers):
    """The scoped sessions only stand for another session, so one driver is enough for them."""
    return {
        f"{form}-{driver}": partial(open_sqlalchemy, form, driver)
        for form in _FROM_ENGINE
        for driver in (async_drivers if "async" in form.lower() else drivers)[: 1 if "scoped" in form else 2]
    }


ON_SQLITE = {"sqlite3": open_sqlite3, "aiosqlite": open_aiosqlite} | _sqlalchemy(["pysqlite"], ["aiosqlite"])
ON_POSTGRES = {
    "psycopg": open_psycopg,
    "async-psycopg": open_async_psycopg,
    "psycopg2": open_psycopg2,
    "asyncpg": open_asyncpg,
    "pooled-asyncpg": open_pooled_asyncpg,
} | _sqlalchemy(["psycopg2", "psycopg"], ["asyncpg", "psycopg"])
