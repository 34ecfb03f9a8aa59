"""Database URLs: which database one names, and how to show it safely."""

import os
import re
from collections.abc import Callable

from duly.errors import ConfigError
from duly.store.database import Database

_FORMS = "sqlite:///relative.db, sqlite:////absolute.db or postgresql://user@host/name"
_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SQLITE = "sqlite:///"


def normalise(url: object, source: str) -> str:
    """The URL in one spelling, with a relative path made absolute. `source` says where it came from."""
    if not isinstance(url, str):
        raise ConfigError(f"{source} must be a URL ({_FORMS}), not a {type(url).__name__}")
    url = url.strip()
    if not url:
        raise ConfigError(f"{source} is empty; give {_FORMS}, or leave it unset")
    if scheme := _POSTGRES.match(url):
        return "postgresql://" + url[scheme.end() :]
    if url.lower().startswith(_SQLITE) and (path := url[len(_SQLITE) :]):
        if path == ":memory:":
            raise ConfigError(f"{source} is in memory, so it would lose jobs; for tests use duly.testing")
        return _SQLITE + (path if path.startswith("file:") else os.path.abspath(os.path.expanduser(path)))
    # Only the scheme is quoted: the rest may hold a password.
    start = re.match(r"[\w+]+:/+", url)
    found = f"starts with `{start[0]}`" if start else "is not a URL"
    raise ConfigError(f"{source} {found}; give {_FORMS}")


def open_database(
    url: str, app: str, *, lease: float = 30, clock: Callable[[], float] | None = None, scratch: bool = False
) -> Database:
    """A handle that connects on first use. `clock` stands in for the database's own."""
    if url.startswith(_SQLITE):
        from duly.store.sqlite import SQLite

        return SQLite(url, app, lease, clock, path=url[len(_SQLITE) :], scratch=scratch)
    try:
        from duly.store.postgres import Postgres
    except ImportError as error:
        raise ConfigError(f"PostgreSQL needs psycopg ({error}): pip install 'duly[postgres]'") from None
    return Postgres(url, app, lease, clock)
