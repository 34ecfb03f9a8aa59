"""Turns matching wall times into instants: the two rules for clock changes live here.

Times in a skipped span fire once, at the jump. A repeated time fires on the first pass only,
unless the hour field covers the whole day.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Protocol

from duly.cron.timeline import Timeline, require_aware
from duly.cron.values import Values
from duly.cron.zones import END_OF_TIME, SECOND, START_OF_TIME, UTC_ZONE, Span, Zone

# More than any offset from UTC, and than any clock has been set back.
_BEYOND_ANY_SHIFT = timedelta(days=2)


class WallTimes(Protocol):
    """A `Pattern`, or one seen through a calendar."""

    hours: Values

    def after(self, wall: datetime) -> datetime | None: ...
    def before(self, wall: datetime) -> datetime | None: ...
    def count(self, start: datetime, end: datetime) -> int: ...
    def walk(self, match: datetime, step: int) -> Iterator[datetime]: ...


class Zoned(Timeline):
    """The instants at which one zone's clock shows a matching time."""

    __slots__ = ("_walls", "_zone")

    def __init__(self, walls: WallTimes, zone: Zone) -> None:
        self._walls = walls
        self._zone = zone

    def next_after(self, t: datetime) -> datetime | None:
        zone = self._zone
        try:
            if t.tzinfo is not UTC:
                t = require_aware(t).astimezone(UTC)
            if zone is UTC_ZONE:
                return self._walls.after(t)
            span = zone.span_at(t)
            wall = self._walls.after(t + span.offset)
            while True:
                if wall and (not span.repeated or self._fires_on_both_passes()):
                    fire = wall - span.offset
                    if fire < span.end:
                        return fire if fire > span.start else span.start
                if span.end == END_OF_TIME:
                    return None
                # A change soon after `t` may bring back wall times that the search has passed.
                if span.end - t < _BEYOND_ANY_SHIFT:
                    t = span.end
                elif wall:
                    t = max(span.end, wall - _BEYOND_ANY_SHIFT)
                else:
                    return None
                span = zone.span_at(t)
                wall = self._walls.after(t + span.offset - span.skipped - SECOND)
        except OverflowError:
            if t >= zone.first:
                return None
            return zone.first if self._fires_at_edge(zone.first) else self.next_after(zone.first)

    def prev_before(self, t: datetime) -> datetime | None:
        zone = self._zone
        try:
            if t.tzinfo is not UTC:
                t = require_aware(t).astimezone(UTC)
            if zone is UTC_ZONE:
                return self._walls.before(t)
            span = zone.span_at(t)
            while True:
                wall = self._walls.before(t + span.offset)
                if wall and (not span.repeated or self._fires_on_both_passes()):
                    fire = wall - span.offset
                    if fire >= span.start:
                        return fire
                    if span.start - fire <= span.skipped and span.start < t:
                        return span.start
                if span.start == START_OF_TIME:
                    return None
                if t - span.start < _BEYOND_ANY_SHIFT:
                    t = span.start
                elif wall:
                    t = wall + min(span.start - wall, _BEYOND_ANY_SHIFT)
                else:
                    return None
                span = zone.span_at(t - SECOND)
        except OverflowError:
            if t <= zone.last:
                return None
            return zone.last if self._fires_at_edge(zone.last) else self.prev_before(zone.last)

    def count(self, a: datetime, b: datetime) -> int:
        zone = self._zone
        total = 0
        if require_aware(b) > zone.last:
            b = zone.last
        if require_aware(a) < zone.first <= b:
            a, total = zone.first, int(self._fires_at_edge(zone.first))
        if b < zone.first or a > zone.last:
            return 0
        a, b = a.astimezone(UTC), b.astimezone(UTC)
        if a >= b:
            return total
        if zone is UTC_ZONE:
            return total + self._walls.count(a, b)
        for span in zone.spans(a, b):
            if span.repeated and not self._fires_on_both_passes():
                continue
            start = a if a >= span.start else span.start - SECOND
            end = b if b < span.end else span.end - SECOND
            total += self._walls.count(start + span.offset, end + span.offset)
            if span.skipped and a < span.start:
                total += self._jump_adds_a_tick(span)
        return total

    def _walk(self, t: datetime, step: int) -> Iterator[datetime]:
        if self._zone is not UTC_ZONE:
            return self._walk_spans(t, step)
        first = self.next_after(t) if step > 0 else self.prev_before(t)
        return self._walls.walk(first, step) if first else iter(())

    def _walk_spans(self, t: datetime, step: int) -> Iterator[datetime]:
        """Searches for the first fire time of each span; the rest of the span needs only its offset."""
        nearest = self.next_after if step > 0 else self.prev_before
        nearest_wall = self._walls.after if step > 0 else self._walls.before
        while fire := nearest(t):
            yield (t := fire)
            span = self._zone.span_at(fire)
            offset = span.offset
            earliest = max(span.start, self._zone.first) + offset
            latest = min(span.end - timedelta.resolution, self._zone.last) + offset
            match = nearest_wall(fire + offset)
            for wall in self._walls.walk(match, step) if match else ():
                if not earliest <= wall <= latest:
                    break
                yield (t := wall - offset)

    def _fires_on_both_passes(self) -> bool:
        return len(self._walls.hours.members) == 24

    def _jump_adds_a_tick(self, span: Span) -> bool:
        """Whether skipped times fire at a jump that is not a fire time in its own right."""
        landing = span.start + span.offset
        skipped = self._walls.count(landing - span.skipped - SECOND, landing - SECOND)
        return skipped > 0 and self._walls.count(landing - SECOND, landing) == 0

    def _fires_at_edge(self, edge: datetime) -> bool:
        """Whether the zone's first or last instant fires. No search can start from beyond those."""
        wall = edge + self._zone.span_at(edge).offset
        return self._walls.before(wall + timedelta.resolution) == wall
