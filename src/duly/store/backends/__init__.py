"""What differs between SQLite and PostgreSQL: connections, and the operations of `Transaction`."""
