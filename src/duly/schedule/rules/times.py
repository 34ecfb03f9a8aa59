"""The times of day that a rule gives, as sorted seconds from midnight."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from math import gcd

from duly.schedule.rules.days import pick
from duly.schedule.rules.periods import DayCycle
from duly.schedule.rules.walls import DAY

STEP_SECONDS = {"HOURLY": 3600, "MINUTELY": 60, "SECONDLY": 1}


def times_of_day(
    hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...], positions: tuple[int, ...]
) -> Sequence[int]:
    """Rules share them, unless they are so many that keeping them would fill the memory."""
    is_short = len(hours) * len(minutes) * len(seconds) <= 1440
    return (_shared_times if is_short else _list_times)(hours, minutes, seconds, positions)


def _list_times(
    hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...], positions: tuple[int, ...]
) -> Sequence[int]:
    # RFC 5545 allows second 60, but no clock that we can read shows it.
    times = [h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds if s < 60]
    return array("i", sorted(set(pick(times, positions))) if positions else times)


_shared_times = lru_cache(maxsize=4096)(_list_times)


@lru_cache(maxsize=256)
def allowed_units(*limits: tuple[int, ...]) -> bytes:
    """A byte for each hour, minute or second of a day, which is 1 if the `limits` allow it.

    They are BYHOUR, then BYMINUTE and BYSECOND if the unit is that small.
    """
    allowed = b"\1"
    for values, size in reversed(list(zip(limits, (24, 60, 60), strict=False))):
        none = bytes(len(allowed))
        allowed = b"".join(allowed if not values or n in values else none for n in range(size))
    return allowed


class Steps:
    """Every `interval`th hour, minute or second, if it is `allowed`. Get one from `steps`.

    These units are numbered on from day 0, and the steps are on those that leave `remainder` over the
    interval. As that need not divide the day, the days go round a cycle. `days` has those on which any unit
    fires, and `days_by_units` has those on which just so many do.
    """

    __slots__ = ("_allowed", "_interval", "_remainder", "days", "days_by_units")

    def __init__(self, allowed: bytes, interval: int, remainder: int) -> None:
        self._allowed, self._interval, self._remainder = allowed, interval, remainder
        cycle = interval // gcd(interval, len(allowed))
        units = [allowed[self._first_unit(day) :: interval].count(1) for day in reversed(range(cycle))]
        masks = {n: int("".join(["01"[found == n] for found in units]), 2) for n in set(units) - {0}}
        self.days = DayCycle(sum(masks.values()), cycle, 0)
        self.days_by_units = [(n, DayCycle(mask, cycle, 0)) for n, mask in masks.items()]

    def times(self, day: int, inside: tuple[int, ...]) -> Sequence[int]:
        """`inside` is the seconds into each unit at which it fires."""
        return _stepped_times(self._allowed, self._interval, self._first_unit(day), inside)

    def _first_unit(self, day: int) -> int:
        """The day's first step, which may lie past its end."""
        return (self._remainder - day * len(self._allowed)) % self._interval


steps = lru_cache(maxsize=128)(Steps)


@lru_cache(maxsize=128)
def _stepped_times(allowed: bytes, interval: int, first_unit: int, inside: tuple[int, ...]) -> Sequence[int]:
    unit = DAY // len(allowed)
    starts = compress(range(first_unit * unit, DAY, interval * unit), allowed[first_unit::interval])
    return array("i", [start + second for start in starts for second in inside])
