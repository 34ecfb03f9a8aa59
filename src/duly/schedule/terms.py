"""What a schedule adds to its timing, as arguments or as words at the end of its text: `times=10`."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from duly.cron import CronError
from duly.cron.parser import unquote
from duly.cron.timeline import require_aware
from duly.cron.zones import SECOND
from duly.schedule.calendars import SHIFTS
from duly.schedule.named_calendars import find_calendar

MAX_TIMES = 1_000_000

IfClosed: TypeAlias = Literal["skip", "next", "previous"]
OpenOn: TypeAlias = str | Callable[[date], object]


class Terms(NamedTuple):
    """`start` and `end` are dates or datetimes. Only one from text can be naive, and so local."""

    start: date | None = None
    end: date | None = None
    times: int | None = None
    open_on: OpenOn | None = None
    if_closed: IfClosed = "skip"

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value not in (None, "skip")}


NO_TERMS = Terms()
_KEYS = tuple(f"{name}=" for name in Terms._fields)


def _rounded_up(start: date) -> date:
    """Ticks are whole seconds, and none is before the start."""
    if not (isinstance(start, datetime) and start.microsecond and 1 < start.year < 9999):
        return start
    if start.tzinfo is None:
        return start.replace(microsecond=0) + SECOND
    return (start.astimezone(UTC).replace(microsecond=0) + SECOND).astimezone(start.tzinfo)


def checked(terms: Terms) -> Terms:
    """The caller's arguments, with a whole second to start at, and a calendar's name in its one spelling."""
    for name, bound in (("start", terms.start), ("end", terms.end)):
        if isinstance(bound, datetime):
            require_aware(bound)
        elif bound is not None and not isinstance(bound, date):
            raise TypeError(f"{name} must be a date or an aware datetime, not {bound!r}")
    if terms.times is not None:
        if not isinstance(terms.times, int) or isinstance(terms.times, bool):
            raise TypeError(f"times must be a whole number, not {terms.times!r}")
        _check_times(terms.times)
    _check_if_closed(terms.if_closed)
    if terms.start:
        terms = terms._replace(start=_rounded_up(terms.start))
    if isinstance(terms.open_on, str):
        return terms._replace(open_on=find_calendar(terms.open_on).name)
    if terms.open_on is not None and not callable(terms.open_on):
        raise TypeError(
            'open_on must be a name such as "weekdays" or "GB-ENG", or a function from a date to whether it '
            f"is open, such as holidays.UK().is_working_day, not a {type(terms.open_on).__name__}"
        )
    return terms


def split_terms(text: str, arguments: Terms) -> tuple[str, Terms]:
    """Takes the terms off the end of `text`, and adds them to the caller's."""
    written: dict[str, Any] = {}
    rest = unquote(text)
    while len(words := rest.rsplit(None, 1)) == 2 and words[1].lower().startswith(_KEYS):
        rest, (name, _, value) = words[0], words[1].partition("=")
        if (name := name.lower()) in written:
            raise CronError(f"`{name}` is given twice; give it once")
        written[name] = _read(name, value[:100])
    if not written:
        return text, arguments
    if arguments is NO_TERMS:
        return rest, Terms(**written)
    for name, value in arguments.given().items():
        if written.setdefault(name, value) != value:
            raise CronError(
                f"`{name}` is `{written[name]}` in the text but `{value}` beside it; give only one"
            )
    return rest, Terms(**written)


def _read(name: str, text: str) -> object:
    if name == "open_on":
        return find_calendar(text).name
    if name == "if_closed":
        return _check_if_closed(text.lower())
    if name == "times":
        return _check_times(int(text) if re.fullmatch(r"[0-9]+", text) else text)
    try:
        bound = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text.upper())
    except ValueError:
        raise CronError(
            f"{name} `{text}` is not a date or time; write one such as `2027-03-02` or `2027-03-02T09:00`"
        ) from None
    return _rounded_up(bound) if name == "start" else bound


def _check_times(times: int | str) -> int:
    if isinstance(times, str) or not 1 <= times <= MAX_TIMES:
        raise CronError(f"times `{times}` must be a whole number from 1 to {MAX_TIMES:,}")
    return times


def _check_if_closed(if_closed: str) -> str:
    if if_closed not in SHIFTS:
        raise CronError(f'if_closed must be "skip", "next" or "previous", not {if_closed!r}')
    return if_closed
