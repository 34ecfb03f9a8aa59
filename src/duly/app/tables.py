"""For tools that look at a whole database, and have to know which tables are duly's."""

from duly.store.backends.migrations import table_names

__all__ = ["table_names"]
