"""Spans of time, and how far a schedule has got. Times are seconds since the Unix epoch."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime
from operator import itemgetter
from typing import Literal, NamedTuple

# `(start, end]`: the start is left out.
Span = tuple[float, float]
# Why an unfinished run is in the way: the next tick waits for it, or ticks are dropped.
Blocked = Literal["waiting", "dropping"]


class Period(NamedTuple):
    """What one run covers: the `ticks` fire times in `(since, at]`."""

    at: float
    since: float
    ticks: int
    to_next: float | None = None  # seconds from `at` to the next tick
    fired_at: float | None = None  # the later tick that this run was made at, if it was not made at its own


class Backlog(NamedTuple):
    """The ticks of `spec` in `(cursor, until]`, which were set aside and still need their runs."""

    spec: str
    cursor: float
    until: float
    kwargs: str | None = None  # the stored arguments of that time, if they have been replaced
    was_removed: bool = False  # the schedule ended at `until`, so whatever follows starts afresh


class Position(NamedTuple):
    """All that a schedule remembers. A task keeps it in memory, and a job keeps it in a row."""

    cursor: float  # every tick up to here has been dealt with, or is in the backlog
    since: float | None = None  # where the next run's period begins; None before the first run
    backlog: tuple[Backlog, ...] = ()
    covered: tuple[Span, ...] = ()  # spans after `since` that already have a run, such as a backfill
    blocked: Blocked | None = None


def instant(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The same time in order, with the spans that touch joined."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return tuple(joined)


def without(span: Span, holes: Iterable[Span]) -> list[Span]:
    """The parts of `span` that are in none of `holes`."""
    return all_without([span], holes)


def all_without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    ordered, parts = merged(holes), []
    for start, end in spans:
        for index in range(bisect_right(ordered, start, key=itemgetter(1)), len(ordered)):
            if ordered[index][0] >= end:
                break
            if start < ordered[index][0]:
                parts.append((start, ordered[index][0]))
            start = ordered[index][1]
        if start < end:
            parts.append((start, end))
    return parts
