"""The exceptions that duly raises, apart from `CronError`."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any


class ConfigError(ValueError):
    """An option, argument or request that cannot be honoured. Nothing was changed."""


class NotFound(LookupError):
    """No task, job, schedule or run goes by that name or id."""


class DatabaseError(RuntimeError):
    """The database cannot be used."""


class DatabaseUnavailable(DatabaseError):
    """The database is down, locked or full, so trying again later may work."""


class LockTimeout(DatabaseUnavailable):
    """Another transaction has held a lock for too long."""


class DamagedRow(ValueError):
    """A stored value cannot be read, because something other than duly has changed it."""


class LeaseLost(RuntimeError):
    """The run has moved on (taken over or cancelled), so this attempt must roll back."""


class GiveUp(Exception):
    """A handler raises this to fail its run now, because another attempt would do no better."""


class RetryAfter(Exception):
    """A handler raises this to have its run started again after `duration`. It costs no attempt."""

    def __init__(self, duration: float | timedelta) -> None:
        super().__init__(duration)
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds < 4e9:
            raise ConfigError(
                f"RetryAfter needs seconds or a timedelta, of at most 100 years, not {duration!r}"
            )
        self.seconds = max(float(seconds), 0.0)  # A time from a server's reply may have passed already.


class RunFailed(Exception):
    """The run whose result was asked for has ended without success. `run` is its record."""

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


class ScheduleError(Exception):
    """A schedule's calendar raised an exception, or is slow to answer. Try again after `wait` seconds."""

    def __init__(self, reason: str, wait: float) -> None:
        super().__init__(reason)
        self.wait = wait


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suffix for an error message that names the nearest known word, if one is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""
