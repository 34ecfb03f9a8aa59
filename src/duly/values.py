"""The base of the plain values that layers and threads hand to each other."""

from typing import Any

from msgspec import Struct, structs

replace = structs.replace


class Value(Struct, frozen=True, array_like=True, gc=False):
    """It never changes. It holds only data, so the garbage collector can ignore the thousands in a batch."""


def fields_of(kind: type[Value]) -> tuple[str, ...]:
    return kind.__struct_fields__


def as_dict(value: Value) -> dict[str, Any]:
    return structs.asdict(value)
