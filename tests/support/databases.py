"""Reaching a test's database the way that a user's own code would."""

import sqlite3
from contextlib import closing

import psycopg


def connect(url, **for_postgres):
    if url.startswith("sqlite:///"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)
    return psycopg.connect(url, **for_postgres)


def sql(url, statement, *, autocommit=False):
    """For a look behind the scenes, so duly's own schema is on the search path too."""
    with closing(connect(url, options="-c search_path=public,duly")) as connection:
        if autocommit:
            connection.autocommit = True
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
        return rows
