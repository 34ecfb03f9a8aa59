"""Finds a rule's lines in what people paste: an RRULE alone, a few lines, or a calendar with one event."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

from duly.cron import CronError
from duly.cron.zones import UTC_ZONE, Zone, agreed_zone, find_zone, is_zone
from duly.errors import did_you_mean
from duly.schedule.rules.parts import Parts, read_parts, read_time

MAX_DATES = 1000

_READ = ("DTSTART", "RRULE", "RDATE", "EXDATE", "BEGIN", "END")
_ZONE_PREFIXES = ("CRON_TZ=", "TZ=")
_REFUSED = {
    "EXRULE": "RFC 5545 has dropped it; list the dates in `EXDATE`",
    "RECURRENCE-ID": "it marks an edited instance; put the old time in `EXDATE` and the new one in `RDATE`",
}
# The properties of RFC 5545, 7986 and 9073 that do not move a tick. Names that start with `X-` do not either.
_IGNORED = re.findall(
    r"\S+",
    """ATTACH ATTENDEE CALSCALE CATEGORIES CLASS COLOR COMMENT COMPLETED CONFERENCE CONTACT CREATED
    DESCRIPTION DTEND DTSTAMP DUE DURATION GEO IMAGE LAST-MODIFIED LOCATION METHOD NAME ORGANIZER
    PERCENT-COMPLETE PRIORITY PRODID REFRESH-INTERVAL RELATED-TO REQUEST-STATUS RESOURCES SEQUENCE SOURCE
    STATUS STRUCTURED-DATA STYLED-DESCRIPTION SUMMARY TRANSP UID URL VERSION""",
)
_PROPERTY = re.compile(rf"(?ai)(?:{'|'.join([*_READ, *_REFUSED, *_IGNORED])}|X-[\w-]+)[:;]")
_BEFORE_THE_VALUE = re.compile(r'[^":]*+(?:"[^"]*+"[^":]*+)*+:')  # A colon in quotes does not end it.
_VALUE_TYPES = ("DATE", "DATE-TIME", "PERIOD", "RECUR")
_EVENTS = ("VEVENT", "VTODO", "VJOURNAL")


class Time(NamedTuple):
    """A date or a naive datetime, and the zone that its line names."""

    local: date
    zone: Zone | None


class Lines:
    """What the text says about timing."""

    __slots__ = ("exdates", "parts", "rdates", "start", "zone")

    def __init__(self, text: str) -> None:
        self.start: Time | None = None
        self.parts: Parts | None = None
        self.rdates: list[Time] = []
        self.exdates: list[Time] = []
        self.zone: Zone | None = None  # From `CRON_TZ=`.
        lines = _unfolded(text) if "\n" in text or "\r" in text else _split_at_properties(text)
        for line in _outside_other_components(lines) if "BEGIN:" in "".join(lines).upper() else lines:
            self._read(line)
        if len(self.rdates) + len(self.exdates) > MAX_DATES:
            raise CronError(f"`RDATE` and `EXDATE` list more than the limit of {MAX_DATES:,} dates")

    def _read(self, line: str) -> None:
        if line[:8].upper().startswith(_ZONE_PREFIXES):
            self.zone = agreed_zone(find_zone(line.partition("=")[2].strip("\"'")), self.zone)
            return
        if head := _BEFORE_THE_VALUE.match(line):
            (name, zone), value = _read_head(head[0]), line[head.end() :]
        else:
            name, zone, value = "RRULE" if "=" in line else line.upper(), None, line
        words = value.upper().split()
        # Spaces are harmless only beside a separator: `BYHOUR=1 2` is not 12.
        value = words[0] if len(words) == 1 else re.sub(r" ?([;,=]) ?", r"\1", " ".join(words))
        if name == "RRULE":
            if self.parts:
                raise CronError("there is more than one `RRULE`; give each a schedule of its own")
            self.parts = read_parts(value)
        elif name == "DTSTART":
            if self.start:
                raise CronError("there is more than one `DTSTART`; give only one")
            self.start = _read_time(value.removesuffix(";"), name, zone)
        elif name in ("RDATE", "EXDATE"):
            # A PERIOD has an end.
            starts = (item.partition("/")[0] for item in value.rstrip(";,").split(","))
            times = self.rdates if name == "RDATE" else self.exdates
            times += [_read_time(start, name, zone) for start in starts]
        elif name in _REFUSED:
            raise CronError(f"`{name}` is not read, as {_REFUSED[name]}")
        elif name not in _IGNORED and not name.startswith("X-"):
            raise CronError(f"unknown line `{line[:100]}`{did_you_mean(name[:100], _READ[:4])}")


def _unfolded(text: str) -> list[str]:
    """A line that is indented further than the one before goes on from it, unless the text is just untidy."""
    lines: list[str] = []
    margin = 0
    for line in re.split(r"[\r\n]+", text):
        words = line.lstrip()
        indent = len(line) - len(words)
        # Only free text, such as a description, can go on with what looks like a property.
        if lines and indent > margin and not (_PROPERTY.match(words) and _is_read(lines[-1])):
            lines[-1] += line[margin + 1 :]
        elif words:
            lines.append(words)
            margin = indent
    return lines


def _is_read(line: str) -> bool:
    return line[:8].upper().startswith((*_READ, *_ZONE_PREFIXES, "FREQ="))


def _split_at_properties(text: str) -> list[str]:
    """For one line, where spaces or a shell's unexpanded `\\n` stand for the line breaks."""
    lines: list[str] = []
    for word in text.replace("\\r", " ").replace("\\n", " ").split():
        if not lines or _PROPERTY.match(word) or _is_whole(lines[-1], word):
            lines.append(word)
        else:
            lines[-1] += " " + word
    return lines


def _is_whole(line: str, next_word: str) -> bool:
    """Whether `line` ends here, though no known property comes next."""
    if line[-1] in ":;":
        return False
    return next_word[:5].upper() == "FREQ=" or line[:8].upper().startswith(
        ("BEGIN:", "END:", *_ZONE_PREFIXES)
    )


def _outside_other_components(lines: list[str]) -> Iterator[str]:
    """Leaves out `BEGIN` and `END`, and components such as VTIMEZONE, which has rules of its own."""
    inside: list[str] = []
    events = 0
    for line in lines:
        name, _, component = line.upper().strip().partition(":")
        if name == "BEGIN":
            inside.append(component)
            events += component in _EVENTS
            if events > 1:
                raise CronError(
                    f"there is more than one `{component}`; give one event, with no edited instance"
                )
        elif name == "END":
            if not inside or inside.pop() != component:
                raise CronError(f"`END:{component[:100]}` does not match a `BEGIN`")
        elif not inside or inside[-1] in ("VCALENDAR", *_EVENTS):
            yield line
    if inside:
        raise CronError(f"`END:{inside[-1][:100]}` is missing, so the text may have been cut short")


@lru_cache(maxsize=1024)
def _read_head(head: str) -> tuple[str, Zone | None]:
    """The name and the zone in `DTSTART;TZID=Europe/Paris:`."""
    name, *parameters = head[:-1].split(";")
    name, zone = name.strip().upper(), None
    for parameter in filter(None, parameters) if name in _READ else ():
        key, _, value = parameter.partition("=")
        key, value = key.strip().upper(), value.strip().strip('"')
        if key == "TZID":
            zone = agreed_zone(_find_tzid(value), zone)
        elif not key.startswith("X-") and (key != "VALUE" or value.upper() not in _VALUE_TYPES):
            raise CronError(
                f"unknown parameter `{parameter[:100]}` in `{name}`; only TZID and VALUE are read"
            )
    return name, zone


def _find_tzid(name: str) -> Zone:
    """Outlook names a zone as Windows does, and some programs put a path before the IANA name."""
    if not is_zone(name):
        from tzlocal.windows_tz import win_tz

        name = {key.lower(): iana for key, iana in win_tz.items()}.get(name.lower(), name)
    if name.startswith("/"):
        words = name.split("/")
        name = next(filter(is_zone, ("/".join(words[-n:]) for n in (3, 2, 1))), name)
    return find_zone(name)


def check_year(time: date, name: str) -> None:
    """A year to spare at each end lets any time be read in any zone."""
    if not 1 < time.year < 9999:
        raise CronError(f"{name} `{time.isoformat()}` is outside the years 2 to 9998")


def _read_time(text: str, name: str, zone: Zone | None) -> Time:
    time = read_time(text, name)
    check_year(time, name)
    if isinstance(time, datetime) and time.tzinfo:
        if zone not in (None, UTC_ZONE):
            raise CronError(f"{name} `{text}` ends in `Z`, for UTC, but also has a `TZID`; give only one")
        return Time(datetime.combine(time, time.time()), UTC_ZONE)
    return Time(time, zone)
