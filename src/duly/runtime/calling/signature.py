"""How a function wants to be called, through whatever decorators it has."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from duly.errors import ConfigError

INJECTED = frozenset({"tick", "resources"})
_MOST_DECORATORS = 100
_LEAVE_NAMES_UNRESOLVED: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # An annotation may name what is only imported for a type checker.
    from annotationlib import Format

    _LEAVE_NAMES_UNRESOLVED["annotation_format"] = Format.FORWARDREF


class Signature(NamedTuple):
    is_async: bool
    injected: frozenset[str]
    required: frozenset[str]
    accepted: frozenset[str] | None  # None: anything


def signature_of(function: Callable[..., Any]) -> Signature:
    """One function, or one method of many objects, is often declared thousands of times."""
    plain = function.__func__ if inspect.ismethod(function) else function
    return _of_plain(plain, plain is not function) if inspect.isfunction(plain) else _read(function)


@lru_cache(maxsize=64)
def _of_plain(function: FunctionType, bound: bool) -> Signature:
    return _read(MethodType(function, object()) if bound else function)


def layers(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The function, and then what each of its decorators wraps."""
    return [*islice(_unwrap(function), _MOST_DECORATORS)]


def _unwrap(function: Any) -> Iterator[Callable[..., Any]]:
    if isinstance(function, partial):
        yield from (partial(inner, *function.args, **function.keywords) for inner in _unwrap(function.func))
    elif inspect.ismethod(function):
        yield from (MethodType(inner, function.__self__) for inner in _unwrap(function.__func__))
    elif (
        not inspect.isroutine(function)
        and not hasattr(function, "__wrapped__")
        and inspect.ismethod(function.__call__)
    ):
        yield from _unwrap(function.__call__) if not isinstance(function, type) else [function]
    else:
        while callable(function):
            yield function
            function = getattr(function, "__wrapped__", None)


def own_signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """Not that of the function which it wraps."""
    try:
        return inspect.signature(function, follow_wrapped=False, **_LEAVE_NAMES_UNRESOLVED)
    except ValueError:  # Some built-in functions and wrappers have no signature.
        return None


def default_of(function: Callable[..., Any], name: str) -> Any:
    """None if that parameter has no default."""
    for signature in filter(None, map(own_signature, layers(function))):
        if (parameter := signature.parameters.get(name)) and parameter.default is not parameter.empty:
            return parameter.default
    return None


def can_take(function: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(function, **_LEAVE_NAMES_UNRESOLVED).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def require_takes(what: str, function: Any, parameter: str) -> None:
    if not callable(function) or not can_take(function, parameter):
        raise ConfigError(f"{what} is called as `function({parameter})`, which {function!r} cannot be")


def _mentioned(decorator: Callable[..., Any]) -> set[str]:
    """The names that a decorator may take out of its `**kwargs`, as in `kwargs.pop("tenant")`."""
    constants = getattr(getattr(decorator, "__code__", None), "co_consts", ())
    return {word for word in constants if isinstance(word, str) and word.isidentifier()}


def _read(function: Callable[..., Any]) -> Signature:
    inner = function.func if isinstance(function, partial) else function
    called = (function, type(inner).__call__)
    if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in called):
        raise ConfigError(f"{function!r} is a generator, so calling it would do nothing")
    names: set[str] = set()
    mentioned: set[str] = set()
    required: frozenset[str] | None = None
    takes_any = False
    for layer in layers(function):
        if (signature := own_signature(layer)) is None:
            continue
        parameters = signature.parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        names.update(parameter.name for parameter in named)
        if required is None:  # A decorator may supply whatever the layers inside it require.
            required = frozenset(p.name for p in named if p.default is p.empty) - INJECTED
            for p in parameters:
                if p.kind is p.POSITIONAL_ONLY and p.default is p.empty:
                    raise ConfigError(f"parameter `{p.name}` is positional-only, but duly passes keywords")
        if not (takes_any := any(p.kind is p.VAR_KEYWORD for p in parameters)):
            break
        mentioned |= _mentioned(layer)
    return Signature(
        is_async=any(map(inspect.iscoroutinefunction, called)),
        injected=INJECTED.intersection(names),
        required=required or frozenset(),
        accepted=None if takes_any else frozenset(names | mentioned) - INJECTED,
    )
