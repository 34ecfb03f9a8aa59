"""The kinds of timing that a schedule can have, and how to tell them apart in text."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from duly.cron import Cron, CronError
from duly.cron.dialects import DialectName
from duly.cron.errors import invalid
from duly.cron.parser import MAX_LENGTH, check_arguments, unquote, unwrap
from duly.cron.timeline import Timeline, require_aware
from duly.cron.zoned import Zoned
from duly.cron.zones import SECOND, Zone
from duly.schedule.calendars import Calendar, OpenInterval, OpenPattern
from duly.schedule.intervals import Interval, parse_duration

if TYPE_CHECKING:  # Loaded with the first rule, so that a cron expression does not pay for it.
    from duly.schedule.rules import Rule

MAX_RULE_LENGTH = 50_000
_LONGEST_WITH_A_NAME = 366 * 86400  # A calendar is searched day by day, and text may come from anyone.
_RECENTLY = datetime(2026, 1, 1, tzinfo=UTC)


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


DISABLED = _Disabled()
Timing: TypeAlias = "Cron | Interval | Rule | _Disabled"


def is_rule(timing: Timing) -> TypeGuard["Rule"]:
    return not isinstance(timing, (Cron, Interval, _Disabled))


def check_length(text: str) -> None:
    if len(text) > MAX_RULE_LENGTH:
        raise CronError(
            f"invalid schedule: {len(text):,} characters is over the limit of {MAX_LENGTH:,} for an "
            f"expression, and the limit of {MAX_RULE_LENGTH:,} for a recurrence rule"
        )


def read_timing(
    text: str, zone: Zone | None, dialect: DialectName, start: date | None
) -> tuple[Timing, Zone | None]:
    """The timing, and the zone that the text or the caller named. A rule may take `start` as its DTSTART."""
    lowered = text.lower()
    if "\n" in text:  # A fold may cut any word.
        lowered = "".join(lowered.split())
    if (
        "dtstart" in lowered
        or "rrule" in lowered
        or "freq=" in lowered
        or "rdate" in lowered
        or "begin:" in lowered
    ):
        check_arguments("", dialect)
        rule = _rule_class()(unquote(text.replace("\ufeff", "")), zone, start)
        return rule, rule._zone
    check_arguments(text, dialect)
    if "@every" in lowered or "disabled" in lowered or "rate(" in lowered:
        try:
            words, dialect, zone = unwrap(text, dialect, zone)
            return _interval_or_disabled(" ".join(words).lower(), dialect), zone
        except CronError as error:
            raise invalid(text, error) from None
    cron = Cron(text, tz=zone.name if zone else None, dialect=dialect)
    return cron, cron._named_zone


@cache
def _rule_class() -> type["Rule"]:
    from duly.schedule.rules import Rule

    return Rule


def _interval_or_disabled(body: str, dialect: DialectName) -> Timing:
    if body == "disabled":
        return DISABLED
    if body.startswith("@every"):
        return Interval(parse_duration(body.removeprefix("@every").strip()))
    if not body.startswith("rate("):
        raise CronError("write `disabled` by itself, or an interval such as `@every 1h30m`")
    if dialect != "aws":
        raise CronError(
            '`rate(...)` is how AWS writes an interval; name the dialect: "aws", or write `@every 5m`'
        )
    if rate := re.fullmatch(r"rate\( ?([0-9]{1,9}) (minute|hour|day)s? ?\)", body):
        return Interval(timedelta(**{f"{rate[2]}s": int(rate[1])}))
    raise CronError("a rate is a whole number of minutes, hours or days, as in `rate(5 minutes)`")


def through(calendar: Calendar, timing: Timing, zone: Zone) -> Timeline:
    if isinstance(timing, Cron):
        return Zoned(OpenPattern(timing._walls, calendar), zone)
    if isinstance(timing, Interval):
        return OpenInterval(timing, zone, calendar)
    return timing.through(calendar) if is_rule(timing) else timing


def check_opens(ticks: Timeline, timing: Timing, name: str, start: datetime | None) -> None:
    """A named calendar is known in advance, so one that lets no tick through is refused at once."""
    if isinstance(timing, Interval) and timing.seconds > _LONGEST_WITH_A_NAME:
        raise CronError(
            f"`{timing}` is too long for a named calendar; use at most `366d`, or a recurrence rule"
        )
    t = start or _RECENTLY
    try:
        opens = ticks.next_after(t) or ticks.prev_before(t + SECOND)
    except CronError:
        opens = None
    if not opens:
        raise CronError(
            f"it can never match, as all its ticks are on days that `{name}` closes; "
            'to move them, give if_closed="next" or "previous"'
        )
