"""Testing schedules and handlers."""

from duly.testing.simulation import Simulation
from duly.testing.ticks import make_tick

__all__ = ["Simulation", "make_tick"]
