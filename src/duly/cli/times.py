"""Times, as people read and type them."""

from datetime import UTC, datetime, tzinfo

from duly.errors import ConfigError

# Each unit's length, and the number of them from which it is used.
_UNITS = (("years", 31_557_600, 2), ("days", 86_400, 2), ("h", 3600, 1.5), ("min", 60, 1.5))


def span(seconds: float) -> str:
    for unit, length, least in _UNITS:
        if seconds >= length * least:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def took(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f} s" if seconds < 10 else span(seconds)


def relative(time: datetime, now: datetime) -> str:
    seconds = (time - now).total_seconds()
    return f"in {span(seconds)}" if seconds > 0 else f"{span(abs(seconds))} ago"


def local(time: datetime, zone: tzinfo | None, *, seconds: bool = False) -> str:
    """In `zone`, or the machine's for None."""
    wall = time.astimezone(zone)
    digits = wall.replace(tzinfo=None).isoformat(" ", "seconds" if seconds or wall.second else "minutes")
    return f"{digits} {wall.tzname()}"


def local_and_relative(time: datetime | None, zone: tzinfo, now: datetime) -> str:
    return "" if time is None else f"{local(time, zone)} ({relative(time, now)})"


def read_time(what: str, text: str, zone: tzinfo) -> datetime:
    """ISO 8601, in `zone` unless it has an offset."""
    try:
        time = datetime.fromisoformat(text.strip().upper())
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{what} `{text[:100]}` is not a time; write one such as 2027-03-28 or 2027-03-28T09:30+01:00"
        ) from None
