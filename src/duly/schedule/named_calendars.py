"""Calendars that have a name, and so can be stored: `weekdays`, and those of the `holidays` package."""

from collections.abc import Callable
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from duly.cron import CronError
from duly.errors import did_you_mean

if TYPE_CHECKING:
    from holidays import HolidayBase


class NamedCalendar(NamedTuple):
    name: str  # In its one spelling, with no spaces.
    is_open: Callable[[date], bool]


@lru_cache(maxsize=1024)
def find_calendar(text: str) -> NamedCalendar:
    name = _spelling(text)
    if name == "WEEKDAYS":
        return NamedCalendar("weekdays", lambda day: day.weekday() < 5)
    code, dash, subdivision = name.partition("-")
    _check_code(code, text)
    region = _find_subdivision(code, subdivision) if dash else None
    name = f"{code}-{_spelling(region)}" if region else code
    return NamedCalendar(name, lambda day: _holidays(code, region, day.year).is_working_day(day))


def _spelling(text: str) -> str:
    return "_".join(text.upper().split())


def _check_code(code: str, text: str) -> None:
    try:
        from holidays.registry import EntityLoader
    except ImportError:
        raise CronError(
            f"the calendar `{text[:100]}` needs the holidays package: `pip install holidays`; "
            "only `weekdays` works without it"
        ) from None
    codes = [*EntityLoader.get_country_codes(), *EntityLoader.get_financial_codes()]
    if code not in codes:
        remedy = did_you_mean(text[:100].lower(), ["weekdays"]) or (
            "; use `weekdays`, or a country, subdivision or market such as `US`, `GB-ENG` or `NYSE`"
        )
        raise CronError(f"unknown calendar `{text[:100]}`{remedy}")


def _find_subdivision(code: str, wanted: str) -> str:
    country = _holidays(code, None, 2026)
    known = {region: region for region in country.subdivisions} | country.subdivisions_aliases
    for spelling, region in known.items():
        if _spelling(spelling) == wanted:
            return region
    others = f", or with one of {', '.join(country.subdivisions)}" if known else ""
    raise CronError(f"unknown calendar `{code}-{wanted[:100]}`; use `{code}` alone{others}")


@lru_cache(maxsize=2048)
def _holidays(code: str, region: str | None, year: int) -> "HolidayBase":
    """One finished year. The package adds years as they are asked for, which is not safe between threads."""
    import holidays

    return holidays.country_holidays(code, subdiv=region, years=year, expand=False)
