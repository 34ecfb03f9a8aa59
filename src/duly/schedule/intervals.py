"""Even intervals, and the `1h30m` way of writing them."""

import re
from datetime import UTC, datetime, timedelta

from duly.cron import CronError
from duly.cron.timeline import Timeline, require_aware
from duly.cron.zones import END_OF_TIME, SECOND, START_OF_TIME

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_UNITS = {"d": ("day", 86400), "h": ("hour", 3600), "m": ("minute", 60), "s": ("second", 1)}
_PART = r"\s*([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([dhms])"
_FIRST_SECOND, _LAST_SECOND = (START_OF_TIME - EPOCH) // SECOND, (END_OF_TIME - EPOCH) // SECOND


def parse_duration(text: str) -> timedelta:
    """Reads `90s`, `1h30m` or `2d`. Raises `CronError`, a `ValueError`, for anything else."""
    lowered = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", lowered):
        raise CronError(
            f"invalid duration {text[:100]!r}: write numbers with the units d, h, m and s, "
            "such as `90s`, `1h30m` or `2d`"
        )
    try:
        return timedelta(seconds=sum(float(n) * _UNITS[unit][1] for n, unit in re.findall(_PART, lowered)))
    except OverflowError:
        raise CronError(f"invalid duration {text[:100]!r}: it is too long; use a smaller number") from None


def epoch_second(t: datetime) -> int:
    """The whole seconds from the Unix epoch to `t`, rounded down."""
    elapsed = require_aware(t) - EPOCH
    return elapsed.days * 86400 + elapsed.seconds


def last_second_before(t: datetime) -> int:
    elapsed = require_aware(t) - EPOCH
    return elapsed.days * 86400 + elapsed.seconds - (elapsed.microseconds == 0)


class Interval(Timeline):
    """Every multiple of a period from a start, or else from the Unix epoch, so that all processes agree."""

    __slots__ = ("origin", "seconds", "start")

    def __init__(self, period: timedelta, start: datetime | None = None) -> None:
        if period < SECOND or period.microseconds:
            raise CronError(
                f"an interval must be whole seconds and at least 1, not {period.total_seconds():g}; "
                "write one such as `@every 90s`, or `disabled` for none"
            )
        self.seconds = period // SECOND
        if self.seconds > _LAST_SECOND:
            raise CronError("that interval ends after the year 9999; to switch it off, write `disabled`")
        self.start = start
        self.origin = epoch_second(start) if start else 0

    def counted_from(self, start: datetime | None) -> "Interval":
        return Interval(SECOND * self.seconds, start)

    def next_after(self, t: datetime) -> datetime | None:
        second = self._at_or_before(max(epoch_second(t), _FIRST_SECOND - 1)) + self.seconds
        return EPOCH + SECOND * second if second <= _LAST_SECOND else None

    def prev_before(self, t: datetime) -> datetime | None:
        second = self._at_or_before(min(last_second_before(t), _LAST_SECOND))
        return EPOCH + SECOND * second if second >= _FIRST_SECOND else None

    def count(self, a: datetime, b: datetime) -> int:
        start, end = max(epoch_second(a), _FIRST_SECOND - 1), min(epoch_second(b), _LAST_SECOND)
        return max((self._at_or_before(end) - self._at_or_before(start)) // self.seconds, 0)

    def describe(self) -> str:
        parts = [f"{n} {_UNITS[unit][0]}{'s' * (n > 1)}" for n, unit in self._parts()]
        length = parts[0].removeprefix("1 ") if len(parts) == 1 else " ".join(parts)
        # A period that divides the hour starts where anyone would guess.
        from_epoch = not self.start and 3600 % self.seconds
        return f"Every {length}" + (", counted from 1970-01-01 00:00 UTC" if from_epoch else "")

    def __str__(self) -> str:
        return "@every " + "".join(f"{n}{unit}" for n, unit in self._parts())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Interval) and (self.seconds, self.origin) == (other.seconds, other.origin)

    def __hash__(self) -> int:
        return self.seconds

    def _at_or_before(self, second: int) -> int:
        return second - (second - self.origin) % self.seconds

    def _parts(self) -> list[tuple[int, str]]:
        parts, left = [], self.seconds
        for unit, (_, size) in _UNITS.items():
            n, left = divmod(left, size)
            if n:
                parts.append((n, unit))
        return parts
