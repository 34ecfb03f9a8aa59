"""duly's log. Log handlers, filters and record factories are users' code, and may raise or hang.

So records are handed to them by one thread, in order, and nothing else ever waits for it for long.
"""

import atexit
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from threading import Condition, Thread, current_thread

from duly.outcomes import Failure
from duly.runtime.calling.failures import copy_for_log, failure_of

MOST_WAITING = 100_000
_IDLE_SECONDS = 1.0
_STUCK_SECONDS = 2.0


class _Delivery:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = Condition()
        self._waiting: deque[Callable[[], None]] = deque()
        self._thread: Thread | None = None
        self._dropped = 0
        self._flushing = False
        self.busy_since: float | None = None

    def add(self, deliver: Callable[[], None]) -> None:
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                self._dropped += 1
                return
            self._waiting.append(deliver)
            if self._thread is not None:
                if len(self._waiting) == 1:
                    self._changed.notify_all()
                return
            with suppress(RuntimeError):
                thread = Thread(target=self._serve, name="duly-log", daemon=True)
                thread.start()
                self._thread = thread
                return
            self._waiting.pop()
        deliver()  # No thread can start, because the interpreter is exiting.

    def _serve(self) -> None:
        while True:
            with self._changed:
                self.busy_since = None
                if (
                    not self._changed.wait_for(lambda: self._waiting or self._flushing, _IDLE_SECONDS)
                    or not self._waiting
                ):
                    self._thread, self._flushing = None, False
                    self._changed.notify_all()
                    return
                deliver, dropped, self._dropped = self._waiting.popleft(), self._dropped, 0
                self.busy_since = time.monotonic()
            if dropped:
                log.now(
                    logging.WARNING, "%d log records were dropped, because a log handler is too slow", dropped
                )
            deliver()

    def flush(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._changed:
            while self._thread not in (None, current_thread()) and time.monotonic() < deadline:
                if stuck_seconds() > _STUCK_SECONDS:
                    return
                self._flushing = True
                self._changed.notify_all()
                self._changed.wait(0.05)


_delivery = _Delivery()


def flush(seconds: float = 5.0) -> None:
    """Wait that long at most until the log has been written."""
    _delivery.flush(seconds)


def stuck_seconds() -> float:
    """For how long a log handler has been busy with one record."""
    since = _delivery.busy_since
    return 0.0 if since is None else time.monotonic() - since


class Log:
    """Like a `logging.Logger`, but it never raises or blocks. Arguments must not change afterwards."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)
        self.info = partial(self._later, logging.INFO)
        self.warning = partial(self._later, logging.WARNING)
        self.error = partial(self._later, logging.ERROR)

    def shows(self, level: int) -> bool:
        try:
            return bool(self._logger.isEnabledFor(level))
        except BaseException:
            return False

    def bug(self, error: BaseException, message: str, *arguments: object) -> None:
        """For an exception of duly's own, or from a part of the program that is not a handler."""
        self.error(message, *arguments, failure=failure_of(error, with_our_frames=True))

    def _later(
        self,
        level: int,
        message: str,
        *arguments: object,
        extra: Mapping[str, object] | None = None,
        failure: Failure | None = None,
    ) -> None:
        if self.shows(level):
            write = partial(
                self.now, level, message, *arguments, extra=extra, failure=failure, created=time.time()
            )
            _delivery.add(partial(copy_context().run, write))

    def now(
        self,
        level: int,
        message: str,
        *arguments: object,
        extra: Mapping[str, object] | None = None,
        failure: Failure | None = None,
        created: float | None = None,
    ) -> None:
        """Write in this thread, which may have to wait."""
        if not self.shows(level):
            return
        try:
            exc_info = copy_for_log(failure) if failure and failure.chain else None
            logger = self._logger
            record = logger.makeRecord(logger.name, level, __file__, 0, message, arguments, exc_info, "log")
            # `makeRecord` would refuse a name that a record factory has set.
            vars(record).update(extra or {})
            if created is not None:
                record.created, record.msecs = created, created % 1 * 1000 // 1
            if failure and failure.reported:
                record.reported = True
            if failure and failure.traceback:
                record.exc_text = failure.traceback.rstrip()
            logger.handle(record)
        except BaseException as error:
            with suppress(BaseException):
                print(
                    f"duly could not log ({failure_of(error).summary}): {message % arguments}",
                    file=sys.stderr,
                )


log = Log("duly")

atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_delivery.reset)
