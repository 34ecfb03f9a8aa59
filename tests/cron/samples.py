"""Seeded expressions and start times, and the comparison of every look-up with a list of fire times."""

from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from random import Random
from zoneinfo import ZoneInfo

from tests.cron.reference import MONTHS, WEEKDAYS, moment

# A zone, and an instant at which its clock changed.
CHANGES = [
    (ZoneInfo(name), datetime.fromisoformat(at + "Z"))
    for name, at in [
        ("Europe/Paris", "2027-03-28T01:00"),
        ("Europe/Paris", "2027-10-31T01:00"),
        ("America/New_York", "2150-11-01T06:00"),
        ("Australia/Lord_Howe", "2026-04-04T15:00"),  # Half an hour.
        ("Australia/Lord_Howe", "2026-10-03T15:30"),
        ("Antarctica/Troll", "2024-03-31T01:00"),  # Two hours.
        ("Antarctica/Troll", "2024-10-27T01:00"),
        ("America/Santiago", "2024-04-07T03:00"),  # At midnight.
        ("America/Santiago", "2024-09-08T04:00"),
        ("America/Nuuk", "2025-03-30T01:00"),  # The day's last hour is skipped.
        ("America/St_Johns", "2006-10-29T02:31"),  # From 00:01 back into the day before.
        ("Pacific/Chatham", "2026-09-26T14:00"),
        ("Pacific/Apia", "2011-12-30T10:00"),  # A day lost.
        ("Pacific/Kwajalein", "1969-09-30T13:00"),  # 23 hours repeated.
        ("Africa/Monrovia", "1972-01-07T00:44:30"),  # From an offset with seconds.
        ("Africa/Sao_Tome", "2019-01-01T01:00"),  # At the new year.
        ("Europe/Dublin", "2025-10-26T01:00"),  # Its daylight saving is negative.
    ]
]


def item(rng: Random, low: int, high: int, names: list[str] | None = None) -> str:
    def value() -> str:
        n = rng.randint(low, high)
        return names[(n - low) % len(names)] if names and rng.random() < 0.3 else str(n)

    step = rng.randint(1, len(names) if names else high - low + 1)
    return rng.choice(
        [
            value(),
            value(),
            f"{value()}-{value()}",
            f"*/{step}",
            f"{value()}/{step}",
            f"{value()}-{value()}/{step}",
        ]
    )


def field(rng: Random, star: float, low: int, high: int, names=None, special=()) -> str:
    if rng.random() < star:
        return "*"
    return ",".join(
        rng.choice(special) if special and rng.random() < 0.3 else item(rng, low, high, names)
        for _ in range(rng.choice([1, 1, 2, 3]))
    )


def expression(rng: Random, dialect: str = "standard", *, every_day: float = 0.5, year: int = 2027) -> str:
    sunday = int(dialect in ("quartz", "aws"))
    weekday = rng.choice([*WEEKDAYS, *map(str, range(sunday, 8))])
    month_specials = ["L", "LW", f"L-{rng.randint(0, 30)}", f"{rng.choice([1, 2, 15, 28, 29, 30, 31])}W"]
    month_specials.append(f"L-{rng.choice([1, 2, 27, 28, 30])}W")
    days = [
        field(rng, 0.4, 1, 31, special=month_specials),
        field(rng, 0.7, 1, 12, MONTHS),
        field(rng, 0.4, sunday, 7, WEEKDAYS, [f"{weekday}#{rng.randint(1, 5)}", f"{weekday}L"]),
    ]
    if rng.random() < every_day:
        days = ["*"] * 3
    if dialect == "aws":
        days[rng.choice([0, 2])] = "?"
    minute = rng.choice(["0", "30", "0,30", "*/15", "59", field(rng, 0.1, 0, 59)])
    hour = rng.choice(["*", "0-23", "0", "1", "2", "23", "1-3", "23-2", field(rng, 0, 0, 23)])
    words = [minute, hour, *days]
    if dialect in ("quartz", "spring") or (dialect == "standard" and rng.random() < 0.3):
        words.insert(0, rng.choice(["0", "59", "0,59", "10/20", str(rng.randrange(60))]))
    if dialect == "aws" or (dialect == "quartz" and rng.random() < 0.5):
        year = max(year, 1971)
        words.append(rng.choice(["*", f"{year}", f"{year - 1},{year + 1}", f"{year}-{year + 5}/2", "*/3"]))
    return " ".join(words)


def event(rng: Random) -> str:
    """A systemd calendar event, which is usually valid."""

    def component(low: int, high: int, star: float) -> str:
        def one() -> str:
            first, last = sorted([rng.randint(low, high), rng.randint(low, high + (rng.random() < 0.05))])
            step = rng.randint(1, max((high - low) // 2, 1))
            spans = [
                f"{first}",
                f"{first:02}",
                f"{first}..{last}",
                f"{first}..{last}/{step}",
                f"{first}/{step}",
            ]
            return rng.choice(spans)

        return "*" if rng.random() < star else ",".join(one() for _ in range(rng.choice([1, 1, 2])))

    def weekdays() -> str:
        names = ["Mon", "tuesday", "WED", "Thu", "Friday", "sat", "Sun"]
        first, last = rng.choice(names), rng.choice(names)
        return rng.choice([first, f"{first},{last}", f"{first}..{last}", f"{first}-{last}", f"{first},"])

    year = rng.choice(["", "*-", "*-", f"{component(2026, 2040, 0)}-", f"{component(26, 40, 0)}-"])
    day = rng.choice([f"-{component(1, 31, 0.4)}", f"-{component(1, 31, 0.4)}", f"~{component(1, 24, 0.1)}"])
    second = rng.choice(["", "", f":{component(0, 59, 0.1)}"])
    words = [
        weekdays(),
        f"{year}{component(1, 12, 0.6)}{day}",
        f"{component(0, 23, 0.3)}:{component(0, 59, 0.1)}{second}",
    ]
    return (
        " ".join(word for word, chance in zip(words, (0.3, 0.7, 0.8), strict=True) if rng.random() < chance)
        or "daily"
    )


def near(rng: Random, centre: datetime, fires: list[datetime], reach: timedelta) -> datetime:
    """An instant within `reach` of `centre`: often on, or a hair from, the centre or a fire time."""
    anchor = rng.choice(
        [centre, centre + reach * rng.uniform(-1, 1), centre + reach * rng.uniform(-0.05, 0.05)]
    )
    if fires and rng.random() < 0.4:
        anchor = min(fires, key=lambda fire: abs(fire - anchor))
    nudge = timedelta(seconds=rng.choice([0, 0, 0, 1, -1, 0.5, -0.5, 1e-6, -1e-6]))
    return min(max(anchor + nudge, centre - reach), centre + reach)


def assert_agrees(rng: Random, subject, seconds: list[int], centre: datetime, reach: timedelta) -> None:
    """`seconds` must hold every fire time within `reach` of `centre`."""
    low, high = centre - reach, centre + reach
    fires = [fire for fire in map(moment, seconds) if low <= fire <= high]
    for _ in range(5):
        t, other = near(rng, centre, fires, reach), near(rng, centre, fires, reach)
        later, earlier = [f for f in fires if f > t], [f for f in reversed(fires) if f < t]
        between = [f for f in later if f <= other]
        is_fire = t in fires
        context = f"{subject!r} from {t.isoformat()} to {other.isoformat()}"
        t, other = (x.astimezone(rng.choice([UTC, subject.tz])) for x in (t, other))

        following, previous = subject.next_after(t), subject.prev_before(t)
        assert following == later[0] if later else following is None or following > high, context
        assert previous == earlier[0] if earlier else previous is None or previous < low, context
        assert all(fire is None or fire.tzinfo is UTC for fire in (following, previous)), context
        assert list(islice(takewhile(high.__ge__, subject.upcoming(t)), 80)) == later[:80], context
        assert list(islice(takewhile(low.__le__, subject.preceding(t)), 80)) == earlier[:80], context
        assert subject.between(t, other) == between, context
        assert subject.count(t, other) == len(between), context
        assert subject.matches(t) == is_fire, context
