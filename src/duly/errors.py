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


class LeaseLost(RuntimeError):
    """The run has moved on (taken over or cancelled), so this attempt must roll back."""


class GiveUp(Exception):
    """A handler raises this to fail its run now, because another attempt would do no better."""


class ChildError(Exception):
    """A handler failed in its own process. The notes hold its traceback."""


def without_our_frames(error: BaseException) -> BaseException:
    """Start a handler's traceback at the handler."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__package__") == "duly.runtime":
        trace = trace.tb_next
    return error.with_traceback(trace)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suffix for an error message that names the nearest known word, if one is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""
