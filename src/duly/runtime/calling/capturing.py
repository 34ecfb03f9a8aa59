"""Keeping what a job's handler logs.

A log handler of our own would change the program's logging: `basicConfig` and the last-resort handler both
act only while there is none. So duly wraps `Logger.callHandlers`, as error trackers do. It sees records after
the program's own filters, which may have taken secrets out of it.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from time import gmtime

from duly.runtime.calling.notes import Notes

# It gives the notes of the attempt that this task or thread is a part of.
current: ContextVar[Callable[[], Notes] | None] = ContextVar("duly attempt", default=None)

_formatter = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%SZ")
_formatter.converter = gmtime


@cache
def install() -> None:
    call_handlers = logging.Logger.callHandlers

    @wraps(call_handlers)
    def call_handlers_and_keep(self: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(self, record)
        if (notes := current.get()) is not None:
            with suppress(BaseException):  # The record's arguments are users' code.
                _keep(record, notes)

    logging.Logger.callHandlers = call_handlers_and_keep  # type: ignore[method-assign]


def _keep(record: logging.LogRecord, notes: Callable[[], Notes]) -> None:
    if record.name.partition(".")[0] != "duly":
        copy = object.__new__(logging.LogRecord)  # Formatting changes a record.
        vars(copy).update(vars(record))
        notes().add_output(_formatter.format(copy) + "\n")
