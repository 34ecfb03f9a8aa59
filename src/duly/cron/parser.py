"""Reads a whole expression: its wrapping, its zone, and its fields in the order of its dialect."""

import re
from functools import lru_cache
from typing import cast

from duly.cron import fields
from duly.cron.days import Days
from duly.cron.dialects import DIALECTS, DialectName, is_one_time, one_time_fields
from duly.cron.errors import CronError
from duly.cron.fields import HOUR, MINUTE, MONTH, SECOND, WEEKDAY, read_values
from duly.cron.pattern import Pattern
from duly.cron.zones import UTC_ZONE, Zone, agreed_zone, find_zone, is_zone

MAX_LENGTH = 2000
_ROOM_FOR_PREFIXES = 100  # `str()` puts the zone and the dialect before the fields, and must read back.

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * SUN",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ZONE_SUFFIX = r"(?i)(?<!cron)(?<!rate)(?<!\bat)(?<!\bH)\(([^()]*)\)$"  # Those have their own brackets.
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")


def unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if text[:1] + text[-1:] in _QUOTES else text


def unwrap(text: str, dialect: DialectName, zone: Zone | None) -> tuple[list[str], DialectName, Zone | None]:
    """Takes the quotes, zones and dialect prefix off `text`: gives its other words, dialect and zone."""
    text = unquote(text)
    if text[-1:] == ")" and (suffix := re.search(_ZONE_SUFFIX, text)):
        text, zone = text[: suffix.start()], agreed_zone(find_zone(suffix[1]), zone)
    words = text.split()
    while words and words[0][0].isalpha():
        if prefix := re.fullmatch(r"(?i)(?:CRON_)?TZ=(.*)", words[0]):
            zone = agreed_zone(find_zone(prefix[1].strip("\"'")), zone)
        elif words[0].endswith(":") and (named := words[0][:-1].lower()) in DIALECTS:
            if dialect not in ("standard", named):
                raise CronError(f"dialects `{named}` and `{dialect}` disagree; give only one")
            dialect = cast("DialectName", named)
        else:
            break
        del words[0]
    if dialect == "systemd":
        return _unwrap_event(words, zone)
    if len(words) > 1 and words[-1][0] not in "0123456789*?" and _ends_in_zone(words, dialect):
        zone = agreed_zone(find_zone(words.pop()), zone)
    if words and words[-1][-1] == ")" and words[0][:5].lower() == "cron(":
        if dialect != "aws":
            raise CronError('`cron(...)` is how AWS writes a schedule; name the dialect: "aws"')
        words = " ".join(words)[5:-1].split()
    return words, dialect, zone


def _unwrap_event(words: list[str], zone: Zone | None) -> tuple[list[str], DialectName, Zone | None]:
    words = re.sub(r"(?i)^OnCalendar ?=", "", " ".join(words)).split()
    last = words[-1] if len(words) > 1 else ""
    if is_zone(last) or (last[:1].isalpha() and re.split(r"\W", last)[0].upper() not in WEEKDAY.numbers):
        zone = agreed_zone(find_zone(words.pop()), zone)
    if words and re.fullmatch(r"@[0-9]+", words[-1]):  # A Unix time.
        zone = agreed_zone(UTC_ZONE, zone)
    return words, "systemd", zone


def _ends_in_zone(words: list[str], dialect: str) -> bool:
    """Whether the last word is meant as a zone, even a misspelt one, and not as a field."""
    last, sizes = words[-1], DIALECTS[dialect].padding
    if last[:3].upper() in WEEKDAY.numbers:
        return False
    if last[0] in "+-":
        return len(words) > min(sizes) or words[0].startswith("@") or is_one_time(words)
    if dialect == "standard" and ends_in_command(words) and not is_zone(last):
        return False
    if re.match(r"[A-Za-z]{2,}/[A-Za-z]", last) or is_zone(last):
        return True
    return last[0].isalpha() and (len(words) == max(sizes) + 1 or words[0].lower() in MACROS)


def all_fields(words: list[str], dialect: str) -> list[str]:
    """The seven fields, from second to year, that a macro or a dialect's words stand for."""
    if dialect == "systemd":
        from duly.cron.systemd import event_fields

        return event_fields(words)
    if dialect == "aws" and is_one_time(words):
        return one_time_fields(words)
    if len(words) == 1 and words[0].lower() in MACROS:
        return ["0", *MACROS[words[0].lower()].split(), "*"]
    padding = DIALECTS[dialect].padding.get(len(words))
    if padding is None or words[0][0] == "@":
        from duly.cron.advice import why_not_fields

        raise CronError(why_not_fields(words, dialect))
    return padding[0] + words + padding[1]


def read_pattern(words: list[str], dialect: str) -> Pattern:
    written, rules = all_fields(words, dialect), DIALECTS[dialect]
    second, minute, hour, day, month, weekday, year = (
        map(rules.respell, written, rules.units) if rules.respell else written
    )
    try:
        return Pattern(
            read_values(second, SECOND),
            read_values(minute, MINUTE),
            read_values(hour, HOUR),
            _read_days(day, month, weekday, year, dialect),
        )
    except CronError as error:
        from duly.cron.advice import about_sixth_word

        raise CronError(f"{error}{about_sixth_word(words, dialect)}") from None


def ends_in_command(words: list[str]) -> bool:
    """Whether a path or a program's arguments follow five fields, as in a crontab."""
    rest = " ".join(words[5:])
    names_a_weekday = rest[:3].upper() in WEEKDAY.numbers
    return not names_a_weekday and bool(re.match(r"[.~]?/[A-Za-z]|[A-Za-z_]\S*( |\.[a-z])", rest))


@lru_cache(maxsize=2048)
def _read_days(day: str, month: str, weekday: str, year: str, dialect: str) -> Days:
    rules = DIALECTS[dialect]
    days = Days(
        fields.read_month_days(day),
        read_values(month, MONTH),
        fields.read_week_days(weekday, rules.weekday),
        fields.read_years(year),
        either=rules.both_day_fields == "either" and day[0] not in "*?" and weekday[0] not in "*?",
    )
    if rules.both_day_fields == "refused" and day not in ("*", "?") and weekday not in ("*", "?"):
        raise CronError(
            f"the {dialect} dialect cannot restrict both day of month `{day}` and day of week `{weekday}`; "
            "write `?` for one of them"
        )
    if not days.ever_match():
        named = {"day of month": day, "month": month, "day of week": weekday, "year": year}
        restricted = " and ".join(f"{name} `{text}`" for name, text in named.items() if text not in "*?")
        raise CronError(
            f"it can never match, as no date has {restricted}; to switch a schedule off, write `disabled`"
        )
    return days


def check_arguments(text: str, dialect: str) -> None:
    """Refuses what is not worth reading."""
    if not isinstance(text, str):
        raise TypeError(f"a cron expression is text, such as '0 6 * * *', not {text!r}")
    if len(text) > MAX_LENGTH + _ROOM_FOR_PREFIXES:
        raise too_long(text)
    if dialect not in DIALECTS:
        raise CronError(f"unknown dialect `{dialect}`; use one of {', '.join(DIALECTS)}")


def too_long(text: str) -> CronError:
    return CronError(f"invalid cron expression: {len(text):,} characters is over the limit of {MAX_LENGTH:,}")
