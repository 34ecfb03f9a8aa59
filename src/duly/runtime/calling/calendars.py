"""Asking a schedule's calendar, which is users' code, without letting it stop the other schedules."""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from duly.errors import ScheduleError
from duly.policy import RECHECK_BROKEN
from duly.runtime.calling.failures import failure_of
from duly.runtime.threads import DaemonThreads

T = TypeVar("T")

_PATIENCE = 0.5
_PATIENCE_IN_A_SIMULATION = 10.0
_RECHECK_SLOW = 1.0
_SLOW = "its calendar is taking long to answer"

# Virtual time would run on while a calendar was still thinking.
simulations: set[object] = set()
_threads = DaemonThreads()


def _calendar_error(error: BaseException) -> ScheduleError:
    return ScheduleError(f"its calendar failed: {failure_of(error).summary}", RECHECK_BROKEN)


def ask_here(question: Callable[[], T]) -> T:
    """For a caller who can wait, outside any transaction."""
    try:
        return question()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise _calendar_error(error) from None


class CalendarCalls:
    """One question at a time. A slow answer is kept for when the same question is asked again."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._unread: tuple[Hashable, Future[Any]] | None = None

    def ask(self, key: Hashable, question: Callable[[], T]) -> T:
        with self._lock:
            if self._unread is None or (self._unread[0] != key and self._unread[1].done()):
                self._unread = key, Future()
                _threads.start(partial(copy_context().run, _answer, question, self._unread[1]))
                wait([self._unread[1]], _PATIENCE_IN_A_SIMULATION if simulations else _PATIENCE)
            asked, answer = self._unread
            if asked != key or not answer.done():
                raise ScheduleError(_SLOW, _RECHECK_SLOW)
            self._unread = None
        return answer.result()  # type: ignore[no-any-return]


def _answer(question: Callable[[], T], answer: Future[T]) -> None:
    try:
        answer.set_result(question())
    except BaseException as error:
        answer.set_exception(_calendar_error(error))


def _after_fork() -> None:
    global _threads
    _threads = DaemonThreads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
