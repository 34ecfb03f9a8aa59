"""Fire times from any kind of schedule, with no reference to the present."""

from duly.schedule.intervals import parse_duration
from duly.schedule.schedule import Schedule, Spec
from duly.schedule.terms import IfClosed

__all__ = ["IfClosed", "Schedule", "Spec", "parse_duration"]
