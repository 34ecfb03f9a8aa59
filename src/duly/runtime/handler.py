"""A declared task or job: its function, schedule and options, checked once."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import FunctionType, MappingProxyType, MethodType
from typing import Any, Literal, NamedTuple

from duly.errors import ConfigError, did_you_mean
from duly.options import Options, check_options, label
from duly.schedule import Schedule

LARGEST_ARGUMENTS = 1 << 20
NO_KWARGS: Mapping[str, Any] = MappingProxyType({})
_INJECTED = frozenset({"tick", "resources"})
_encode = json.JSONEncoder(allow_nan=False).encode


class Shape(NamedTuple):
    """How a function wants to be called."""

    is_async: bool
    injected: frozenset[str]
    required: frozenset[str]
    accepted: frozenset[str] | None  # None: anything


def _shape(function: Callable[..., Any]) -> Shape:
    inner = function.func if isinstance(function, partial) else function
    called = (function, type(inner).__call__)
    if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in called):
        raise ConfigError(f"{function!r} is a generator, so calling it would do nothing")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        parameters = []
    for parameter in parameters:
        if parameter.kind is parameter.POSITIONAL_ONLY and parameter.default is parameter.empty:
            raise ConfigError(f"parameter `{parameter.name}` is positional-only, but duly passes keywords")
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names = frozenset(parameter.name for parameter in named)
    return Shape(
        is_async=any(map(inspect.iscoroutinefunction, called)),
        injected=names & _INJECTED,
        required=frozenset(p.name for p in named if p.default is p.empty) - _INJECTED,
        accepted=None if any(p.kind is p.VAR_KEYWORD for p in parameters) else names - _INJECTED,
    )


@lru_cache(maxsize=64)
def _shape_of_plain(function: FunctionType, bound: bool) -> Shape:
    return _shape(MethodType(function, object()) if bound else function)


def _shape_of(function: Callable[..., Any]) -> Shape:
    """One function, or one method of many objects, is often declared thousands of times."""
    plain = function.__func__ if inspect.ismethod(function) else function
    return _shape_of_plain(plain, plain is not function) if inspect.isfunction(plain) else _shape(function)


@lru_cache(maxsize=4096)
def _shared(schedule: Schedule | None, spelling: str, options: Options) -> tuple[Schedule | None, Options]:
    """One object for equal values: it saves memory, and lets tasks that are alike be planned together."""
    return schedule, options


class Handler:
    __slots__ = ("description", "function", "kind", "kwargs", "name", "options", "schedule", "shape")

    def __init__(
        self,
        kind: Literal["task", "job"],
        function: Callable[..., Any],
        schedule: Schedule | None,
        given: Mapping[str, Any],
    ) -> None:
        if not callable(function):
            raise ConfigError(f"a {kind} needs a function to call, not {function!r}")
        name = given.get("name", getattr(function, "__name__", None))
        if name is None:
            raise ConfigError(f"{function!r} has no name of its own; pass `name=`")
        self.kind = kind
        self.name = label("name", name, slash=kind == "task")
        self.function = function
        self.description: str | None = given.get("description")
        self.schedule, self.options = _shared(schedule, str(schedule), check_options(kind, given))
        self.shape = _shape_of(function)
        kwargs = given.get("kwargs")
        if not isinstance(kwargs, Mapping | None):
            raise ConfigError(f"`kwargs` must be a dict of keyword arguments, not {kwargs!r}")
        self.kwargs = dict(kwargs) if kwargs else NO_KWARGS
        self.check_fit(self.kwargs, complete=schedule is not None)
        if kind == "job":
            self.to_json(self.kwargs)
        self._check_stoppable()

    def _check_stoppable(self) -> None:
        if self.options.process:
            from duly.runtime.child import check_sendable

            if self.shape.is_async:
                raise ConfigError(f"`process=True` is for `def` handlers, and `{self.name}` is `async def`")
            if "resources" in self.shape.injected:
                raise ConfigError(f"`{self.name}` cannot be given `resources` in another process")
            check_sendable(self.function, self.kwargs)
        elif self.options.timeout is not None and not self.shape.is_async:
            raise ConfigError(
                f"`{self.name}` runs in a thread, which a `timeout` cannot stop; "
                "add `process=True`, or make it `async def`"
            )

    def check_fit(self, kwargs: Mapping[str, Any], *, complete: bool = True) -> None:
        """Whether the function can be called with these, on top of the declared `kwargs`."""
        shape = self.shape
        for key in kwargs:
            if key in shape.injected:
                raise ConfigError(f"`{key}` is passed to `{self.name}` by duly; use another argument name")
            if not isinstance(key, str) or (shape.accepted is not None and key not in shape.accepted):
                hint = did_you_mean(str(key), shape.accepted or ())
                raise ConfigError(f"`{self.name}` has no parameter `{key}`{hint}")
        if complete and (missing := shape.required.difference(kwargs, self.kwargs)):
            hint = "" if "tick" in shape.injected else " (only a parameter named `tick` is given the Tick)"
            names = ", ".join(f"`{name}`" for name in sorted(missing))
            raise ConfigError(f"`{self.name}` needs a value for {names}{hint if self.schedule else ''}")

    def to_json(self, kwargs: Mapping[str, Any]) -> str | None:
        if not kwargs:
            return None
        try:
            text = _encode(plain := dict(kwargs))
            if len(text) > LARGEST_ARGUMENTS and _size(plain) > LARGEST_ARGUMENTS:
                raise ValueError("they are over the limit of 1 MiB; pass an id, and keep the data elsewhere")
            back = json.loads(text)
            if back != plain:
                key = next(key for key in plain if back[key] != plain[key])
                raise ValueError(f"`{key}` would come back changed; use lists, and text for keys")
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(f"the arguments of `{self.name}` cannot be stored as JSON: {error}") from None
        return text


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
