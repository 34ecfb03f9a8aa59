"""SQLite, for the processes of one machine."""

from duly.store.backends.sqlite.database import SQLite
from duly.store.backends.sqlite.file import wal_is_safe

__all__ = ["SQLite", "wal_is_safe"]
