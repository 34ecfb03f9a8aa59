"""Importing a program only for its declarations, as the command line and child processes do."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

only_importing = ContextVar("only_importing", default=False)


@contextmanager
def importing() -> Iterator[None]:
    token = only_importing.set(True)
    try:
        yield
    finally:
        only_importing.reset(token)
