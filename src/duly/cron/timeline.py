"""The look-ups that every kind of schedule offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from duly.cron.zones import END_OF_TIME


def require_aware(t: datetime) -> datetime:
    if not isinstance(t, datetime):
        raise TypeError(f"expected an aware datetime, such as datetime.now(UTC), not {t!r}")
    if t.tzinfo is not UTC and t.utcoffset() is None:
        raise ValueError(
            f"{t.isoformat()} is a naive datetime, which names no instant; give it a time zone, "
            "as in datetime.now(UTC) or t.replace(tzinfo=ZoneInfo('Europe/Paris'))"
        )
    return t


class Timeline(ABC):
    """A set of fire times. Arguments are aware datetimes in any zone; results are whole seconds in UTC."""

    __slots__ = ()

    @abstractmethod
    def next_after(self, t: datetime) -> datetime | None:
        """The nearest fire time strictly after `t`, or `None` when there is none."""

    @abstractmethod
    def prev_before(self, t: datetime) -> datetime | None:
        """The nearest fire time strictly before `t`, or `None` when there is none."""

    @abstractmethod
    def count(self, a: datetime, b: datetime) -> int:
        """The number of fire times with `a < t <= b`, found without visiting each."""

    def upcoming(self, t: datetime | None = None) -> Iterator[datetime]:
        """The fire times after `t`, or after now, soonest first."""
        return self._walk(datetime.now(UTC) if t is None else require_aware(t), 1)

    def preceding(self, t: datetime | None = None) -> Iterator[datetime]:
        """The fire times before `t`, or before now, latest first."""
        return self._walk(datetime.now(UTC) if t is None else require_aware(t), -1)

    def between(self, a: datetime, b: datetime) -> list[datetime]:
        """The fire times with `a < t <= b`, in order."""
        return list(takewhile(require_aware(b).__ge__, self.upcoming(require_aware(a))))

    def matches(self, t: datetime) -> bool:
        """Whether `t` is a fire time."""
        # Subtraction, because `==` between zones is always false in a repeated hour.
        if (require_aware(t) - END_OF_TIME.replace(microsecond=0)).microseconds:
            return False
        try:
            just_before = t.astimezone(UTC) - timedelta.resolution
        except OverflowError:  # The very first instant, or beyond either end of time.
            fire = self.prev_before(t + timedelta.resolution)
            return fire is not None and not fire - t
        return self.count(just_before, t) == 1

    def _walk(self, t: datetime, step: int) -> Iterator[datetime]:
        nearest = self.next_after if step > 0 else self.prev_before
        while fire := nearest(t):
            yield (t := fire)
