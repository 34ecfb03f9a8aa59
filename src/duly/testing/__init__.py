"""Testing schedules and handlers."""

from duly.testing.simulation import Simulation

__all__ = ["Simulation"]
