"""A value's JSON form, which is plain data. What would not come back just as it was sent is refused."""

import json
from collections.abc import Callable
from typing import Any

from duly.runtime.calling.annotations import SCALARS, annotation_of, is_plain

MEBIBYTE = 1 << 20
_encode = json.JSONEncoder(allow_nan=False).encode


class Misfit(ValueError):
    """A value cannot be stored, or no longer fits its annotation. The message names the field."""


class Codec:
    """For a value that has no annotation or a plain one, and so is its own JSON form."""

    def __init__(self, name: str, advice: str = "use plain text, numbers, lists and dicts") -> None:
        self.name = name
        self._advice = advice

    def dump(self, value: object) -> Any:
        if type(value) not in SCALARS and (change := change_in(value)):
            raise Misfit(f"`{self.name}` would come back changed: {change}; {self._advice}")
        return value

    def load(self, form: Any) -> Any:
        return form


def codec_for(function: Callable[..., Any], name: str) -> Codec:
    """For one of the function's parameters or, with `RETURN`, for what it returns."""
    try:
        if is_plain(hint := annotation_of(function, name)):
            return Codec(name, "use plain text, numbers, lists and dicts, or annotate it with its type")
    except Exception as error:  # Resolving an annotation runs users' code.
        return _plain_because(name, error)
    try:
        from duly.runtime.calling.typed import TypedCodec
    except ImportError as error:
        raise Misfit(f"the annotation of `{name}` needs Pydantic ({error}): pip install pydantic") from None
    try:
        return TypedCodec(name, hint)
    except Exception as error:
        return _plain_because(name, error)


def _plain_because(name: str, error: Exception) -> Codec:
    cause = str(error).partition("\n")[0].partition(". ")[0]
    return Codec(name, f"it must be plain JSON, because its annotation cannot be used ({cause})")


def change_in(value: object) -> str | None:
    """What JSON would change. Enums and other subclasses are equal to what comes back, so types decide."""
    if type(value) is dict:
        if any(type(key) is not str for key in value):
            return "JSON has only text for keys"
        value = [*value.values()]
    if type(value) is list:
        return next(filter(None, (change_in(item) for item in value if type(item) not in SCALARS)), None)
    return None if type(value) in SCALARS else f"{type(value).__name__} is not JSON serializable"


def to_text(form: Any, largest: int = MEBIBYTE) -> str:
    """A JSON form as it is stored. `largest` is in bytes."""
    try:
        text = _encode(form)
    except ValueError as error:  # A number that JSON does not have.
        raise Misfit(str(error)) from None
    if len(text) > largest and _size(form) > largest:
        limit = f"{largest // MEBIBYTE} MiB" if largest >= MEBIBYTE else f"{largest // 1024} KiB"
        raise Misfit(f"that is over the limit of {limit}; pass an id, and keep the data elsewhere")
    if "\\ud" in text and json.loads(text) != form:
        raise Misfit("text would come back changed: two surrogates in a row become one character")
    return text


def _size(form: object) -> int:
    return len(json.dumps(form, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
