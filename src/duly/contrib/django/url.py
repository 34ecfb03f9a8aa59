"""An entry of DATABASES as the URL that duly's own connections use."""

import re
from urllib.parse import quote, urlencode

from django.db.backends.base.base import BaseDatabaseWrapper

from duly.errors import ConfigError

# Arguments of psycopg's own, which libpq does not know.
_NOT_LIBPQ = {"autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"}


def url_of(database: BaseDatabaseWrapper) -> str:
    if database.vendor == "postgresql":
        return _postgres_url(database)
    if database.vendor == "sqlite" and database.settings_dict["NAME"] != ":memory:":
        return f"sqlite:///{database.settings_dict['NAME']}"
    found = "is in memory" if database.vendor == "sqlite" else f"uses {database.settings_dict['ENGINE']}"
    raise ConfigError(
        f"duly keeps jobs in PostgreSQL or an SQLite file, but DATABASES[{database.alias!r}] {found}; "
        'add one of those to DATABASES, and name its alias with DULY = {"DATABASE": "alias"}'
    )


def _postgres_url(database: BaseDatabaseWrapper) -> str:
    given = database.get_connection_params()
    parameters = {key: value for key, value in given.items() if key not in _NOT_LIBPQ and value is not None}
    if role := database.settings_dict["OPTIONS"].get("assume_role"):
        # Or the tables would belong to the login, and Django's own connection could not write to them.
        escaped = re.sub(r"[\\\s]", r"\\\g<0>", role)
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".strip()
    return f"postgresql://?{urlencode(parameters, quote_via=quote)}"
