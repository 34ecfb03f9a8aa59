"""Keeps Alembic from proposing to drop duly's tables."""

from duly.app.tables import table_names

__all__ = ["include_name"]


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """Pass it as `context.configure(include_name=include_name)`, or call it from your own filter."""
    return type_ != "table" or name not in table_names()
