"""What is stored with a run beside its arguments: `using(meta=...)`, and what `on_enqueue` hooks give."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from duly.errors import ConfigError
from duly.runtime.calling.codec import Codec, Misfit, to_text
from duly.runtime.calling.signature import can_take, require_takes

OnEnqueueFunction = Callable[[], Mapping[str, Any] | None] | Callable[[str], Mapping[str, Any] | None]
LARGEST_META = 64 << 10


class OnEnqueue:
    """It is called in the caller's own thread or task. If it raises, nothing is enqueued."""

    def __init__(self, function: Callable[..., Mapping[str, Any] | None]) -> None:
        self._wants_name = not (callable(function) and can_take(function))
        if self._wants_name:
            require_takes("an `on_enqueue` function", function, "job_name")
        if inspect.iscoroutinefunction(function):
            raise ConfigError("an `on_enqueue` function is also called by `enqueue`, so it cannot be async")
        self.function = function

    def __call__(self, job: str) -> dict[str, Any]:
        given = self.function(job) if self._wants_name else self.function()
        return {} if given is None else checked_meta(given, f"what {self.function!r} returns")


def checked_meta(meta: object, what: str) -> dict[str, Any]:
    if not isinstance(meta, Mapping):
        raise ConfigError(f"{what} must be a dict, not a {type(meta).__name__}")
    try:
        if any(type(key) is not str for key in meta):
            raise Misfit("JSON has only text for keys")
        return {key: Codec(key).dump(value) for key, value in meta.items()}
    except (Misfit, RecursionError) as error:
        raise ConfigError(f"{what} cannot be stored as JSON: {error}") from None


def meta_to_store(job: str, hooks: Iterable[OnEnqueue], given: Mapping[str, Any]) -> str | None:
    """Of equal keys the last wins, and `given` comes last."""
    meta: dict[str, Any] = {}
    for hook in tuple(hooks):
        meta |= hook(job)
    meta |= given
    try:
        return to_text(meta, LARGEST_META) if meta else None
    except (Misfit, RecursionError) as error:
        raise ConfigError(f"the `meta` of `{job}` cannot be stored as JSON: {error}") from None
