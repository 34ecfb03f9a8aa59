"""`Schedule`: a cron expression, an interval, a rule or nothing at all, with optional bounds and calendar."""

import os
from collections.abc import Callable, Hashable, Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import partial
from typing import Self, TypeAlias, TypedDict, Unpack

from duly.cron import Cron, CronError
from duly.cron.dialects import DialectName
from duly.cron.timeline import Timeline
from duly.cron.zones import UTC_ZONE, Zone, agreed_zone, find_zone
from duly.schedule.bounds import NO_BOUNDS, Bounded, Bounds, check_bounds, first_second, last_second
from duly.schedule.calendars import Calendar
from duly.schedule.intervals import Interval
from duly.schedule.named_calendars import find_calendar
from duly.schedule.terms import NO_TERMS, IfClosed, OpenOn, Terms, checked, split_terms
from duly.schedule.timing import DISABLED, Timing, check_length, check_opens, is_rule, read_timing, through


class _Options(TypedDict, total=False):
    start: date | None
    end: date | None
    times: int | None
    tz: str | tzinfo | None
    dialect: DialectName
    open_on: OpenOn | None
    if_closed: IfClosed


class Schedule(Timeline):
    """When something runs. Immutable and hashable; two are equal when their timing, bounds and calendar are.

    `spec` is a cron expression, a `Cron`, `"@every 1h30m"`, a `timedelta`, a recurrence rule, `"disabled"`
    or another `Schedule`. `start` and `end` are inclusive, and `times` keeps the first so many ticks.
    `open_on` names a calendar, or says whether a local date is open; `if_closed` drops a tick on a closed
    day (`"skip"`), or moves it to the same wall time on the `"next"` or `"previous"` open day.
    """

    __slots__ = ("_bounds", "_hash", "_named_zone", "_terms", "_ticks", "_timing", "_unbounded")

    def __init__(
        self,
        spec: "Spec",
        *,
        start: date | None = None,
        end: date | None = None,
        times: int | None = None,
        tz: str | tzinfo | None = None,
        dialect: DialectName = "standard",
        open_on: OpenOn | None = None,
        if_closed: IfClosed = "skip",
    ) -> None:
        arguments = (start, end, times, open_on, if_closed)
        terms = NO_TERMS if arguments == NO_TERMS else checked(Terms(*arguments))
        timing, zone, terms = _read(spec, None if tz is None else find_zone(tz), dialect, terms)
        self._timing: Timing = timing
        self._named_zone: Zone | None = zone
        self._terms: Terms = terms
        self._bounds: Bounds = NO_BOUNDS
        self._unbounded: Timeline = timing
        self._ticks: Timeline = timing
        self._hash: int | None = None
        if terms is not NO_TERMS:
            self._apply(terms)
        if zone not in (None, UTC_ZONE) and isinstance(timing, Interval) and self._ticks is timing:
            raise CronError(
                f"`{timing}` counts from the Unix epoch, so a time zone would not move it; "
                "leave the zone out, or use a cron expression for local times"
            )

    def _apply(self, terms: Terms) -> None:
        start, end, times, open_on, if_closed = terms
        if open_on is None and if_closed != "skip":
            raise CronError(f'if_closed="{if_closed}" needs a calendar; pass `open_on` too')
        if not self.enabled:  # Its text is `disabled` alone, so it keeps only what no text can hold.
            self._terms = Terms(open_on=open_on, if_closed=if_closed) if callable(open_on) else NO_TERMS
            return
        zone = self._zone
        self._bounds = Bounds(
            first_second(start, zone) if start else None, last_second(end, zone) if end else None, times
        )
        first = self.start
        check_bounds(first, self._bounds.end, times)
        if isinstance(self._timing, Interval):
            self._ticks = self._unbounded = self._timing = self._timing.counted_from(first)
        if open_on is not None:
            is_open = find_calendar(open_on).is_open if isinstance(open_on, str) else open_on
            self._ticks = self._unbounded = through(Calendar(is_open, if_closed), self._timing, zone)
            if isinstance(open_on, str):
                check_opens(self._unbounded, self._timing, open_on, first)
        if self._bounds != NO_BOUNDS:
            bounds = self._bounds._replace(start=first) if times else self._bounds
            self._ticks = Bounded(self._unbounded, bounds, can_change=callable(open_on))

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
            _warn_of_legacy(legacy_hour, name, spec)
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
        return self._timing is not DISABLED

    @property
    def cron(self) -> Cron | None:
        """The expression, without bounds or calendar; `None` for any other kind of schedule."""
        return self._timing if isinstance(self._timing, Cron) else None

    @property
    def tz(self) -> tzinfo:
        """The zone of its local times and dates: UTC unless one was named."""
        return self._zone.tzinfo

    @property
    def start(self) -> datetime | None:
        """The first second at which it may fire. For a rule that was given no other, that is DTSTART."""
        return self._bounds.start or (self._timing.first_instant if is_rule(self._timing) else None)

    @property
    def end(self) -> datetime | None:
        """The last second at which it may fire, as `end` gave it."""
        return self._bounds.end

    @property
    def times(self) -> int | None:
        return self._bounds.times

    @property
    def open_on(self) -> OpenOn | None:
        """The calendar's name or function."""
        return self._terms.open_on

    @property
    def if_closed(self) -> IfClosed:
        return self._terms.if_closed

    @property
    def calendar_is_code(self) -> bool:
        """Whether `open_on` is a function, which `str()` cannot hold."""
        return callable(self._terms.open_on)

    def with_calendar_of(self, other: "Schedule | None") -> "Schedule":
        """This schedule with what `str(other)` leaves out: a calendar function, and the zone that it needs.

        It is unchanged if it is disabled or names a calendar itself, or if `other` has no such function.
        """
        if not (other and other.calendar_is_code and self.enabled) or isinstance(self.open_on, str):
            return self
        lacks_zone = isinstance(self._timing, Interval) and self._bounds == NO_BOUNDS
        tz = other._zone.name if lacks_zone else None
        return Schedule(str(self), tz=tz, open_on=other.open_on, if_closed=other.if_closed)

    def next_occurrence(self, now: datetime | None = None) -> datetime | None:
        """The next fire time after `now`, which is the present by default; `None` when there is none."""
        return self._ticks.next_after(datetime.now(UTC) if now is None else now)

    def next_after(self, t: datetime) -> datetime | None:
        return self._ticks.next_after(t)

    def prev_before(self, t: datetime) -> datetime | None:
        return self._ticks.prev_before(t)

    def count(self, a: datetime, b: datetime) -> int:
        return self._ticks.count(a, b)

    def describe(self) -> str:
        """What the schedule means, in one English sentence."""
        from duly.schedule.english import describe

        return describe(self)

    def __str__(self) -> str:
        """One line that reads back as an equal schedule, except that a calendar function is left out."""
        text = str(self._timing)
        if self._terms is NO_TERMS:
            return text
        words = [
            f"{name}={bound.isoformat().replace('+00:00', 'Z')}"
            for name, bound in self._bounds.as_local(self._zone)
        ]
        if self.times:
            words.append(f"times={self.times}")
        if isinstance(self.open_on, str):
            words.append(f"open_on={self.open_on}")
            if self.if_closed != "skip":
                words.append(f"if_closed={self.if_closed}")
        if words and isinstance(self._timing, Interval) and self._zone is not UTC_ZONE:
            text = f"CRON_TZ={self._zone.name} {text}"
        return " ".join([text, *words])

    def __repr__(self) -> str:
        arguments = repr(str(self))
        if self.calendar_is_code:
            if self._named_zone and self.cron is None:
                arguments += f", tz={self._named_zone.name!r}"
            arguments += f", open_on={self.open_on!r}, if_closed={self.if_closed!r}"
        return f"{type(self).__name__}({arguments})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schedule):
            return NotImplemented
        if self._terms is NO_TERMS and other._terms is NO_TERMS:
            return self._timing == other._timing
        return self._meaning() == other._meaning()

    def __hash__(self) -> int:
        if self._hash is None:
            open_on = self._terms.open_on
            is_hashable = open_on is None or isinstance(open_on, Hashable)
            self._hash = hash((self._timing, self._bounds, open_on if is_hashable else None))
        return self._hash

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        tz = self._named_zone.name if self._named_zone else None
        return partial(type(self), tz=tz, open_on=self.open_on, if_closed=self.if_closed), (str(self),)

    @property
    def _zone(self) -> Zone:
        return self._named_zone or UTC_ZONE

    def _meaning(self) -> tuple[object, ...]:
        return self._timing, self._zone.name, self._bounds, self.open_on, self.if_closed

    def _walk(self, t: datetime, step: int) -> Iterator[datetime]:
        return self._ticks._walk(t, step)


Spec: TypeAlias = str | Cron | timedelta | Schedule


def _read(
    spec: Spec, zone: Zone | None, dialect: DialectName, terms: Terms
) -> tuple[Timing, Zone | None, Terms]:
    """The timing of `spec`, with the zone and the terms that it or the caller named."""
    if isinstance(spec, str):
        return _read_text(spec, zone, dialect, terms)
    if isinstance(spec, timedelta):
        return Interval(spec), zone, terms
    if not isinstance(spec, Cron | Schedule):
        raise TypeError(
            f"a schedule is text such as '0 6 * * *' or '@every 90s', a Cron or a timedelta, not {spec!r}"
        )
    timing = spec._timing if isinstance(spec, Schedule) else spec
    zone = agreed_zone(spec._named_zone, zone)
    if isinstance(timing, Cron) and zone and not timing._named_zone:
        timing = timing.with_timezone(zone.name)
    if isinstance(spec, Schedule) and spec._terms is not NO_TERMS:
        inherited = spec._terms if terms.open_on is None else spec._terms._replace(if_closed="skip")
        terms = inherited._replace(**terms.given())
    return timing, zone, terms


def _read_text(
    text: str, zone: Zone | None, dialect: DialectName, terms: Terms
) -> tuple[Timing, Zone | None, Terms]:
    check_length(text)
    if "=" in text.removeprefix("CRON_TZ="):
        text, terms = split_terms(text, terms)
    timing, zone = read_timing(text, zone, dialect, terms.start)
    if terms.start and is_rule(timing) and timing.took_start:
        # DTSTART now says it all, unless a tick could come before it.
        may_be_early = terms.if_closed == "previous" or timing.rdates
        if not may_be_early and timing.first_instant == first_second(terms.start, timing._zone):
            terms = terms._replace(start=None)
    return timing, zone, terms


def _warn_of_legacy(legacy_name: str, name: str, spec: str) -> None:
    import logging  # Slow to load, and `duly next` needs it nowhere else.

    logging.getLogger("duly").warning('%s is deprecated; set %s="%s" instead', legacy_name, name, spec)
