"""The geometry of the two charts. Positions are percentages, so that they fit any screen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median

from duly.records import SLOTS, Lane, Mark, Run

_EPOCH = datetime.fromtimestamp(0, UTC)
_MOST_LABELS = 8
_FEWEST_PLACES = 20  # Or the first few bars would be very wide.
_LABEL_STEPS = (120, 1800, 7200, 21600, 172800)


@dataclass(frozen=True)
class Axis:
    start: datetime
    end: datetime

    def x(self, time: datetime) -> float:
        return round(100 * (time - self.start) / (self.end - self.start), 2)

    def place(self, lane: Lane) -> tuple[list[tuple[float, Mark]], list[tuple[float, datetime]]]:
        """The lane's runs and its coming ticks, each after its position."""
        past, coming = self._spread([mark.at for mark in lane.runs]), self._spread(lane.coming)
        return list(zip(past, lane.runs, strict=True)), list(zip(coming, lane.coming, strict=True))

    def _spread(self, times: Sequence[datetime]) -> list[float]:
        """Times that were thinned are spaced evenly, or the gaps would pass for lost ticks."""
        slot = (self.end - self.start) / SLOTS
        if any(later - earlier < slot for earlier, later in pairwise(times)):
            middle = slot / 2
            times = [time - (time - _EPOCH) % slot + middle for time in times]
        return [self.x(time) for time in times]

    def labels(self) -> list[tuple[float, str]]:
        """Round times, clear of the edges and of the mark for the present."""
        first, last = self.start.timestamp(), self.end.timestamp()
        step = next(step for step in _LABEL_STEPS if (last - first) / step <= _MOST_LABELS)
        times = (
            datetime.fromtimestamp(t, UTC) for t in range(math.ceil(first / step) * step, int(last), step)
        )
        return [
            (self.x(time), f"{time:%H:%M}" if time.hour or time.minute else f"{time:%b} {time.day}")
            for time in times
            if 4 < abs(self.x(time) - 50) < 47
        ]


@dataclass(frozen=True)
class Bar:
    run: Run
    x: float
    width: float
    height: float


@dataclass(frozen=True)
class Durations:
    bars: list[Bar]  # oldest first
    top: float
    median: float
    longest: float


def durations(runs: list[Run]) -> Durations | None:
    timed = [(run, run.duration) for run in reversed(runs) if run.duration is not None]
    if not timed:
        return None
    longest = max(seconds for _, seconds in timed)
    top, room = _round_up(longest), 100 / max(len(timed), _FEWEST_PLACES)
    bars = [
        Bar(
            run,
            round((index + 0.12) * room, 2),
            round(0.76 * room, 2),
            max(round(100 * seconds / top, 2), 1.5),
        )
        for index, (run, seconds) in enumerate(timed, max(_FEWEST_PLACES - len(timed), 0))
    ]
    return Durations(bars, top, median(seconds for _, seconds in timed), longest)


def _round_up(seconds: float) -> float:
    """The top of the scale: a round number of the unit that it is read in, with a round half."""
    unit = 3600 if seconds > 3600 else 60 if seconds > 60 else 1
    power = unit * 10.0 ** math.floor(math.log10(max(seconds, 0.001) / unit))
    return next(power * factor for factor in (1, 2, 4, 6, 8, 10, 20) if power * factor >= seconds)
