"""A slow, plain reading of the rules, which shares no code and no method with the engine.

It lists every wall time of every date, and asks `zoneinfo` about each one. Instants are Unix seconds.
"""

import calendar
from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]


def expand(field: str, cycle: list[int], read: Callable[[str], int] = int) -> set[int]:
    """Walks round `cycle` from each item's start to its end."""
    found = set()
    for item in field.split(","):
        span, _, step = item.partition("/")
        if span in ("*", "?"):
            walk = cycle
        else:
            first, _, last = span.partition("-")
            start = cycle.index(read(first))
            if last:
                walk = cycle[start:] + cycle[:start]
                walk = walk[: walk.index(read(last)) + 1]
            else:
                walk = cycle[start:] if step else [cycle[start]]
        found.update(walk[:: int(step or 1)])
    return found


class Reference:
    def __init__(self, text: str, tz: tzinfo = UTC, dialect: str = "standard") -> None:
        words = text.upper().split()
        if dialect == "aws" or len(words) == 5:
            words.insert(0, "0")
        second, minute, hour, self.day, month, self.weekday, year = [*words, "*"][:7]
        self.tz = tz
        self.sunday = 1 if dialect in ("quartz", "aws") else 0
        self.spring = dialect == "spring"
        self.either = dialect == "standard" and self.day[0] not in "*?" and self.weekday[0] not in "*?"
        if dialect == "kubernetes":
            self.either = not {"*", "?", "*/1"} & {*self.day.split(","), *self.weekday.split(",")}
        self.seconds = expand(second, list(range(60)))
        self.minutes = expand(minute, list(range(60)))
        self.hours = expand(hour, list(range(24)))
        self.months = expand(
            month, list(range(1, 13)), lambda m: MONTHS.index(m) + 1 if m in MONTHS else int(m)
        )
        self.years = None if year == "*" else expand(year, list(range(1970, 10000)))
        self.times = [time(h, m, s) for h in self.hours for m in self.minutes for s in self.seconds]

    def has_date(self, day: date) -> bool:
        if day.month not in self.months or (self.years is not None and day.year not in self.years):
            return False
        length = calendar.monthrange(day.year, day.month)[1]
        by_date = any(self._is_month_day(item, day, length) for item in self.day.split(","))
        by_weekday = any(self._is_week_day(item, day, length) for item in self.weekday.split(","))
        return by_date or by_weekday if self.either else by_date and by_weekday

    def fires(
        self, first: date, last: date, move: Callable[[date], date | None] = lambda day: day
    ) -> list[int]:
        """The fire times of the local dates `first` to `last`, each date passed through `move`."""
        landed = {move(day) for day in dates(first, last) if self.has_date(day)} - {None}
        walls = (datetime.combine(day, clock) for day in landed for clock in self.times)
        return sorted({t for wall in walls for t in instants(wall, self.tz, len(self.hours) == 24)})

    def _is_month_day(self, item: str, day: date, length: int) -> bool:
        if item.endswith("W"):
            target = length - int(item[2:-1] or 0) if item[0] == "L" else int(item[:-1])
            working = [n for n in range(1, length + 1) if day.replace(day=n).weekday() < 5]
            return 1 <= target <= length and day.day == min(working, key=lambda n: abs(n - target))
        if item.startswith("L"):
            return day.day == length - int(item[2:] or 0)
        return day.day in expand(item, list(range(1, 32)))

    def _is_week_day(self, item: str, day: date, length: int) -> bool:
        def read(text: str) -> int:
            return WEEKDAYS.index(text) if text in WEEKDAYS else (int(text) - self.sunday) % 7

        weekday = day.isoweekday() % 7
        if "#" in item:
            name, n = item.split("#")
            return weekday == read(name) and (day.day + 6) // 7 == int(n)
        if item.endswith("L"):
            return weekday == read(item[:-1]) and day.day + 7 > length
        if self.spring:
            return self._is_spring_day(item, day.isoweekday())
        if self.sunday == 0:  # The two items in which a 7 is not simply a 0.
            if item.startswith("7/"):
                return weekday == 0
            item = item.replace("0-7", "0-6").replace("SUN-7", "0-6")
        return weekday in expand(item, list(range(7)), read)

    def _is_spring_day(self, item: str, weekday: int) -> bool:
        """Spring counts from Monday, 1, to Sunday, 7, and takes 0 for Sunday too."""
        span, _, step = item.replace("?", "*").replace("*", "1-7").partition("/")
        ends = [(WEEKDAYS.index(end) or 7) if end in WEEKDAYS else int(end) for end in span.split("-")]
        if len(ends) == 1:
            walk = list(range(ends[0], 8)) if step else ends
        else:
            first, last = ends[0] % 7, ends[1]
            walk = list(range(first, last + 1)) or [*range(first, 7), *range(last + 1)]
        return weekday in [n or 7 for n in walk[:: int(step or 1)]]


def dates(first: date, last: date) -> Iterator[date]:
    return map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))


def instants(wall: datetime, tz: tzinfo, both_passes: bool = False) -> list[int]:
    """When a wall time fires."""
    first, second = (seconds(wall.replace(tzinfo=tz, fold=fold)) for fold in (0, 1))
    if first <= second:
        return [first, second] if both_passes else [first]

    def has_jumped(t: int) -> bool:
        return datetime.fromtimestamp(t, tz).replace(tzinfo=None) > wall

    return [second + bisect_left(range(second, first + 1), True, key=has_jumped)]


def seconds(t: datetime) -> int:
    return (t - EPOCH) // timedelta(seconds=1)


def moment(second: int) -> datetime:
    return EPOCH + timedelta(seconds=second)


def mover(open_on: Callable[[date], bool], if_closed: str) -> Callable[[date], date | None]:
    def move(day: date) -> date | None:
        while not open_on(day):
            if if_closed == "skip":
                return None
            day += DAY if if_closed == "next" else -DAY
        return day

    return move
