"""psycopg's errors as duly's: whether waiting can help, and what else would."""

import re

import psycopg
from psycopg import errors

from duly.errors import DatabaseError, DatabaseUnavailable
from duly.store.backends.database import MIGRATE_COMMAND, Database

# While it connects, libpq gives only text for an error. Any other text may mean a server that is starting.
_REFUSALS = {
    r'database ".*" does not exist|no such database': "create the database, or correct its name in the URL",
    r'role ".*" does not exist|no such user|not permitted to log in': "create the role, "
    "or correct the user in the URL",
    r"authentication failed|no password supplied": "correct the user and password in the URL",
    r"no pg_hba.conf entry|pg_hba.conf rejects": "allow this host and user in the server's pg_hba.conf",
    r"permission denied for database": "grant this user CONNECT on the database",
    r"sslmode|does not support SSL|certificate": "correct `sslmode` and the certificates in the URL",
    r"invalid \w+ value|invalid integer value|invalid value for|bad value for|unrecognized configuration|"
    r"unsupported startup parameter|invalid command-line argument": "correct that option in the URL",
}
_WILL_NOT_PASS = (
    psycopg.ProgrammingError,
    psycopg.DataError,
    psycopg.IntegrityError,
    psycopg.NotSupportedError,
    errors.ProgramLimitExceeded,
    errors.DependentObjectsStillExist,
)


def explain(error: psycopg.Error, database: Database) -> DatabaseError:
    cause = " ".join((error.diag.message_primary or str(error)).split())
    message = f"cannot use {database}: {cause}"
    if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn | errors.InvalidSchemaName):
        return database.tables_changed(cause)
    if isinstance(error, errors.InsufficientPrivilege):
        return DatabaseError(
            f"{message}; grant this user that right, or run {MIGRATE_COMMAND} as a user who has it, "
            "grant the use of the tables, and pass App(migrate=False)"
        )
    for pattern, remedy in _REFUSALS.items():
        if re.search(pattern, cause):
            return DatabaseError(f"{message}; {remedy}")
    return (DatabaseError if isinstance(error, _WILL_NOT_PASS) else DatabaseUnavailable)(message)
