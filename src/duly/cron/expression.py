"""`Cron`: an expression and its zone, as a value."""

from collections.abc import Callable, Hashable
from datetime import tzinfo
from functools import lru_cache, partial
from typing import Self

from duly.cron.dialects import DialectName, difference_at_home
from duly.cron.errors import CronError, invalid
from duly.cron.parser import MAX_LENGTH, all_fields, check_arguments, read_pattern, too_long, unwrap
from duly.cron.pattern import Pattern
from duly.cron.zoned import Zoned
from duly.cron.zones import UTC_ZONE, Zone, find_zone


class Cron(Zoned):
    """A cron expression in a time zone: immutable, hashable, picklable and safe to share between threads.

    Two are equal when their fields and zone mean the same, however they were written.

    Raises `CronError` if the expression is wrong or can never match.
    """

    __slots__ = ("_dialect", "_expression", "_hash", "_named_zone")
    _walls: Pattern
    _dialect: DialectName
    _expression: str
    _hash: int | None
    _named_zone: Zone | None

    def __new__(
        cls, expression: str, *, tz: str | tzinfo | None = None, dialect: DialectName = "standard"
    ) -> Self:
        return _parse(cls, expression, None if tz is None else find_zone(tz), dialect)  # type: ignore[return-value]

    def __init__(
        self, expression: str, *, tz: str | tzinfo | None = None, dialect: DialectName = "standard"
    ) -> None:
        """`__new__` has done the work, so that text seen before gives the instance made before."""

    @property
    def expression(self) -> str:
        """The fields as written, without the zone."""
        return self._expression

    @property
    def dialect(self) -> DialectName:
        return self._dialect

    @property
    def tz(self) -> tzinfo:
        """The zone whose local time the fields match: UTC unless one was named."""
        return self._zone.tzinfo

    def with_timezone(self, tz: str | tzinfo | None) -> Self:
        """The same fields in another zone."""
        return type(self)(self._with_dialect(), tz=tz)

    def describe(self) -> str:
        """What the expression means, in one English sentence."""
        from duly.cron.english import describe

        return describe(self._walls, self._zone)

    def __str__(self) -> str:
        """Text that reads back as an equal `Cron`, with no need to pass the zone or dialect."""
        zone = "" if self._zone is UTC_ZONE else f"CRON_TZ={self._zone.name} "
        return zone + self._with_dialect()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Cron):
            return NotImplemented
        return self is other or self._meaning() == other._meaning()

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self._meaning())
        return self._hash

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        tz = self._named_zone.name if self._named_zone else None
        return partial(type(self), tz=tz), (self._with_dialect(),)

    def _with_dialect(self) -> str:
        return self._expression if self._dialect == "standard" else f"{self._dialect}: {self._expression}"

    def _meaning(self) -> Hashable:
        walls = self._walls
        return walls.seconds.mask, walls.minutes.mask, walls.hours.mask, walls.days.key, self._zone.name


@lru_cache(maxsize=4096)
def _parse(cls: type[Cron], text: str, zone: Zone | None, dialect: DialectName) -> Cron:
    check_arguments(text, dialect)
    try:
        words, dialect, zone = unwrap(text, dialect, zone)
        pattern = read_pattern(words, dialect)
        # Text with a prefix is the form that databases hold, so it must keep its times. `surprises` warns.
        is_foreign = dialect != "standard" and f"{dialect}:" not in text.lower()
        if is_foreign and (difference := difference_at_home(all_fields(words, dialect), dialect)):
            raise CronError(difference)
    except CronError as error:
        from duly.cron.advice import stray_term

        raise invalid(text, stray_term(text) or error) from None
    expression = " ".join(words)
    if len(expression) > MAX_LENGTH:
        raise too_long(expression)
    cron = object.__new__(cls)
    cron._walls = pattern
    cron._zone = zone or UTC_ZONE
    cron._named_zone = zone
    cron._expression = expression
    cron._dialect = dialect
    cron._hash = None
    return cron
