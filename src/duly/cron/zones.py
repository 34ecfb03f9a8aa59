"""Time zones: their spellings, and the spans of constant offset that they cut time into."""

import re
from collections.abc import Iterator
from datetime import MAXYEAR, UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache

from duly.cron.errors import CronError

SECOND = timedelta(seconds=1)
START_OF_TIME = datetime.min.replace(tzinfo=UTC)
END_OF_TIME = datetime.max.replace(tzinfo=UTC)

# No zone has ever left an offset and come back to it within this long, so probing misses no change.
_PROBE_STRIDE = timedelta(days=3)
_FIRST_PROBE, _LAST_PROBE = START_OF_TIME + _PROBE_STRIDE, END_OF_TIME - _PROBE_STRIDE
_YEARS_KEPT = 128
_UTC_NAMES = frozenset({"utc", "z", "gmt", "etc/utc", "etc/gmt"})
_OFFSET = r"(?ai)(?:UTC|GMT)?([+-])(\d\d?)(?::?([0-5]\d))?"


class Span:
    """The instants `start <= t < end`, in which the wall clock reads `t + offset`.

    `skipped` is how far the clock jumped forward at `start`. A second pass over the same wall
    times is a span of its own, marked `repeated`. Spans also end at each new year.
    """

    __slots__ = ("end", "offset", "repeated", "skipped", "start")

    def __init__(
        self, start: datetime, end: datetime, offset: timedelta, skipped: timedelta, repeated: bool
    ) -> None:
        self.start, self.end, self.offset = start, end, offset
        self.skipped, self.repeated = skipped, repeated


class Zone:
    """A zone under its one spelling. `first` and `last` bound the instants that have a local time."""

    __slots__ = ("_years", "first", "last", "name", "tzinfo")

    def __init__(self, name: str, info: tzinfo) -> None:
        self.name, self.tzinfo = name, info
        self._years: dict[int, tuple[Span, ...]] = {}
        self.first = START_OF_TIME - min(self._clock(START_OF_TIME)[0], timedelta())
        self.last = END_OF_TIME.replace(microsecond=0) - max(self._clock(END_OF_TIME)[0], timedelta())

    def span_at(self, instant: datetime) -> Span:
        for span in self._years.get(instant.year) or self._survey(instant.year):
            if instant < span.end:
                break
        return span

    def spans(self, start: datetime, end: datetime) -> Iterator[Span]:
        """The spans that hold the instants from `start` to `end`, in order."""
        span = self.span_at(start)
        yield span
        while span.end <= end and span.end != END_OF_TIME:
            span = self.span_at(span.end)
            yield span

    def _survey(self, year: int) -> tuple[Span, ...]:
        start = datetime(year, 1, 1, tzinfo=UTC)
        year_end = datetime(year + 1, 1, 1, tzinfo=UTC) if year < MAXYEAR else END_OF_TIME
        previous_offset, _ = self._clock(max(start, _FIRST_PROBE) - SECOND)
        spans = []
        while start < year_end:
            offset, fold = self._clock(start)
            end = self._next_change(start, year_end)
            spans.append(Span(start, end, offset, max(offset - previous_offset, timedelta()), bool(fold)))
            start, previous_offset = end, offset
        if len(self._years) >= _YEARS_KEPT:
            self._years.clear()
        self._years[year] = surveyed = tuple(spans)
        return surveyed

    def _next_change(self, start: datetime, limit: datetime) -> datetime:
        """When the clock first differs from how it is at `start`. `zoneinfo` does not list its changes."""
        clock = self._clock(start)
        same = differs = start
        while self._clock(differs) == clock:
            if differs >= limit or differs >= _LAST_PROBE:
                return limit
            same, differs = differs, differs + _PROBE_STRIDE
        while differs - same > SECOND:
            middle = same + (differs - same) // SECOND // 2 * SECOND
            same, differs = (middle, differs) if self._clock(middle) == clock else (same, middle)
        return min(differs, limit)

    def _clock(self, instant: datetime) -> tuple[timedelta, int]:
        if not _FIRST_PROBE <= instant <= _LAST_PROBE:
            instant = _FIRST_PROBE if instant < _FIRST_PROBE else _LAST_PROBE
        local = instant.astimezone(self.tzinfo)
        return local.utcoffset() or timedelta(), local.fold


UTC_ZONE = Zone("UTC", UTC)


def find_zone(tz: str | tzinfo) -> Zone:
    """The zone for any accepted spelling, `ZoneInfo` or fixed offset."""
    if isinstance(tz, str):
        return _zone_spelt(tz)
    if not isinstance(tz, tzinfo):
        raise TypeError(f"tz must be a name such as 'Europe/Paris', a ZoneInfo or a timezone, not {tz!r}")
    if name := getattr(tz, "key", None) or getattr(tz, "zone", None):  # `zone` is pytz's word.
        return _zone_spelt(name)
    offset = tz.utcoffset(None)
    if offset is None or offset % timedelta(minutes=1):
        raise CronError(
            f"time zone {tz!r} has neither an IANA name nor a fixed offset in whole minutes; "
            "pass a name such as `Europe/Paris`"
        )
    return _fixed_zone(offset)


def agreed_zone(one: Zone | None, other: Zone | None) -> Zone | None:
    """The zone that was named, when there are two places to name it."""
    if one and other and one.name != other.name:
        raise CronError(f"time zones `{one.name}` and `{other.name}` disagree; give only one")
    return one or other


def is_zone(word: str) -> bool:
    return word.lower() in _UTC_NAMES or bool(re.fullmatch(_OFFSET, word) or _iana_name(word))


@lru_cache(maxsize=2048)
def _zone_spelt(text: str) -> Zone:
    text = text.strip()
    if text.lower() in _UTC_NAMES:
        return UTC_ZONE
    if match := re.fullmatch(_OFFSET, text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        if offset.days:
            raise CronError(f"time zone offset `{text}` is out of range -23:59 to +23:59")
        return _fixed_zone(-offset if match[1] == "-" else offset)
    if name := _iana_name(text):
        return _iana_zone(name)
    raise CronError(f"unknown time zone `{text[:100]}`; {zone_remedy(text)}")


@lru_cache(maxsize=256)
def _fixed_zone(offset: timedelta) -> Zone:
    info = timezone(offset)
    return Zone(str(info).removeprefix("UTC"), info) if offset else UTC_ZONE


@lru_cache(maxsize=1024)
def _iana_zone(name: str) -> Zone:
    from zoneinfo import ZoneInfo

    return Zone(name, ZoneInfo(name))


def _iana_name(text: str) -> str | None:
    # Names come from a list, not from trying the file system, whose case rules differ between machines.
    return _packaged_names().get(text.lower()) or _installed_names().get(text.lower())


@cache
def _packaged_names() -> dict[str, str]:
    from pkgutil import get_data

    names = (get_data("tzdata", "zones") or b"").decode().split()
    return {name.lower(): name for name in names}


@cache
def _installed_names() -> dict[str, str]:
    """Slower to list, but the system may know a zone that is newer than the `tzdata` package."""
    from zoneinfo import available_timezones

    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_remedy(text: str) -> str:
    from difflib import get_close_matches

    unknown, names = text[:100].lower(), _installed_names()
    by_city = {key.rpartition("/")[2]: names[key] for key in sorted(names, key=len, reverse=True)}
    # An abbreviation such as `PST` resembles others, like `EST`, that are hours away from it.
    if len(unknown) > 4 or unknown in by_city:
        candidates = by_city | names
        for nearest in get_close_matches(unknown, candidates, n=1, cutoff=0.7):
            return f"did you mean `{candidates[nearest]}`?"
    return "use an IANA name such as `Europe/Paris`, `UTC`, or an offset such as `+05:30`"
