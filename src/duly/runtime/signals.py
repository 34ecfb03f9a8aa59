"""Signal handlers that a forked child does not inherit. With duly's, nobody could terminate it."""

import os
import signal
from collections.abc import Callable, Mapping
from threading import local
from typing import Any

_replaced: dict[int, Any] = {}
_forking = local()


def handle(handlers: Mapping[int, Callable[..., object]]) -> Callable[[], None]:
    """For the main thread. Gives a function that puts the earlier handlers back."""
    for number, handler in handlers.items():
        _replaced.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)
    return lambda: _restore(list(handlers))


def _restore(numbers: list[int]) -> None:
    for number in numbers:
        if number in _replaced:
            signal.signal(number, _replaced.pop(number))


def _before_fork() -> None:
    """A signal that came before the child had its old handlers back would be lost, so it waits."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _replaced)


def _after_fork() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    _restore(list(_replaced))
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
