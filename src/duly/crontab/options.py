"""Reads the comment that sets a line's options: `# duly: name=backup timeout=1h`."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from duly.errors import ConfigError, did_you_mean
from duly.options import Retry, label
from duly.schedule import parse_duration

_YES_OR_NO = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def read_seconds(text: str) -> float:
    """`90s`, `1h30m`, or a bare number of seconds."""
    return parse_duration(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text).total_seconds()


def _seconds_or_none(text: str) -> float | None:
    return None if text.lower() == "none" else read_seconds(text)


def _yes_or_no(text: str) -> bool:
    if text.lower() not in _YES_OR_NO:
        raise ConfigError(f"write `yes` or `no`, not `{text}`")
    return _YES_OR_NO[text.lower()]


def _attempts(text: str) -> Retry:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ConfigError(f"write the number of attempts in all, not `{text}`")
    return Retry(attempts=int(text))


_READERS: dict[str, Callable[[str], object]] = {
    "name": lambda text: label("name", text),
    "description": str,
    "timeout": _seconds_or_none,
    "jitter": read_seconds,
    "max_delay": _seconds_or_none,
    "overlap": str.lower,
    "missed": str.lower,
    "retry": _attempts,
    "at_start": _yes_or_no,
    "local": _yes_or_no,
    "open_on": str,
    "if_closed": str.lower,
}
# As under cron, a line does not run at noon because duly was down at 03:00.
_USUAL_MAX_DELAY = 3 * 3600
# A line with one of these says for itself what becomes of a late tick.
_ABOUT_LATE_TICKS = frozenset({"missed", "overlap", "max_delay"})
_AS_A_JOB = {"overlap": "skip", "retry": None, "if_interrupted": "fail"}


def with_defaults(options: Mapping[str, Any], *, shared: bool) -> dict[str, Any]:
    """The keywords for a line's job or task."""
    late = {"max_delay": _USUAL_MAX_DELAY} if _ABOUT_LATE_TICKS.isdisjoint(options) else {}
    return {**(_AS_A_JOB if shared else {}), **late, **options}


def read_options(text: str, earlier: dict[str, Any]) -> dict[str, Any]:
    """`earlier`, with the options in `text`, which is what follows `duly:`."""
    options = dict(earlier)
    try:
        words = shlex.split(text)
    except ValueError:
        raise ConfigError("the options have a quote that is not closed, or end in a backslash") from None
    for word in words:
        key, equals, value = word.removesuffix(",").partition("=")
        key = key.lower().replace("-", "_")
        if not (key and equals and value):
            raise ConfigError(
                f"write `{word}` as option=value, with no spaces, or quote a value that has them"
            )
        if key not in _READERS:
            hint = did_you_mean(key, _READERS) or f"; the options are {', '.join(_READERS)}"
            raise ConfigError(f"unknown option `{key}`{hint}")
        if key in options:
            raise ConfigError(f"option `{key}` is set twice for one line")
        try:
            options[key] = _READERS[key](value)
        except ValueError as error:
            raise ConfigError(f"option `{key}`: {error}") from None
    return options
