"""A request's parameters, checked and kept within bounds."""

import json
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from duly.errors import ConfigError, did_you_mean

C = TypeVar("C", bound=str)

LARGEST_BODY = 16_384
LONGEST_TEXT = 2000
LARGEST_PAGE = 500
MOST_TICKS = 100
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


class Inputs:
    """An empty parameter counts as absent, since that is how a form sends a field left blank."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = {name: str(value) for name, value in given.items() if value not in (None, "")}

    def only(self, *names: str) -> None:
        """For a write: a misspelt `dry_run` must not pass for an absent one."""
        for name in self._given.keys() - names:
            raise ConfigError(f"unknown parameter `{name}`{did_you_mean(name, names)}")

    def text(self, name: str) -> str | None:
        value = self._given.get(name)
        if value and len(value) > LONGEST_TEXT:
            raise ConfigError(f"`{name}` has {len(value):,} characters; the limit is {LONGEST_TEXT:,}")
        return value

    def required(self, name: str) -> str:
        if (value := self.text(name)) is None:
            raise ConfigError(f"`{name}` is required")
        return value

    def choice(self, name: str, allowed: Collection[C]) -> C | None:
        value = self.text(name)
        if value is not None and value not in allowed:
            raise ConfigError(f"`{name}` must be one of {', '.join(allowed)}, not {value!r}")
        return next((option for option in allowed if option == value), None)

    def flag(self, name: str) -> bool:
        value = self.text(name) or "false"
        if value.lower() not in _FLAGS:
            raise ConfigError(f"`{name}` must be true or false, not {value!r}")
        return _FLAGS[value.lower()]

    def count(self, name: str, default: int, most: int) -> int:
        value = self.text(name) or str(default)
        if not value.isdecimal() or not 1 <= int(value) <= most:
            raise ConfigError(f"`{name}` must be a whole number from 1 to {most}, not {value!r}")
        return int(value)

    def run_id(self, name: str) -> int:
        value = self.required(name)
        if not re.fullmatch(r"-?[0-9]{1,19}", value):
            raise ConfigError(f"`{name}` must be the id of a run, not {value!r}")
        return int(value)

    def time(self, name: str, *, from_form: bool = False) -> datetime:
        """A browser's date field sends no offset, and is labelled UTC. Anyone else has to give one."""
        value = self.required(name)
        try:
            time = datetime.fromisoformat(value)
        except ValueError:
            raise ConfigError(f"`{name}` must be a time such as 2027-01-31T09:00Z, not {value!r}") from None
        if time.tzinfo is None and not from_form:
            raise ConfigError(f"`{name}` ({value}) needs an offset, such as Z for UTC")
        if not 1970 <= time.year <= 9000:
            raise ConfigError(f"`{name}` must be in the years 1970 to 9000, not {time.year}")
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


async def read_inputs(request: Request) -> Inputs:
    """The query, a form or JSON body, and the parts of the path."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise HTTPException(413, f"the body is over the limit of {LARGEST_BODY:,} bytes")
    if body and "json" in request.headers.get("content-type", ""):
        try:
            sent = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"the body is not JSON: {error}") from None
        if not isinstance(sent, dict):
            raise ConfigError("the body must be a JSON object")
    elif body.lstrip().startswith(b"{"):  # Read as a form, its `dry_run` would be lost without a word.
        raise HTTPException(415, "a JSON body needs `Content-Type: application/json`")
    else:
        sent = dict(parse_qsl(body.decode(errors="replace")))
    return Inputs({**request.query_params, **sent, **request.path_params})
