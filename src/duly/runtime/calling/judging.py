"""Judging how a call of a user's function ended: the same on the loop, in a thread and in a child process."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from duly.errors import GiveUp, RetryAfter
from duly.outcomes import Failure
from duly.runtime.calling.failures import failure_of

_GENERATOR_CONTEXT = contextlib._GeneratorContextManagerBase
# Replaced in the child of each fork, so that a call can tell that it has returned in another process.
process_mark = object()


def rest_of(value: Any) -> Awaitable[object] | None:
    """What is still to be awaited after a function gave `value`, as a decorator over `async def` may."""
    kind = type(value)  # Not `isinstance`, which would wake a lazy object.
    if issubclass(kind, Future):
        return _result_of(value)
    if issubclass(kind, Awaitable) or (kind is GeneratorType and inspect.isawaitable(value)):
        return value  # type: ignore[no-any-return]
    _refuse_generator(value)
    return None


async def finish(value: Any) -> Any:
    """After an `await` gave `value`. A task that the function started and returned is its own business."""
    while issubclass(type(value), Coroutine):
        value = await value
    _refuse_generator(value)
    return value


async def _result_of(future: Future[object]) -> object:
    wrapped = asyncio.wrap_future(future)
    if (
        real_work := getattr(wrapped.get_loop(), "in_executors", None)
    ) is not None:  # A simulation waits for it.
        real_work.add(wrapped)
        wrapped.add_done_callback(real_work.discard)
    return await wrapped


def _refuse_generator(value: Any) -> None:
    kind = type(value)
    generator = value.gen if issubclass(kind, _GENERATOR_CONTEXT) and hasattr(value, "args") else value
    never_ran = kind is GeneratorType and inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    if never_ran or generator is not value or kind is AsyncGeneratorType:
        raise GiveUp(f"the handler gave a generator, `{generator.__qualname__}`, whose code nothing runs")


def is_clean_exit(error: BaseException) -> bool:
    if not issubclass(type(error), SystemExit):
        return False
    code = SystemExit.__dict__["code"].__get__(error)
    return code is None or (isinstance(code, int) and code == 0)


def is_failure(error: BaseException) -> bool:
    """For an `around` that reports errors."""
    return not is_clean_exit(error) and not issubclass(type(error), RetryAfter)


def judge(error: BaseException) -> Failure | None:
    """`sys.exit(0)`, with which a command-line `main` ends, is a success."""
    return None if is_clean_exit(error) else failure_of(error)


def exit_if_forked(mark: object, failure: Failure | None) -> None:
    """A handler's own fork that returns would otherwise go on as a second copy of the scheduler."""
    if mark is not process_mark:
        os._exit(0 if failure is None else 1)


def _after_fork() -> None:
    global process_mark
    process_mark = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
