"""`Schedule`: a cron expression, an interval or nothing at all, with an optional calendar."""

import logging
import os
from collections.abc import Callable, Hashable, Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import partial
from typing import Literal, Self, TypeAlias, TypedDict, Unpack

from duly.cron import Cron, CronError
from duly.cron.errors import invalid
from duly.cron.parser import DialectName, check_arguments, unwrap
from duly.cron.timeline import Timeline, require_aware
from duly.cron.zoned import Zoned
from duly.cron.zones import UTC_ZONE, Zone, agreed_zone, find_zone
from duly.schedule.calendars import SHIFTS, Calendar, OpenInterval, OpenPattern
from duly.schedule.intervals import Interval, parse_duration

IfClosed: TypeAlias = Literal["skip", "next", "previous"]

logger = logging.getLogger("duly")


class _Disabled(Timeline):
    __slots__ = ()

    def next_after(self, t: datetime) -> None:
        require_aware(t)

    def prev_before(self, t: datetime) -> None:
        require_aware(t)

    def count(self, a: datetime, b: datetime) -> int:
        require_aware(a)
        require_aware(b)
        return 0

    def describe(self) -> str:
        return "Never (disabled)"

    def __str__(self) -> str:
        return "disabled"


_DISABLED = _Disabled()
_Timing: TypeAlias = Cron | Interval | _Disabled
_ON_CLOSED_DAYS = {
    "skip": "except on closed days",
    "next": "moved from a closed day to the next open one",
    "previous": "moved from a closed day to the previous open one",
}


class _Options(TypedDict, total=False):
    tz: str | tzinfo | None
    dialect: DialectName
    open_on: Callable[[date], object] | None
    if_closed: IfClosed


class Schedule(Timeline):
    """When something runs. Immutable and hashable; two are equal when their timing and calendar are.

    `spec` is a cron expression, a `Cron`, `"@every 1h30m"`, a `timedelta`, `"disabled"` or another
    `Schedule`. `open_on` says whether a local date is open; `if_closed` drops a tick on a closed day
    (`"skip"`), or moves it to the same wall time on the `"next"` or `"previous"` open day.
    """

    __slots__ = ("_hash", "_if_closed", "_named_zone", "_open_on", "_ticks", "_timing")

    def __init__(
        self,
        spec: "Spec",
        *,
        tz: str | tzinfo | None = None,
        dialect: DialectName = "standard",
        open_on: Callable[[date], object] | None = None,
        if_closed: IfClosed = "skip",
    ) -> None:
        if isinstance(spec, Schedule) and open_on is None:
            open_on = spec._open_on
            if_closed = spec._if_closed if if_closed == "skip" else if_closed
        _check_calendar(open_on, if_closed)
        timing, zone = _read(spec, None if tz is None else find_zone(tz), dialect)
        if open_on is None and isinstance(timing, Interval) and zone not in (None, UTC_ZONE):
            raise CronError(
                f"`{timing}` counts from the Unix epoch, so a time zone would not move it; "
                "leave the zone out, or use a cron expression for local times"
            )
        self._timing: _Timing = timing
        self._named_zone: Zone | None = zone
        self._open_on: Callable[[date], object] | None = open_on
        self._if_closed: IfClosed = if_closed
        self._ticks = timing if open_on is None else _through(Calendar(open_on, if_closed), timing, zone)
        self._hash = hash(timing) if open_on is None else hash((timing, _hash_of(open_on)))

    @classmethod
    def from_env(
        cls,
        name: str,
        *,
        default: "Spec | None" = None,
        legacy_hour: str | None = None,
        **options: Unpack[_Options],
    ) -> Self:
        """The schedule in the variable `name`, or else daily at the hour in `legacy_hour`, or else `default`.

        `options` are those of `Schedule`. A bad or missing value raises `CronError`, naming the variable.
        """
        spec: Spec | None = os.environ.get(name, "").strip()
        source = name
        if not spec and legacy_hour and (hour := os.environ.get(legacy_hour, "").strip()):
            if not (len(hour) <= 2 and hour.isascii() and hour.isdigit() and int(hour) < 24):
                raise CronError(f"{legacy_hour}: {hour!r} is not an hour in the range 0-23")
            spec, source = f"0 0 {int(hour)} * * *", legacy_hour
            options["dialect"] = "standard"
            logger.warning('%s is deprecated; set %s="%s" instead', legacy_hour, name, spec)
        elif not spec:
            spec, source = default, f"the default for {name}"
        if spec is None:
            raise CronError(f"{name} is not set; give it a schedule such as `0 6 * * *`, or `disabled`")
        try:
            return cls(spec, **options)
        except CronError as error:
            raise CronError(f"{source}: {error}") from None

    @property
    def enabled(self) -> bool:
        return self._timing is not _DISABLED

    @property
    def cron(self) -> Cron | None:
        """The expression, without the calendar; `None` for an interval or a disabled schedule."""
        return self._timing if isinstance(self._timing, Cron) else None

    @property
    def tz(self) -> tzinfo:
        """The zone of the expression and the calendar: UTC unless one was named."""
        return self._named_zone.tzinfo if self._named_zone else UTC

    @property
    def open_on(self) -> Callable[[date], object] | None:
        return self._open_on

    @property
    def if_closed(self) -> IfClosed:
        return self._if_closed

    def next_occurrence(self, now: datetime | None = None) -> datetime | None:
        """The next fire time after `now`, which is the present by default; `None` when disabled."""
        return self._ticks.next_after(datetime.now(UTC) if now is None else now)

    def next_after(self, t: datetime) -> datetime | None:
        return self._ticks.next_after(t)

    def prev_before(self, t: datetime) -> datetime | None:
        return self._ticks.prev_before(t)

    def count(self, a: datetime, b: datetime) -> int:
        return self._ticks.count(a, b)

    def describe(self) -> str:
        """What the schedule means, in one English sentence."""
        sentence = self._timing.describe()
        if self._ticks is self._timing:
            return sentence
        return f"{sentence}, {_ON_CLOSED_DAYS[self._if_closed]}"

    def __str__(self) -> str:
        """Text that reads back with the same timing. The calendar is code, so it is left out."""
        return str(self._timing)

    def __repr__(self) -> str:
        arguments = repr(str(self))
        if self._open_on is not None:
            if self._named_zone and self.cron is None:
                arguments += f", tz={self._named_zone.name!r}"
            arguments += f", open_on={self._open_on!r}, if_closed={self._if_closed!r}"
        return f"{type(self).__name__}({arguments})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schedule):
            return NotImplemented
        if self._open_on is None and other._open_on is None:
            return self._timing == other._timing
        return self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        tz = self._named_zone.name if self._named_zone else None
        return partial(type(self), tz=tz, open_on=self._open_on, if_closed=self._if_closed), (str(self),)

    def _meaning(self) -> tuple[object, ...]:
        return self._timing, (self._named_zone or UTC_ZONE).name, self._open_on, self._if_closed

    def _walk(self, t: datetime, step: int) -> Iterator[datetime]:
        return self._ticks._walk(t, step)


Spec: TypeAlias = str | Cron | timedelta | Schedule


def _read(spec: Spec, zone: Zone | None, dialect: DialectName) -> tuple[_Timing, Zone | None]:
    """The timing of `spec`, and the zone that it or the caller named."""
    if isinstance(spec, str):
        return _read_text(spec, zone, dialect)
    if isinstance(spec, timedelta):
        return Interval(spec), zone
    if not isinstance(spec, Cron | Schedule):
        raise TypeError(
            f"a schedule is text such as '0 6 * * *' or '@every 90s', a Cron or a timedelta, not {spec!r}"
        )
    timing = spec._timing if isinstance(spec, Schedule) else spec
    zone = agreed_zone(spec._named_zone, zone)
    if isinstance(timing, Cron) and zone and not timing._named_zone:
        timing = timing.with_timezone(zone.name)
    return timing, zone


def _read_text(text: str, zone: Zone | None, dialect: DialectName) -> tuple[_Timing, Zone | None]:
    check_arguments(text, dialect)
    lowered = text.lower()
    if "@every" in lowered or "disabled" in lowered:
        try:
            words, _, zone = unwrap(text, dialect, zone)
            body = " ".join(words).lower()
            if body == "disabled":
                return _DISABLED, zone
            if body.startswith("@every"):
                return Interval(parse_duration(body.removeprefix("@every").strip())), zone
            raise CronError("write `disabled` by itself, or an interval such as `@every 1h30m`")
        except CronError as error:
            raise invalid(text, error) from None
    cron = Cron(text, tz=zone.name if zone else None, dialect=dialect)
    return cron, cron._named_zone


def _check_calendar(open_on: object, if_closed: str) -> None:
    if if_closed not in SHIFTS:
        raise CronError(f'if_closed must be "skip", "next" or "previous", not {if_closed!r}')
    if open_on is None and if_closed != "skip":
        raise CronError(f'if_closed="{if_closed}" needs a calendar; pass `open_on` too')
    if open_on is not None and not callable(open_on):
        raise TypeError(
            "open_on must be a function from a date to whether it is open, "
            f"such as holidays.UK().is_working_day, not a {type(open_on).__name__}"
        )


def _through(calendar: Calendar, timing: _Timing, zone: Zone | None) -> Timeline:
    if isinstance(timing, Cron):
        return Zoned(OpenPattern(timing._walls, calendar), timing._zone)
    if isinstance(timing, Interval):
        return OpenInterval(timing.seconds, zone or UTC_ZONE, calendar)
    return timing


def _hash_of(open_on: object) -> int:
    return hash(open_on) if isinstance(open_on, Hashable) else 0
