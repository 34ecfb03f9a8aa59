"""PostgreSQL, for any number of machines."""

from duly.store.backends.postgres.database import Postgres

__all__ = ["Postgres"]
