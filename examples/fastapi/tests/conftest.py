"""Each test gets an empty database of its own, on the server that DATABASE_URL names."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
from fastapi.testclient import TestClient
from main import api
from shop.db import Session, engine
from shop.jobs import app
from shop.models import Base
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from duly.testing import Simulation


def blocking_engine(url, **options):
    return create_engine(url.set(drivername="postgresql+psycopg"), poolclass=NullPool, **options)


@pytest.fixture
def database():
    url = engine.url.set(database=f"test_{uuid4().hex}")
    with blocking_engine(engine.url, isolation_level="AUTOCOMMIT").connect() as server:
        server.execute(text(f"CREATE DATABASE {url.database}"))
        Base.metadata.create_all(blocking_engine(url))
        # No pool: the test, the client and the simulation each have an event loop of their own.
        Session.configure(bind=create_async_engine(url, poolclass=NullPool))
        yield url
        server.execute(text(f"DROP DATABASE {url.database} WITH (FORCE)"))


@pytest.fixture
def sim(database):
    with Simulation(app, datetime(2027, 1, 1, tzinfo=UTC), database=database, freeze=True) as sim:
        yield sim


@pytest.fixture
def client(sim):
    with TestClient(api) as client:
        yield client
