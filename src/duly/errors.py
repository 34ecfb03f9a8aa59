"""The exceptions that duly raises, apart from `CronError`."""

from collections.abc import Iterable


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
