"""A job's arguments as JSON. What would not come back just as it was sent is refused."""

import json
from collections.abc import Mapping
from typing import Any

from duly.errors import ConfigError

LARGEST_ARGUMENTS = 1 << 20
_SCALARS = frozenset({str, int, float, bool, type(None)})
_encode = json.JSONEncoder(allow_nan=False).encode


def to_json(job: str, kwargs: Mapping[str, Any]) -> str | None:
    if not kwargs:
        return None
    try:
        text = _encode(plain := dict(kwargs))
        if len(text) > LARGEST_ARGUMENTS and _size(plain) > LARGEST_ARGUMENTS:
            raise ValueError("they are over the limit of 1 MiB; pass an id, and keep the data elsewhere")
        for key, value in plain.items():
            if type(value) not in _SCALARS and (change := _change_in(value)):
                raise ValueError(f"`{key}` would come back changed: {change}")
        if "\\ud" in text and json.loads(text) != plain:
            raise ValueError("they would come back changed: two surrogates in a row become one character")
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the arguments of `{job}` cannot be stored as JSON: {error}") from None
    return text


def _change_in(value: object) -> str | None:
    """Enums and other subclasses are equal to what comes back, so types are compared instead."""
    if type(value) is dict:
        if any(type(key) is not str for key in value):
            return "use plain text for keys"
        value = [*value.values()]
    if type(value) is list:
        return next(filter(None, (_change_in(item) for item in value if type(item) not in _SCALARS)), None)
    return f"JSON has no {type(value).__name__}; use plain text, numbers, lists and dicts"


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
