"""The options of a task or job, checked when it is declared."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict, TypeVar, get_args

from duly.errors import ConfigError, did_you_mean

Duration = float | timedelta
Overlap = Literal["skip", "wait", "allow"]
Missed = Literal["latest", "all"]
Interrupted = Literal["rerun", "fail"]
T = TypeVar("T")

LONGEST_NAME = 200
LONGEST_DURATION = 100 * 366 * 86400
LARGEST_NUMBER = 1_000_000_000


def seconds(option: str, value: object, *, zero: bool = True) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ConfigError(f"`{option}` must be seconds or a timedelta, not {value!r}")
    if not 0 <= number <= LONGEST_DURATION or (number == 0 and not zero):
        least = "zero or more" if zero else "more than zero"
        raise ConfigError(f"`{option}` must be {least}, and at most 100 years, not {value!r}")
    return float(number)


def whole(option: str, value: object, least: int = -LARGEST_NUMBER) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= LARGEST_NUMBER:
        raise ConfigError(
            f"`{option}` must be a whole number from {least} to {LARGEST_NUMBER}, not {value!r}"
        )
    return value


def timestamp(option: str, value: object) -> float:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ConfigError(
            f"`{option}` must be a datetime with a zone, such as datetime.now(UTC), not {value!r}"
        )
    return value.timestamp()


def label(option: str, value: object, *, slash: bool = False) -> str:
    """Check text that identifies something in logs and the database."""
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"`{option}` must be text that is not empty, not {value!r}")
    if len(value) > LONGEST_NAME:
        raise ConfigError(f"`{option}` has {len(value)} characters; the limit is {LONGEST_NAME}")
    if not value.isprintable():
        raise ConfigError(f"`{option}` {value!r} has a character that cannot be printed")
    if "/" in value and not slash:
        raise ConfigError(f"`{option}` {value!r} has a `/`, which is kept for the names of stored schedules")
    return str.__str__(value)  # Plain text, even if it is a member of an enum.


def _choice(option: str, value: T, allowed: tuple[object, ...]) -> T:
    if value not in allowed:
        raise ConfigError(f"`{option}` must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


@dataclass(frozen=True, slots=True, init=False)
class Retry:
    """Up to `attempts` in all, waiting `delay`, then `factor` times longer each time, at most `cap`."""

    attempts: int
    delay: float
    factor: float
    cap: float

    def __init__(
        self, attempts: int = 10, delay: Duration = 5, factor: float = 4, cap: Duration = 3600
    ) -> None:
        if isinstance(factor, bool) or not isinstance(factor, int | float) or not 1 <= factor < math.inf:
            raise ConfigError(f"`factor` must be a number, 1 or more, not {factor!r}")
        object.__setattr__(self, "attempts", whole("attempts", attempts, 1))
        object.__setattr__(self, "delay", seconds("delay", delay))
        object.__setattr__(self, "factor", float(factor))
        object.__setattr__(self, "cap", seconds("cap", cap))


class _Kwargs(TypedDict, total=False):
    kwargs: Mapping[str, Any] | None


class _SharedOptions(TypedDict, total=False):
    overlap: Overlap
    missed: Missed
    max_delay: Duration | None
    retry: Retry | None
    timeout: Duration | None
    process: bool
    jitter: Duration
    description: str


class LoopOptions(_SharedOptions, _Kwargs, total=False):
    """The keywords of `run_scheduled_loop`."""

    at_start: bool


class TaskOptions(LoopOptions, total=False):
    """The keywords of `App.local`."""

    name: str


class JobOptionsButKwargs(_SharedOptions, total=False):
    name: str
    queue: str
    priority: int
    limit: int | None
    if_interrupted: Interrupted


class JobOptions(JobOptionsButKwargs, _Kwargs, total=False):
    """The keywords of `App.job`."""


@dataclass(frozen=True, slots=True)
class Options:
    overlap: Overlap = "skip"
    missed: Missed = "latest"
    max_delay: float | None = None
    retry: Retry | None = None
    timeout: float | None = None
    process: bool = False
    jitter: float = 0.0
    at_start: bool = False
    queue: str = "default"
    priority: int = 0
    limit: int | None = None
    if_interrupted: Interrupted = "rerun"


_DEFAULTS = {"task": Options(), "job": Options(overlap="wait", retry=Retry())}
_KEYWORDS = {"task": TaskOptions.__optional_keys__, "job": JobOptions.__optional_keys__}


def check_options(kind: Literal["task", "job"], given: Mapping[str, Any]) -> Options:
    for key in given.keys() - _KEYWORDS[kind]:
        other = "job" if kind == "task" else "task"
        if key in _KEYWORDS[other]:
            raise ConfigError(f"`{key}` is an option of {other}s only, and this is a {kind}")
        if key in ("tz", "timezone", "dialect", "open_on", "if_closed", "start", "end", "times"):
            raise ConfigError(
                f'`{key}` belongs to the schedule, as in Schedule("0 9 * * *", tz="Asia/Tokyo")'
            )
        raise ConfigError(f"unknown option `{key}`{did_you_mean(key, _KEYWORDS[kind])}")
    default = _DEFAULTS[kind]
    if given.keys() <= {"name", "kwargs", "description"}:
        return default
    retry = given.get("retry", default.retry)
    if not isinstance(retry, Retry | None):
        raise ConfigError(f"`retry` must be None or a Retry, such as Retry(attempts=3), not {retry!r}")
    max_delay, timeout, limit = given.get("max_delay"), given.get("timeout"), given.get("limit")
    return Options(
        overlap=_choice("overlap", given.get("overlap", default.overlap), get_args(Overlap)),
        missed=_choice("missed", given.get("missed", default.missed), get_args(Missed)),
        max_delay=None if max_delay is None else seconds("max_delay", max_delay, zero=False),
        retry=retry,
        timeout=None if timeout is None else seconds("timeout", timeout, zero=False),
        process=_choice("process", given.get("process", False), (True, False)),
        jitter=seconds("jitter", given.get("jitter", 0)),
        at_start=_choice("at_start", given.get("at_start", False), (True, False)),
        queue=label("queue", given.get("queue", default.queue)),
        priority=whole("priority", given.get("priority", 0)),
        limit=None if limit is None else whole("limit", limit, 1),
        if_interrupted=_choice(
            "if_interrupted", given.get("if_interrupted", default.if_interrupted), get_args(Interrupted)
        ),
    )
