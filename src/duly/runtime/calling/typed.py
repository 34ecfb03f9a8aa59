"""Values whose annotation names more than JSON has. Only this module imports Pydantic."""

import dataclasses
from contextlib import suppress
from datetime import datetime, time
from itertools import starmap
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import to_json

from duly.runtime.calling.annotations import SCALARS
from duly.runtime.calling.codec import Codec, Misfit, change_in

_MOST_PROBLEMS = 5
# The fields that lead to a value, and what became of it.
_Change = tuple[tuple[object, ...], str]


class TypedCodec(Codec):
    """Fields are stored by name, because an alias may work in only one direction."""

    def __init__(self, name: str, hint: Any) -> None:
        super().__init__(name)
        adapter = TypeAdapter(hint)
        adapter.rebuild()  # Raises if a field's annotation cannot be resolved.
        self._validate = adapter.validator.validate_json
        self._serialize = adapter.serializer.to_python
        self._may_have_sets = "set'" in repr(adapter.core_schema)

    def dump(self, value: object) -> Any:
        is_form = change_in(value) is None
        typed = self.load(value) if is_form else value
        try:
            form = self._serialize(typed, mode="json", by_alias=False, round_trip=True, warnings=False)
        except (ValueError, TypeError, AttributeError) as error:
            raise Misfit(f"`{self.name}` has no JSON form: {error}") from None
        if is_form and form != value:  # Pydantic would take 5 for a time in 1970, and "yes" for True.
            self._read(value, strict=True)
        if change := _change(typed, self.load(form)):
            raise Misfit(f"`{self._path(change[0])}` would come back changed: {change[1]}")
        if self._may_have_sets:
            with suppress(TypeError, ValueError):  # A set of models has no such form.
                return _with_sets_sorted(self._serialize(typed, round_trip=True, warnings=False), form)
        return form

    def load(self, form: Any) -> Any:
        return self._read(form, strict=None)

    def _read(self, form: Any, *, strict: bool | None) -> Any:
        try:
            return self._validate(to_json(form), strict=strict, by_alias=True, by_name=True)
        except ValidationError as error:
            # Without the values, which may be secret.
            problems = error.errors(include_input=False, include_url=False)[:_MOST_PROBLEMS]
            raise Misfit(
                "; ".join(f"`{self._path(problem['loc'])}`: {problem['msg']}" for problem in problems)
            ) from None
        except RecursionError:
            raise
        except Exception as error:  # A validator's own, or text that is not Unicode.
            raise Misfit(f"`{self.name}`: {type(error).__name__}: {error}") from error

    def _path(self, steps: tuple[object, ...]) -> str:
        return self.name + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


def _with_sets_sorted(plain: Any, form: Any) -> Any:
    """A set's order differs between processes, but a child's key and a limit's bucket must not."""
    if isinstance(plain, set | frozenset) and isinstance(form, list):
        return sorted(form, key=repr)
    if isinstance(plain, dict) and isinstance(form, dict):
        return dict(
            zip(
                form, starmap(_with_sets_sorted, zip(plain.values(), form.values(), strict=True)), strict=True
            )
        )
    if isinstance(plain, list | tuple) and isinstance(form, list):
        return [*starmap(_with_sets_sorted, zip(plain, form, strict=True))]
    return form


def _change(sent: Any, back: Any) -> _Change | None:
    """Field by field: a class's own `==` may ignore some, and cannot say which one differs."""
    kind = type(back)
    if isinstance(back, BaseModel):
        if type(sent) is not kind and not (isinstance(sent, BaseModel) and _origin(sent) is _origin(back)):
            return (), _type_change(sent, back)
        return _change_in_fields(_fields(sent), _fields(back))
    if kind is list or isinstance(back, tuple):
        if not isinstance(sent, list if kind is list else tuple):
            return (), _type_change(sent, back)
        if len(sent) == len(back):
            return _change_in_fields(sent, dict(enumerate(back)))
    elif isinstance(back, dict):
        if isinstance(sent, dict) and sent.keys() == back.keys():
            return _change_in_fields(sent, back)
    elif hasattr(kind, "__dataclass_fields__") and not isinstance(back, Secret):
        if type(sent) is not kind:
            return (), _type_change(sent, back)
        names = [field.name for field in dataclasses.fields(back)]
        return _change_in_fields(*({name: getattr(of, name, None) for name in names} for of in (sent, back)))
    # An enum is equal to its plain value. But a driver's own subclass of UUID is as good as a UUID.
    elif sent == back and (kind not in SCALARS or type(sent) in SCALARS):
        return None
    return (), _describe(sent, back)


def _change_in_fields(sent: Any, back: dict[Any, Any]) -> _Change | None:
    for key, value in back.items():
        try:
            original = sent[key]
        except KeyError:
            return (key,), "it is missing"
        if type(original) is type(value) and type(value) in SCALARS and original == value:
            continue
        if change := _change(original, value):
            return (key, *change[0]), change[1]
    return None


def _fields(model: BaseModel) -> dict[str, Any]:
    extra, private = model.__pydantic_extra__, model.__pydantic_private__
    if extra is None and private is None:
        return model.__dict__
    return dict.fromkeys(model.__private_attributes__) | model.__dict__ | (extra or {}) | (private or {})


def _origin(model: BaseModel) -> type:
    """`Page` for a `Page[int]`."""
    return model.__pydantic_generic_metadata__["origin"] or type(model)


def _type_change(sent: object, back: object) -> str:
    is_mixed = type(sent) in (dict, list, str) and type(back) not in (dict, list, str)
    advice = "; send it as that, or send the whole argument in its JSON form" * is_mixed
    return f"it is sent as {type(sent).__name__}, and would arrive as {type(back).__name__}{advice}"


def _describe(sent: object, back: object) -> str:
    if isinstance(sent, SecretStr | SecretBytes | Secret):
        return "a secret is masked when it is stored; pass an id, and look the secret up in the handler"
    if type(sent) is not type(back):
        return _type_change(sent, back)
    if isinstance(sent, datetime | time) and sent.tzinfo:
        return "only its UTC offset is stored, which is not enough for this time; convert it to UTC"
    return "its JSON form does not hold all of its value"
