"""Lets the store's ordinary functions use an async connection, inside the caller's own task.

A thread would go on using the connection after the caller had been cancelled.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")


class _Call(greenlet):  # type: ignore[misc]
    pass


async def call(function: Callable[[], T]) -> T:
    """Call `function`, which may use `wait_for`. A cancellation is raised inside it."""
    inner = _Call(function)
    inner.gr_context = getcurrent().gr_context
    value: Any = inner.switch()
    while not inner.dead:
        try:
            result = await value
        except BaseException as error:
            value = inner.throw(type(error), error, error.__traceback__)
        else:
            value = inner.switch(result)
    return value  # type: ignore[no-any-return]


def is_possible() -> bool:
    return isinstance(getcurrent(), _Call)


def wait_for(awaitable: Awaitable[T]) -> T:
    return getcurrent().parent.switch(awaitable)  # type: ignore[no-any-return]
