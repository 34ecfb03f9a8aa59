"""Seeded rules, and their ticks as python-dateutil and `zoneinfo` give them."""

from datetime import MAXYEAR
from unittest.mock import patch

from dateutil.rrule import rrulestr

from tests.cron.reference import seconds

DAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
LONG, SHORT = ["YEARLY", "MONTHLY", "WEEKLY", "DAILY"], ["HOURLY", "MINUTELY", "SECONDLY"]


def rule(rng, freq, *, day_parts=0.3):
    """An RRULE's value that RFC 5545 allows."""

    def some(values, most=3):
        return ",".join(map(str, rng.sample(list(values), rng.randint(1, most))))

    def either_end(highest):
        return [*range(1, highest + 1), *range(-highest, 0)]

    by = {}
    if rng.random() < day_parts:
        by["BYMONTH"] = some(range(1, 13), 8)
    if freq == "YEARLY" and rng.random() < day_parts:
        # dateutil misnumbers some days of weeks 52 and 53 at the turn of the year. They have their own test.
        by["BYWEEKNO"] = some([1, -1, 2, -2, 20, 51, -51])
    if freq not in ("MONTHLY", "WEEKLY", "DAILY") and rng.random() < day_parts / 2:
        by["BYYEARDAY"] = some([*either_end(366), *[1, -1, 60, 366, -366] * 50], 9)
    if freq != "WEEKLY" and rng.random() < day_parts:
        by["BYMONTHDAY"] = some(either_end(31), 12)
    if rng.random() < day_parts * 1.5:
        # Never both kinds: dateutil gives the days that match both, where the RFC gives either.
        numbered = freq in ("YEARLY", "MONTHLY") and "BYWEEKNO" not in by and rng.random() < 0.5
        weeks = either_end(53 if freq == "YEARLY" and "BYMONTH" not in by else 5)
        by["BYDAY"] = some([f"{n}{day}" for n in weeks for day in DAYS] if numbered else DAYS, 5)
    for name, size in [("BYHOUR", 24), ("BYMINUTE", 60), ("BYSECOND", 60)]:
        if rng.random() < 0.3:
            by[name] = some([*range(size), 0, 1, 2, 3, 23])
    if by and rng.random() < 0.25:
        by["BYSETPOS"] = some([1, -1, *either_end(4)])
    intervals = [1, 1, 2, 3, 5] if freq in LONG else [1, 2, 7, 15, 25, 90, 1441]
    parts = {"FREQ": freq, "INTERVAL": rng.choice(intervals), "WKST": rng.choice(DAYS), **by}
    return ";".join(f"{name}={value}" for name, value in parts.items())


def walls(text, start, last):
    """The naive times from `start` to `last`."""
    found = []
    # dateutil looks at its limits only when it has a match, so it must be told when time ends.
    with patch("datetime.MAXYEAR", min(last.year + 1, MAXYEAR)):
        try:
            for wall in rrulestr(text, dtstart=start):
                if wall > last:
                    break
                found.append(wall)
        except ValueError as error:
            assert "empty" in str(error)
    return found


def ticks(local_times, tz):
    """Python reads a skipped or repeated time as RFC 5545 does."""
    return sorted({seconds(wall.replace(tzinfo=tz)) for wall in local_times})
