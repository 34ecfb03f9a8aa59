"""The statements that make the tables, or bring them up to date. A released migration is never edited."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from string import Template
from uuid import uuid4

VERSION = 2

# By the version that is found; 0 is none. A file that a back end does not have is not needed there.
_FILES = {
    0: ["0002/tables", "0002/indexes", "0002/{backend}_storage"],
    1: [
        "0002/{backend}_before_copy",
        "0002/rename_old",
        "0002/tables",
        "0002/copy",
        "0002/{backend}_after_copy",
        "0002/drop_old",
        "0002/indexes",
        "0002/{backend}_storage",
    ],
}


def statements(backend: str, words: Mapping[str, str], version: int, identity: str | None) -> list[str]:
    """From `version` to the present one. `words` fills in the types that differ between back ends."""
    found = []
    for name in _FILES[version]:
        file = files(__package__).joinpath(f"{name.format(backend=backend)}.sql")
        script = re.sub(r" *--.*", "", file.read_text(encoding="utf-8")) if file.is_file() else ""
        found += [part.strip() for part in Template(script).substitute(words).split(";\n") if part.strip()]
    identity = (identity or uuid4().hex).replace("'", "''")
    return [*found, f"INSERT INTO duly_schema (identity, version) VALUES ('{identity}', {VERSION})"]


@cache
def table_names() -> frozenset[str]:
    """The tables of an older version are among these."""
    script = files(__package__).joinpath(f"{VERSION:04}/tables.sql").read_text(encoding="utf-8")
    return frozenset(re.findall(r"^CREATE TABLE (\w+)", script, re.MULTILINE))
