"""The options of a task or job, checked when it is declared."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Protocol, TypedDict, TypeVar, get_args

from duly.errors import ConfigError, did_you_mean

Duration = float | timedelta
Overlap = Literal["skip", "wait", "allow"]
Missed = Literal["latest", "all"]
Interrupted = Literal["rerun", "fail"]
T = TypeVar("T")

LONGEST_NAME = 200
LONGEST_DURATION = 100 * 366 * 86400
LARGEST_NUMBER = 1_000_000_000
_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_RATE = re.compile(rf"\s*({_NUMBER})\s*/\s*({_NUMBER})?\s*({'|'.join(_SECONDS)})\s*", re.IGNORECASE)
_FASTEST, _SLOWEST = 100_000, 366 * 86400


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


@dataclass(frozen=True)
class Limit:
    """Across the cluster, at most `slots` runs at once, which start no faster than `rate`.

    With `by`, each value of that argument has a limit of its own.
    """

    name: str
    _: KW_ONLY
    slots: int | None = None
    rate: str | None = None
    burst: int = 1
    by: str | None = None

    def __post_init__(self) -> None:
        label("name", self.name)
        whole("burst", self.burst, 1)
        if self.slots is not None:
            whole("slots", self.slots, 1)
        if self.slots is None and self.rate is None:
            raise ConfigError(f"limit `{self.name}` limits nothing; give it `slots`, `rate` or both")
        if self.rate is None and self.burst != 1:
            raise ConfigError(f"limit `{self.name}` has a `burst`, which needs a `rate`")
        if self.by is not None and not (isinstance(self.by, str) and self.by.isidentifier()):
            raise ConfigError(f"`by` must be the name of one of the job's parameters, not {self.by!r}")
        if self.rate is not None and not 1 / _FASTEST <= self.interval <= _SLOWEST:
            raise ConfigError(f"`rate` must be from one a year to {_FASTEST:,} a second, not {self.rate!r}")

    @cached_property
    def interval(self) -> float:
        """The seconds between two starts."""
        if self.rate is None:
            return 0.0
        found = _RATE.fullmatch(self.rate) if isinstance(self.rate, str) else None
        if found is None or not float(found[1]):
            raise ConfigError(
                f'`rate` must be text such as "10/s", "600/m", "5/10s", "2/h" or "1000/d", not {self.rate!r}'
            )
        return float(found[2] or 1) * _SECONDS[found[3].lower()] / float(found[1])


class Named(Protocol):
    """A job."""

    name: str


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
    limit: int | Limit | Sequence[int | Limit] | None
    after: Sequence[Named | str]
    keep_result: bool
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
    limit: int | None = None  # in each process
    limits: tuple[Limit, ...] = ()
    after: tuple[str, ...] = ()
    keep_result: bool = False
    if_interrupted: Interrupted = "rerun"


_DEFAULTS = {"task": Options(), "job": Options(overlap="wait", retry=Retry())}
_KEYWORDS = {"task": TaskOptions.__optional_keys__, "job": JobOptions.__optional_keys__}


def _limits(given: object) -> tuple[int | None, tuple[Limit, ...]]:
    """The number for each process, and the limits across the cluster."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    limits = tuple(dict.fromkeys(item for item in items if isinstance(item, Limit)))
    others = [item for item in items if not isinstance(item, Limit)]
    if wrong := [item for item in others if not isinstance(item, int)]:
        raise ConfigError(f"`limit` must be a whole number, a Limit or a list of them, not {wrong[0]!r}")
    return min((whole("limit", number, 1) for number in others), default=None), limits


def _after(given: object) -> tuple[str, ...]:
    items = given if isinstance(given, list | tuple) else [given]
    names = [item if isinstance(item, str) else getattr(item, "name", None) for item in items]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(
            f"`after` must be a list of jobs or their names, not {given!r}; a task cannot be awaited"
        )
    return tuple(dict.fromkeys(label("after", name) for name in names))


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
    max_delay, timeout = given.get("max_delay"), given.get("timeout")
    limit, limits = _limits(given.get("limit"))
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
        limit=limit,
        limits=limits,
        after=_after(given.get("after", ())),
        keep_result=_choice("keep_result", given.get("keep_result", False), (True, False)),
        if_interrupted=_choice(
            "if_interrupted", given.get("if_interrupted", default.if_interrupted), get_args(Interrupted)
        ),
    )
