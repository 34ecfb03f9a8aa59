"""For type checkers only: `enqueue` takes the handler's keywords, without `tick` and `resources`.

Python's types can only remove a function's first parameters. With either name anywhere else, `enqueue`
takes any keywords. tests/test_types.py tries each form on mypy and pyright.
"""

# fmt: off
# ruff: noqa: E501

import os
from collections.abc import Callable, Coroutine
from typing import (
    Any,
    Concatenate,
    Final,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

from duly.app.job import Job

_P = ParamSpec("_P")
_K = ParamSpec("_K")
_R = TypeVar("_R")
_T = TypeVar("_T", covariant=True)

class _TakesAnything(Protocol):
    def __call__(self, *, no_handler_has_this_name: Any) -> object: ...
class _TickAndResources(Protocol[_P]):
    def __call__(self, tick: Any, resources: Any, *args: _P.args, **kwargs: _P.kwargs) -> object: ...
class _ResourcesAndTick(Protocol[_P]):
    def __call__(self, resources: Any, tick: Any, *args: _P.args, **kwargs: _P.kwargs) -> object: ...
class _Tick(Protocol[_P]):
    def __call__(self, tick: Any, *args: _P.args, **kwargs: _P.kwargs) -> object: ...
class _Resources(Protocol[_P]):
    def __call__(self, resources: Any, *args: _P.args, **kwargs: _P.kwargs) -> object: ...

class _Method(Generic[_T, _R]):
    """Takes the keywords of a handler of the type `_T`, and gives an `_R`."""

    @overload
    def __get__(self: _Method[_TakesAnything, _R], job: object, owner: object) -> Callable[..., _R]: ...
    @overload
    def __get__(self: _Method[_TickAndResources[_P], _R], job: object, owner: object) -> Callable[_P, _R]: ...
    @overload
    def __get__(self: _Method[_ResourcesAndTick[_P], _R], job: object, owner: object) -> Callable[_P, _R]: ...
    @overload
    def __get__(self: _Method[_OneIsLater, _R], job: object, owner: object) -> Callable[..., _R]: ...
    @overload
    def __get__(self: _Method[_Tick[_P], _R], job: object, owner: object) -> Callable[_P, _R]: ...
    @overload
    def __get__(self: _Method[_Resources[_P], _R], job: object, owner: object) -> Callable[_P, _R]: ...
    @overload
    def __get__(self: _Method[_NeitherIsFirst, _R], job: object, owner: object) -> Callable[..., _R]: ...  # type: ignore[overload-cannot-match]
    @overload
    def __get__(self: _Method[Callable[_P, object], _R], job: object, owner: object) -> Callable[_P, _R]: ...

class JobDecorator(Generic[_T]):
    """Declared `kwargs` stand in for arguments, so `enqueue` may then leave out any.

    It is one class for both cases, so that mypy still knows it after a call with `**options`.
    """

    @overload
    def __call__(self: JobDecorator[Literal["with kwargs"]], function: Callable[..., _R], /) -> Job[..., _R]: ...
    @overload
    def __call__(self, function: Callable[_P, _R], /) -> Job[_P, _R]: ...

MYPY: Final = False

if not MYPY:
    # pyright has to be asked about each position.
    class _TickByName(Protocol):
        def __call__(self, *_: Any, tick: Any, **__: Any) -> object: ...
    class _Tick2(Protocol):
        def __call__(self, a: Any, /, tick: Any, *_: Any, **__: Any) -> object: ...
    class _Tick3(Protocol):
        def __call__(self, a: Any, b: Any, /, tick: Any, *_: Any, **__: Any) -> object: ...
    class _Tick4(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, /, tick: Any, *_: Any, **__: Any) -> object: ...
    class _Tick5(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, /, tick: Any, *_: Any, **__: Any) -> object: ...
    class _Tick6(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, e: Any, /, tick: Any, *_: Any, **__: Any) -> object: ...
    class _Tick7(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, /, tick: Any, *_: Any, **__: Any) -> object: ...
    class _ResourcesByName(Protocol):
        def __call__(self, *_: Any, resources: Any, **__: Any) -> object: ...
    class _Resources2(Protocol):
        def __call__(self, a: Any, /, resources: Any, *_: Any, **__: Any) -> object: ...
    class _Resources3(Protocol):
        def __call__(self, a: Any, b: Any, /, resources: Any, *_: Any, **__: Any) -> object: ...
    class _Resources4(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, /, resources: Any, *_: Any, **__: Any) -> object: ...
    class _Resources5(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, /, resources: Any, *_: Any, **__: Any) -> object: ...
    class _Resources6(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, e: Any, /, resources: Any, *_: Any, **__: Any) -> object: ...
    class _Resources7(Protocol):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, /, resources: Any, *_: Any, **__: Any) -> object: ...

    _TooLong: TypeAlias = Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, Any, ...], object]
    _TickLater: TypeAlias = _TickByName | _Tick2 | _Tick3 | _Tick4 | _Tick5 | _Tick6 | _Tick7
    _ResourcesLater: TypeAlias = _ResourcesByName | _Resources2 | _Resources3 | _Resources4 | _Resources5 | _Resources6 | _Resources7
    _OneIsLater: TypeAlias = _TickLater | _ResourcesLater | _TooLong
    _NeitherIsFirst: TypeAlias = _OneIsLater

    class TypedEnqueue(Generic[_P]):
        enqueue: _Method[Callable[_P, object], int]
        aenqueue: _Method[Callable[_P, object], Coroutine[Any, Any, int]]

# Only pyright knows that this is false.
elif os.name == "mypy":
    from mypy_extensions import KwArg, NamedArg, VarArg

    # mypy objects to this order, but then reads `NamedArg` as "has that name, anywhere".
    _HasTick: TypeAlias = Callable[[NamedArg(Any, "tick"), VarArg(Any), KwArg(Any)], object]  # type: ignore[misc]
    _HasResources: TypeAlias = Callable[[NamedArg(Any, "resources"), VarArg(Any), KwArg(Any)], object]  # type: ignore[misc]
    _OneIsLater: TypeAlias = Callable[[NamedArg(Any, "tick"), NamedArg(Any, "resources"), VarArg(Any), KwArg(Any)], object]  # type: ignore[misc]
    _NeitherIsFirst: TypeAlias = _HasTick | _HasResources

    class _HasKeywords(Protocol[_P]):
        @property
        def _keywords(self) -> Callable[_P, object]: ...

    class TypedEnqueue(Generic[_P]):
        """If an `Any` lets several overloads match, mypy makes the whole `_Method` an `Any`. These still give an `int`."""

        _keywords: _Method[Callable[_P, object], None]
        def enqueue(self: _HasKeywords[_K], /, *args: _K.args, **kwargs: _K.kwargs) -> int: ...
        async def aenqueue(self: _HasKeywords[_K], /, *args: _K.args, **kwargs: _K.kwargs) -> int: ...
