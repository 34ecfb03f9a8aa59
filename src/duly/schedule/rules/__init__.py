"""Recurrence rules (RFC 5545).

`lines` and `parts` read the text. `days`, `periods` and `expansion` turn it into wall times, `walls` adds and
removes single dates, and `clock` turns wall times into instants. `rule` puts them together.
"""

from duly.schedule.rules.rule import Rule

__all__ = ["Rule"]
