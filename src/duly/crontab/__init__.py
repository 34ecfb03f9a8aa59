"""Crontab files, run by the same runtime as any other app."""

from duly.crontab.reader import CrontabError, Entry
from duly.crontab.table import Crontab

__all__ = ["Crontab", "CrontabError", "Entry"]
