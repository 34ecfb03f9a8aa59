"""Finding a `process=True` handler again in a child process, and making sure that it is the same function."""

import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from importlib.util import module_from_spec, spec_from_file_location
from traceback import walk_stack
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from duly.errors import ConfigError, GiveUp
from duly.runtime.calling.signature import layers

_MAIN_IN_CHILD = "__duly_main__"
# By the names of the app and the handler. A child fills it by importing the module that declares them.
_declared: WeakValueDictionary[tuple[str, str], Callable[..., Any]] = WeakValueDictionary()
# Likewise, by the names of the app and the function, and its place among those of that name.
_hooks: "WeakValueDictionary[tuple[str, str, int], HookLocator]" = WeakValueDictionary()


class _Module(NamedTuple):
    name: str
    file: str | None

    @classmethod
    def named(cls, name: str) -> "_Module":
        file = getattr(sys.modules.get(name), "__file__", None)
        return cls(name, file and os.path.abspath(file))

    def load(self) -> Any:
        name = _MAIN_IN_CHILD if self.name == "__main__" else self.name
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            spec = spec_from_file_location(name, self.file)
            if error.name != name or not spec or not spec.loader:
                raise
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        if self.name == "__main__":
            sys.modules["__main__"] = module  # Where pickle looks for the classes of the arguments.
        return module


class _Code(NamedTuple):
    """Tells one function from another, even if a decorator has given them the same name."""

    name: str
    line: int
    file_time: float | None

    def matches(self, other: "_Code") -> bool:
        """A file that has been edited since the parent started may have moved its lines."""
        return self.name == other.name and (self.line == other.line or self.file_time != other.file_time)


def _codes(function: Callable[..., Any]) -> list[_Code]:
    found = []
    for code in (layer.__code__ for layer in layers(function) if hasattr(layer, "__code__")):
        file_time = None
        with suppress(OSError):
            file_time = os.path.getmtime(code.co_filename)
        found.append(_Code(code.co_qualname, code.co_firstlineno, file_time))
    return found


def _by_name(module: Any, qualname: str) -> Any:
    """A name may be bound to the `Job` that holds the function."""
    found = reduce(lambda owner, part: getattr(owner, part, None), qualname.split("."), module)
    return found.function if type(found).__module__.startswith("duly.") else found


class Location(NamedTuple):
    """What the child is sent."""

    key: tuple[str, str]
    module: _Module
    qualname: str | None  # None if that name leads to another function
    declared_in: _Module | None
    codes: list[_Code]

    def load(self) -> Any:
        module = self.module.load()
        found = _by_name(module, self.qualname) if self.qualname else None
        if not self._is_it(found):
            if self.declared_in:
                self.declared_in.load()
            found = _declared.get(self.key)
        if not self._is_it(found):
            raise GiveUp(
                f"the child process cannot find the function of `{self.key[1]}` "
                f"by importing `{self.module.name}`; "
                "with `process=True`, give it a name of its own at the top level of a module"
            )
        return found

    def _is_it(self, function: Any) -> bool:
        codes = _codes(function) if callable(function) else []
        return len(codes) == len(self.codes) and all(map(_Code.matches, codes, self.codes))


class Locator:
    def __init__(self, app: str, name: str, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        self._function = function
        self._location: Location | None = None
        if inspect.isfunction(function):  # Anything else is pickled.
            module = _Module.named(function.__module__)
            if "<" in function.__qualname__ or (module.name == "__main__" and not module.file):
                raise ConfigError(
                    f"`process=True` imports the handler again in the child, so `{function.__qualname__}` "
                    "must be defined at the top level of a module"
                )
            _declared[app, name] = function
            self._location = Location(
                (app, name), module, function.__qualname__, _declaring_module(), _codes(function)
            )
        try:
            pickle.dumps((self._location or function, dict(kwargs)))
        except Exception as error:
            raise ConfigError(
                f"with `process=True` the handler and `kwargs` must be picklable: {error}"
            ) from None

    def for_child(self) -> object:
        location = self._location
        if location is None:
            return self._function
        has_its_name = (
            _by_name(sys.modules.get(location.module.name), location.qualname or "") is self._function
        )
        return location if has_its_name else location._replace(qualname=None)


class HookLocation(NamedTuple):
    """What the child is sent for an `around` function. It has already imported the handler's module."""

    key: tuple[str, str, int]
    declared_in: _Module | None
    module: _Module | None  # if its own name there leads to it
    pickled: bytes | None

    def load(self) -> Any:
        app, name, _ = self.key
        if self.key not in _hooks and self.module:
            return _by_name(self.module.load(), name.partition(":")[2])
        if self.key not in _hooks and self.pickled:
            return pickle.loads(self.pickled)
        if self.key not in _hooks and self.declared_in:
            self.declared_in.load()
        if self.key not in _hooks:
            raise GiveUp(
                f"the child process cannot find `{name}`, an `around` function of app `{app}`; with "
                "`process=True`, define it at the top level of a module, or add it where the app is made"
            )
        return _hooks[self.key].function


class HookLocator:
    """A hook may be a closure, so the child first looks among those that its own imports have added."""

    def __init__(self, app: str, function: Callable[..., Any], others: "Sequence[HookLocator]") -> None:
        self.function = function
        named = function if hasattr(function, "__qualname__") else type(function)
        self._module, self._qualname = _Module.named(named.__module__), named.__qualname__
        name = f"{self._module.name.replace(_MAIN_IN_CHILD, '__main__')}:{self._qualname}"
        namesakes = [other._key[2] for other in others if other._key[1] == name]
        self._key: tuple[str, str, int] = app, name, max(namesakes, default=0) + 1
        self._declared_in = _declaring_module()
        _hooks[self._key] = self

    def for_child(self) -> HookLocation:
        pickled = None
        has_its_name = _by_name(sys.modules.get(self._module.name), self._qualname) is self.function
        if not has_its_name:
            with suppress(Exception):
                pickled = pickle.dumps(self.function)
        return HookLocation(self._key, self._declared_in, self._module if has_its_name else None, pickled)


def _declaring_module() -> _Module | None:
    """The module whose top level is making this declaration, if it is not made in a function."""
    for frame, _ in walk_stack(sys._getframe()):
        name = str(frame.f_globals.get("__name__"))
        if not name.startswith("duly."):
            return _Module.named(name) if frame.f_code.co_name == "<module>" else None
    return None
