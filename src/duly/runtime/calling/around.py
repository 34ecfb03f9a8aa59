"""`@app.around`: context managers that each attempt is made in."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from duly.errors import ConfigError
from duly.runtime.calling import judging
from duly.runtime.calling.signature import layers, require_takes
from duly.runtime.calling.tick import Tick

AroundFunction = Callable[[Tick], AbstractContextManager[object]]


class Around:
    def __init__(self, app: str, function: AroundFunction, others: "Iterable[Around]") -> None:
        from duly.runtime.calling.locating import HookLocator

        require_takes("an `around` function", function, "tick")
        inner = layers(function)[-1]
        if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError(
                "an `around` function is also entered in threads and processes, so it cannot be `async def`; "
                "use `def` with @contextlib.contextmanager"
            )
        if inspect.isgeneratorfunction(function):
            raise ConfigError(
                f"{function!r} is a generator; put @contextlib.contextmanager under @app.around"
            )
        self.function = function
        self.locator: HookLocator = HookLocator(app, function, [other.locator for other in others])


def enter(functions: Iterable[AroundFunction], tick: Tick) -> ExitStack:
    """The first is the outermost."""
    with ExitStack() as stack:
        for function in functions:
            manager = function(tick)
            if not isinstance(manager, AbstractContextManager):
                raise TypeError(f"{function!r} is an `around` function, but did not give a context manager")
            manager.__enter__()
            stack.push(partial(_leave, manager))
        return stack.pop_all()


def _leave(manager: AbstractContextManager[object], *exception: Any) -> None:
    """Its answer is ignored: work that has failed must not be recorded as done."""
    manager.__exit__(*exception)


def call_inside(entered: ExitStack, function: Callable[[], object]) -> Awaitable[object] | None:
    """If the function gives something to await, what was entered is left only after that."""
    with entered:
        rest = judging.rest_of(function())
        return None if rest is None else _finish_inside(entered.pop_all(), rest)


async def _finish_inside(entered: ExitStack, rest: Awaitable[object]) -> None:
    with entered:
        await judging.finish(await rest)
