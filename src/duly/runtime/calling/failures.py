"""Turning an exception into plain data, and that data into a harmless copy for the log.

An exception keeps alive its frames and its own attributes, and with them any lock or cursor that the
handler had. Its methods are users' code too, and may raise.
"""

import builtins
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import dropwhile
from types import TracebackType
from typing import TypeVar

from duly.errors import DamagedRow, GiveUp, RetryAfter
from duly.outcomes import Failure, Frame, Raised

T = TypeVar("T")

LONGEST_SUMMARY = 1000
LONGEST_TRACEBACK = 16_000
_MOST_FRAMES = 100
_MOST_CAUSES = 10
# These cannot be made from a message alone, or are not printed as their message.
_SPECIAL_BASES = (BaseExceptionGroup, SyntaxError, UnicodeError)
_GET_FRAME = compile("get_frame()", "", "eval")
_TRACEBACK = BaseException.__dict__["__traceback__"]  # A subclass cannot override this one.


def _or_else(function: Callable[[], T], otherwise: T) -> T:
    try:
        return function()
    except BaseException:
        return otherwise


def shorten(text: str, limit: int) -> str:
    """Text of about that length at most, which any database can store."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [... {len(text) - limit:,} characters cut ...] {text[-limit // 2 :]}"
    return str.encode(text, errors="backslashreplace").decode().replace("\0", "\\x00")


def failure_of(error: BaseException, *, with_our_frames: bool = False) -> Failure:
    """After this the exception has no frames. The caller must not keep it."""
    trace = _TRACEBACK.__get__(error)
    while not with_our_frames and trace and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    chain = tuple(
        _describe(link, trace if link is error else _TRACEBACK.__get__(link)) for link in _chain(error)
    )
    plain = f"{chain[0].name}: {chain[0].message}"
    summary = _or_else(lambda: "".join(traceback.format_exception_only(type(error), error)).strip(), plain)
    details = _or_else(lambda: "".join(traceback.format_exception(type(error), error, trace)), "")
    details = details or _or_else(lambda: "".join(traceback.format_tb(trace)), "") + plain
    retriable = not _or_else(lambda: _is_final(error), False)
    retry_after = _or_else(lambda: _retry_after(error), None)
    for link in _chain(error):
        with suppress(BaseException):
            traceback.clear_frames(_TRACEBACK.__get__(link))
        _TRACEBACK.__set__(link, None)
    return Failure(
        shorten(summary, LONGEST_SUMMARY), shorten(details, LONGEST_TRACEBACK), retriable, chain, retry_after
    )


def _is_final(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # As a TaskGroup raises.
        return all(map(_is_final, error.exceptions))
    return isinstance(error, GiveUp | DamagedRow)


def _retry_after(error: BaseException) -> float | None:
    if isinstance(error, BaseExceptionGroup):
        waits = [wait for wait in map(_retry_after, error.exceptions) if wait is not None]
        return max(waits) if len(waits) == len(error.exceptions) else None
    return (
        RetryAfter(error.seconds).seconds if isinstance(error, RetryAfter) else None
    )  # It may have been changed.


def _chain(error: BaseException) -> Iterator[BaseException]:
    def cause_of(link: BaseException) -> BaseException | None:
        if link.__cause__ is not None or link.__suppress_context__:
            return link.__cause__
        return link.exceptions[0] if isinstance(link, BaseExceptionGroup) else link.__context__

    link: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if link is None or not issubclass(type(link), BaseException):
            return
        yield link
        link = _or_else(lambda: cause_of(link), None)  # type: ignore[arg-type]  # noqa: B023


def _describe(error: BaseException, trace: TracebackType | None) -> Raised:
    kind = type(error)
    bases = (base for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base)
    base = next(dropwhile(lambda base: issubclass(base, _SPECIAL_BASES), bases))
    frames = [
        Frame(frame.f_code.co_filename, line or 1, frame.f_code.co_name, str(frame.f_globals.get("__name__")))
        for frame, line in traceback.walk_tb(trace)
    ]
    message = shorten(_or_else(lambda: str(error), "<exception str() failed>"), LONGEST_SUMMARY)
    module = _or_else(lambda: str(kind.__module__), "")
    return Raised(module, kind.__qualname__, base.__name__, message, tuple(frames[-_MOST_FRAMES:]))


def copy_for_log(failure: Failure) -> tuple[type[BaseException], BaseException, TracebackType | None]:
    """An `exc_info` with the same names, messages and lines, so that error trackers can read it."""
    copy = None
    for raised in reversed(failure.chain):
        cause, copy = copy, _class_like(raised.module, raised.name, raised.builtin_base)(raised.message)
        copy.__cause__, trace = cause, None
        for file, line, function, module in reversed(raised.frames):
            code = _GET_FRAME.replace(co_filename=file, co_name=function, co_firstlineno=line)
            trace = TracebackType(
                trace, eval(code, {"__name__": module, "get_frame": sys._getframe}), -1, line
            )
        copy.__traceback__ = trace
    assert copy is not None
    return _real_class(failure.chain[0]) or type(copy), copy, copy.__traceback__


@lru_cache(maxsize=256)
def _class_like(module: str, name: str, base: str) -> type[BaseException]:
    members = {"__module__": module, "__qualname__": name, "__str__": BaseException.__str__}
    return type(name.rpartition(".")[2], (getattr(builtins, base),), members)


def _real_class(raised: Raised) -> type[BaseException] | None:
    found = getattr(sys.modules.get(raised.module), "__dict__", {}).get(raised.name)
    return found if isinstance(found, type) and issubclass(found, BaseException) else None
