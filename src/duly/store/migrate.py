"""Creates the tables and brings them up to date. A released migration is never edited."""

import re
from importlib.resources import files
from uuid import uuid4

from duly.errors import DatabaseError
from duly.store.database import Tx

MIGRATIONS = sorted(
    (file for file in files("duly.store").joinpath("migrations").iterdir() if file.name.endswith(".sql")),
    key=lambda file: file.name,
)


def stamp(tx: Tx) -> tuple[int, str | None]:
    """The schema's version, and the random identity that tells this database from others."""
    if not tx("{has_schema}"):
        return 0, None
    version, identity = tx("SELECT version, identity FROM duly_schema")[0]
    if version > len(MIGRATIONS):
        raise DatabaseError(
            f"{tx.database} has schema version {version}, newer than this duly knows "
            f"({len(MIGRATIONS)}); upgrade duly"
        )
    return version, identity


def migrate(tx: Tx) -> None:
    if stamp(tx)[0] == len(MIGRATIONS):
        return
    tx.take_lock("duly migrations")
    version, _ = stamp(tx)
    if version == 0:
        tx("CREATE TABLE duly_schema (version INTEGER NOT NULL, identity TEXT NOT NULL)")
        tx("INSERT INTO duly_schema VALUES (0, :identity)", identity=uuid4().hex)
    for file in MIGRATIONS[version:]:
        script = re.sub(r"--.*", "", file.read_text(encoding="utf-8"))
        for statement in filter(str.strip, script.split(";\n")):
            tx(statement)
    tx("UPDATE duly_schema SET version = :version", version=len(MIGRATIONS))
