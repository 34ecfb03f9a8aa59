"""The times of day that a rule gives, as sorted seconds from midnight."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from math import gcd
from typing import NamedTuple

from duly.schedule.rules.days import pick
from duly.schedule.rules.walls import DAY

STEP_SECONDS = {"HOURLY": 3600, "MINUTELY": 60, "SECONDLY": 1}


@lru_cache(maxsize=128)  # Few, as one may hold every second of the day.
def times_of_day(
    hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...], positions: tuple[int, ...]
) -> Sequence[int]:
    # RFC 5545 allows second 60, but no clock that we can read shows it.
    times = [h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds if s < 60]
    return array("i", sorted(set(pick(times, positions))) if positions else times)


class Steps(NamedTuple):
    """An hourly, minutely or secondly rule: every `interval`th of the day's hours, minutes or seconds.

    Those are its units. `allowed` has a byte for each unit of a day, which is 1 if the `BY` parts allow it.
    Units are numbered on from day 0, and the rule visits those that leave `remainder` over the interval.
    """

    allowed: bytes
    interval: int
    remainder: int

    def first_unit(self, day: int) -> int:
        """The first unit of `day` that the rule visits. It may lie past the day's end."""
        return (self.remainder - day * len(self.allowed)) % self.interval


@lru_cache(maxsize=256)
def allowed_units(*limits: tuple[int, ...]) -> bytes:
    """`limits` are BYHOUR, then BYMINUTE and BYSECOND if the unit is that small."""
    allowed = b"\1"
    for values, size in reversed(list(zip(limits, (24, 60, 60), strict=False))):
        none = bytes(len(allowed))
        allowed = b"".join(allowed if not values or n in values else none for n in range(size))
    return allowed


@lru_cache(maxsize=128)
def units_by_day(steps: Steps) -> tuple[Sequence[int], int]:
    """For one whole cycle of days from day 0: how many units fire on each, and a mask of those with any."""
    days = range(steps.interval // gcd(steps.interval, len(steps.allowed)))
    counts = array("i", [steps.allowed[steps.first_unit(day) :: steps.interval].count(1) for day in days])
    return counts, int("".join("1" if count else "0" for count in reversed(counts)), 2)


@lru_cache(maxsize=128)
def stepped_times(allowed: bytes, interval: int, first_unit: int, inside: tuple[int, ...]) -> Sequence[int]:
    """`inside` is the seconds into each unit at which it fires."""
    unit = DAY // len(allowed)
    starts = compress(range(first_unit * unit, DAY, interval * unit), allowed[first_unit::interval])
    return array("i", [start + second for start in starts for second in inside])
