"""What a handler's annotations say, and whether JSON has such values as they are."""

import inspect
import sys
from collections import abc
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from duly.runtime.calling.signature import layers, own_signature

RETURN = "return"  # No parameter can have this name.
SCALARS = frozenset({str, int, float, bool, type(None)})
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_VALIDATORS = ("pydantic", "annotated_types")


def annotation_of(function: Callable[..., Any], name: str) -> Any:
    """Of a parameter, or of `RETURN`. It is `Any` if there is none. It raises if it cannot be resolved."""
    found, owner = Parameter("unnamed", Parameter.KEYWORD_ONLY), function
    for layer in layers(function):
        if (signature := own_signature(layer)) is None:
            continue
        if name == RETURN:
            found, owner = found.replace(annotation=signature.return_annotation), layer
            continue
        for parameter in signature.parameters.values():
            if parameter.name == name or parameter.kind is parameter.VAR_KEYWORD:
                if parameter.annotation is not parameter.empty:
                    found, owner = parameter, layer
                break
        if found.name == name:
            break
    if found.annotation is found.empty:
        return Any
    # Alone, because other parameters may name what is only imported for a type checker.
    alone = SimpleNamespace(__annotations__={name: found.annotation})
    hint = get_type_hints(alone, _namespace(owner), include_extras=True)[name]
    if get_origin(hint) in (abc.Iterable, abc.Collection):  # Pydantic would give a lazy iterator.
        hint = list[get_args(hint) or Any]  # type: ignore[misc]
    return Union[hint, None] if found.default is None else hint  # noqa: UP007


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    """A decorator's annotations are copies of those of the function that it wraps."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])


def is_plain(hint: Any, outer: tuple[Any, ...] = ()) -> bool:
    """Whether it names only what JSON has. `outer` has the named types that it is a part of."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Any, object, None, *SCALARS, *outer) or isinstance(kind, TypeVar | str):
        return True
    if kind is Literal:
        return all(type(part) in SCALARS for part in parts)
    if kind is Annotated:
        has_rules = any(type(part).__module__.startswith(_VALIDATORS) for part in parts[1:])
        return not has_rules and is_plain(parts[0], outer)
    if kind in _DICTS and parts and parts[0] in (int, float, bool):
        return False
    if hasattr(kind, "__supertype__"):  # NewType
        parts = (kind.__supertype__,)
    elif hasattr(kind, "__type_params__") and hasattr(kind, "__value__"):  # a `type` statement
        parts, outer = (kind.__value__, *parts), (*outer, kind)
    elif hasattr(kind, "__required_keys__"):  # TypedDict
        parts, outer = (*get_type_hints(kind).values(), *parts), (*outer, kind)
    elif hasattr(kind, "__forward_arg__"):  # Only an alias that names itself is left unresolved.
        return True
    elif kind not in (Union, UnionType, *_LISTS, *_DICTS):
        return False
    return all(is_plain(part, outer) for part in parts)
