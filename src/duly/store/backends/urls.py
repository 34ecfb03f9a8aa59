"""Database URLs, as people and hosting services write them."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, cast
from urllib.parse import unquote

from duly.errors import ConfigError
from duly.store.backends.database import Database, Settings

_FORMS = "sqlite:///relative.db, sqlite:////absolute.db or postgresql://user@host/name"
_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite(?:\+\w+)?:///(?=.)", re.IGNORECASE)
_SQLITE_PREFIX = "sqlite:///"
# Options that only tune another library's connections or pool.
_NOT_FOR_POSTGRES = {
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "socket_timeout", "async_fallback"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepare_threshold"),
}
_NOT_FOR_SQLITE = {"check_same_thread", "timeout", "detect_types", "isolation_level", "cached_statements"}
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


class _SQLAlchemyUrl(Protocol):
    @property
    def database(self) -> str | None: ...
    def render_as_string(self, hide_password: bool = ...) -> str: ...


Url = str | _SQLAlchemyUrl


class Address(NamedTuple):
    url: str  # in one spelling, which psycopg or sqlite3 accepts
    schema: str | None = None


def read_url(url: object, source: str, *, in_memory_is_fine: bool = False) -> Address:
    """`source` says where the URL came from. A relative path is made absolute."""
    if hasattr(url, "render_as_string"):
        url = _text_of(cast(_SQLAlchemyUrl, url))
    if not isinstance(url, str):
        raise ConfigError(f"{source} must be a URL ({_FORMS}), not a {type(url).__name__}")
    url = url.strip()
    if not url:
        raise ConfigError(f"{source} is empty; give {_FORMS}, or leave it unset")
    if scheme := _POSTGRES.match(url):
        if re.match(r"[^/@]*:\*\*\*@", url[scheme.end() :]):
            raise ConfigError(f"{source} has `***` for its password; pass SQLAlchemy's URL, not str(url)")
        return _postgres_address(url[scheme.end() :])
    if scheme := _SQLITE.match(url):
        path = url[scheme.end() :]
        if (
            re.match(r"(file:)?:memory:|file:(\?|$)|file:.*[?&](mode=memory|vfs=memdb)", path)
            and not in_memory_is_fine
        ):
            raise ConfigError(f"{source} is in memory, so it would lose jobs; for tests use duly.testing")
        return Address(_SQLITE_PREFIX + _sqlite_path(path, source))
    # Only the scheme is quoted: the rest may hold a password.
    start = re.match(r"[\w+]+:/+", url)
    found = f"starts with `{start[0]}`" if start else "is not a URL"
    raise ConfigError(f"{source} {found}; give {_FORMS}")


def _text_of(url: _SQLAlchemyUrl) -> str:
    """SQLAlchemy leaves a space in a password as it is, and writes one in an option as `+`."""
    text = url.render_as_string(hide_password=False)
    place, mark, query = text.partition("?")
    if place.startswith("sqlite"):
        return f"{_SQLITE_PREFIX}{url.database or ':memory:'}{mark}{query}"
    return place.replace(" ", "%20") + mark + query.replace("+", "%20")


def _postgres_address(rest: str) -> Address:
    place, _, query = rest.partition("?")
    kept, schema = [], None
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        if name == "schema":
            schema = unquote(value)
        elif name == "ssl":
            kept.append(f"sslmode={_SSL_MODES.get(value.lower(), value)}")
        elif name not in _NOT_FOR_POSTGRES:
            kept.append(option)
    return Address(f"postgresql://{place}{'?' if kept else ''}{'&'.join(kept)}", schema)


def _sqlite_path(text: str, source: str) -> str:
    if text.startswith("file:"):  # SQLite reads the options of such a URI itself.
        return text
    path, mark, query = text.partition("?")
    if mark and os.path.exists(whole := os.path.expanduser(text)):
        raise ConfigError(
            f"{source} means the file `{path}`, but there is one named `{whole}`; rename it to `{path}`"
        )
    for name in {option.partition("=")[0] for option in query.split("&") if option} - _NOT_FOR_SQLITE:
        raise ConfigError(f"{source} has the option `{name}`, which duly does not know; leave it out")
    return os.path.abspath(os.path.expanduser(path))


def open_database(
    address: Address, settings: Settings, current_url: Callable[[], str] | None = None
) -> Database:
    """A handle that connects on first use. `current_url` is asked for the password of each new connection."""
    if address.url.startswith(_SQLITE_PREFIX):
        from duly.store.backends.sqlite import SQLite

        return SQLite(address.url, settings, address.url.removeprefix(_SQLITE_PREFIX))
    try:
        from duly.store.backends.postgres import Postgres
    except ImportError as error:
        raise ConfigError(
            f"PostgreSQL needs more packages ({error}): pip install 'psycopg[binary]' greenlet"
        ) from None
    return Postgres(address.url, replace(settings, schema=settings.schema or address.schema), current_url)
