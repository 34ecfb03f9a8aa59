"""`Rule`: DTSTART, RRULE, RDATE and EXDATE in a zone, as a value."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time

from duly.cron import CronError
from duly.cron.timeline import Timeline
from duly.cron.zones import SECOND, UTC_ZONE, Zone, agreed_zone, find_zone
from duly.schedule.calendars import Calendar
from duly.schedule.intervals import EPOCH, epoch_second
from duly.schedule.rules.clock import RuleClock, stretch_at
from duly.schedule.rules.expansion import LAST_WALL, expand
from duly.schedule.rules.lines import Lines, Time, check_year
from duly.schedule.rules.parts import Parts, write_parts, write_time
from duly.schedule.rules.walls import DAY, Amended, NoRule, OpenWalls, RuleWalls, Walls, from_wall

_NO_START = (
    "it has no start; add a line such as `DTSTART:20270302T090000`, or give one such as `start=2027-03-02`"
)


class Rule(RuleClock):
    """Two are equal when their text is. `start` stands in for a missing DTSTART.

    Times in `dtstart`, `rdates` and `exdates` are naive and local.
    """

    __slots__ = ("_text", "dtstart", "excluded_days", "exdates", "parts", "rdates", "took_start")

    def __init__(self, text: str, zone: Zone | None, start: date | None) -> None:
        self._text = ""
        try:
            self._read(Lines(text), zone, start)
        except CronError as error:
            raise CronError(f"invalid recurrence rule: {error}") from None

    def _read(self, lines: Lines, zone: Zone | None, start: date | None) -> None:
        zone = agreed_zone(lines.zone, zone)
        first = lines.start or _as_dtstart(start, zone)
        self._zone = zone = agreed_zone(first.zone, zone) or UTC_ZONE
        self.took_start = lines.start is None
        self.dtstart = _at(first.local, time.min)
        self.parts = lines.parts
        self.rdates: tuple[datetime, ...] = ()
        self.exdates: tuple[datetime, ...] = ()
        self.excluded_days: tuple[date, ...] = ()
        rule, removed = self._expand(lines.parts)
        walls: Walls = rule
        if not lines.parts or removed or lines.rdates or lines.exdates:
            walls = self._amend(rule, removed, lines)
            if walls.at_or_after(0) is None:
                raise CronError("it can never match, as no time is left after `EXDATE` and `UNTIL`")
        super().__init__(walls, zone)

    def _expand(self, parts: Parts | None) -> tuple[RuleWalls, list[range]]:
        """The RRULE's wall times, and any spans of them that come after UNTIL."""
        if parts is None:
            return NoRule(), []
        last_wall, removed = self._read_until(parts)
        rule = expand(parts, self.dtstart, last_wall)
        if any(parts.lists) and rule.at_or_after(0) is None:  # With no `BY` part, DTSTART itself matches.
            reach = "between `DTSTART` and `UNTIL`" if parts.until else "from `DTSTART` on"
            raise CronError(
                f"it can never match, as no time {reach} fits all of `{write_parts(parts)[:200]}`"
            )
        return rule, removed

    def _read_until(self, parts: Parts) -> tuple[int, list[range]]:
        if (until := parts.until) is None:
            return LAST_WALL, []
        if until.year == 9999 and until.month == 12:  # A common way to say "for ever".
            self.parts = parts._replace(until=None)
            return LAST_WALL, []
        local = _at(until, time(23, 59, 59))
        second = epoch_second(local) if local.tzinfo else self._second(local, self._zone)
        if second < self._second(self.dtstart, self._zone):
            raise CronError(f"`UNTIL={write_time(until)}` is before `DTSTART`")
        if not local.tzinfo:
            self.parts = parts._replace(until=EPOCH + SECOND * second)
        start, _, shifts = stretch_at(self._zone, second)
        if not shifts:  # In a second pass, the whole of the first is over.
            return start - 1 + stretch_at(self._zone, start - 1).shifts[0], []
        # Skipped times are earlier on the wall than those just after the jump, but may fire later.
        return second + shifts[0], [range(second + skipped + 1, start + shifts[0]) for skipped in shifts[1:]]

    def _amend(self, rule: RuleWalls, removed: list[range], lines: Lines) -> Walls:
        days = {entry.local for entry in lines.exdates if not isinstance(entry.local, datetime)}
        # Each as the wall times that come to it, the clock's own first.
        instants = {self._walls_of(entry) for entry in lines.exdates if entry.local not in days} - {()}
        excluded = {walls[0] for walls in instants}
        added = set(map(self._added_wall, lines.rdates))
        self.rdates = tuple(map(from_wall, sorted(added)))
        self.exdates, self.excluded_days = tuple(map(from_wall, sorted(excluded))), tuple(sorted(days))
        for local in (*self.rdates, *self.exdates):  # As they will be written, in the rule's zone.
            check_year(local, "the date")
        if not lines.parts:
            added.add(self._added_wall(Time(self.dtstart, None)))
        removed += [range(day * DAY, (day + 1) * DAY) for day in map(date.toordinal, days)]
        removed += [range(wall, wall + 1) for walls in instants for wall in walls]
        return Amended(rule, removed, [w for w in added - excluded if from_wall(w).date() not in days])

    def _added_wall(self, entry: Time) -> int:
        if walls := self._walls_of(entry):
            return walls[0]
        raise CronError(
            f"RDATE `{write_time(entry.local)}` is in the second pass of a repeated hour in "
            f"{self._zone.name}, where a rule has no ticks; give another time"
        )

    def _walls_of(self, entry: Time) -> tuple[int, ...]:
        zone = entry.zone if entry.zone and isinstance(entry.local, datetime) else self._zone
        second = self._second(_at(entry.local, self.dtstart.time()), zone)
        return tuple([second + shift for shift in stretch_at(self._zone, second).shifts])

    @staticmethod
    def _second(local: datetime, zone: Zone) -> int:
        """Python reads a skipped or repeated time as the RFC does."""
        return epoch_second(datetime.combine(local, local.time(), zone.tzinfo))

    @property
    def first_instant(self) -> datetime:
        """When DTSTART is."""
        return EPOCH + SECOND * self._second(self.dtstart, self._zone)

    def through(self, calendar: Calendar) -> Timeline:
        return RuleClock(OpenWalls(self._walls, calendar), self._zone)

    def describe(self) -> str:
        from duly.schedule.rules.english import describe

        return describe(self)

    def __str__(self) -> str:
        self._text = self._text or self._write()
        return self._text

    def _write(self) -> str:
        text = self._line("DTSTART", [self.dtstart])
        if self.parts:
            text += f" RRULE:{write_parts(self.parts)}"
        if self.rdates:
            text += " " + self._line("RDATE", self.rdates)
        if self.exdates:
            text += " " + self._line("EXDATE", self.exdates)
        if self.excluded_days:
            text += f" EXDATE;VALUE=DATE:{','.join(map(write_time, self.excluded_days))}"
        return text

    def _line(self, name: str, times: Iterable[datetime]) -> str:
        zone = self._zone.name
        if zone == "UTC":
            return f"{name}:{'Z,'.join(map(write_time, times))}Z"
        tzid = f'"{zone}"' if ":" in zone else zone
        return f"{name};TZID={tzid}:{','.join(map(write_time, times))}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def _at(local: date, default: time) -> datetime:
    return local if isinstance(local, datetime) else datetime.combine(local, default)


def _as_dtstart(start: date | None, zone: Zone | None) -> Time:
    """`start` on the clock of the named zone, or else of its own."""
    if start is None:
        raise CronError(_NO_START)
    check_year(start, "start")
    if not isinstance(start, datetime) or start.tzinfo is None:
        return Time(start, None)
    zone = zone or find_zone(start.tzinfo)
    if start.tzinfo is not zone.tzinfo:
        start = start.astimezone(UTC).astimezone(zone.tzinfo)
        check_year(start, "start")
    return Time(start.replace(tzinfo=None, fold=0), zone)
