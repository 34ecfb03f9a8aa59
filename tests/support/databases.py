"""Reaching a test's database the way that a user's own code would."""

import sqlite3
from contextlib import closing

import psycopg


def connect(url):
    if url.startswith("sqlite:///"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)
    return psycopg.connect(url)


def sql(url, statement, *, autocommit=False):
    with closing(connect(url)) as connection:
        if autocommit:
            connection.autocommit = True
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
        return rows
