"""Cron expressions: text to fields, and fields to fire times."""

from duly.cron.errors import CronError
from duly.cron.expression import Cron

__all__ = ["Cron", "CronError"]
