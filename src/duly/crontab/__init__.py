"""Crontab files, run by the same runtime as any other app."""

from duly.crontab.errors import CrontabError
from duly.crontab.reader import Entry
from duly.crontab.table import Crontab

__all__ = ["Crontab", "CrontabError", "Entry"]
