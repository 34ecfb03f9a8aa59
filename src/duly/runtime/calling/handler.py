"""A declared task or job: its function, schedule and options, checked once."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from duly.errors import ConfigError, did_you_mean
from duly.options import Options, check_options, label
from duly.runtime.calling.arguments import Arguments
from duly.runtime.calling.calendars import CalendarCalls
from duly.runtime.calling.signature import default_of, signature_of
from duly.schedule import Schedule

if TYPE_CHECKING:
    from duly.runtime.calling.locating import Locator

T = TypeVar("T")

NO_KWARGS: Mapping[str, Any] = MappingProxyType({})


@lru_cache(maxsize=4096)
def _shared(schedule: Schedule | None, spelling: str, options: Options) -> tuple[Schedule | None, Options]:
    """One object for equal values: it saves memory, and lets tasks that are alike be planned together."""
    return schedule, options


class Handler:
    __slots__ = (
        *(
            "_calendar",
            "_limit_defaults",
            "arguments",
            "description",
            "function",
            "kind",
            "kwargs",
            "kwargs_json",
            "locator",
        ),
        *("name", "options", "schedule", "signature"),
    )

    def __init__(
        self,
        app: str,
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
        self.signature = signature_of(function)
        kwargs = given.get("kwargs")
        if not isinstance(kwargs, Mapping | None):
            raise ConfigError(f"`kwargs` must be a dict of keyword arguments, not {kwargs!r}")
        self.kwargs = dict(kwargs) if kwargs else NO_KWARGS
        self.check_fit(self.kwargs, complete=schedule is not None)
        # A task's arguments are never stored, so they are passed as they are.
        self.arguments = Arguments(self.name, function) if kind == "job" else None
        # Each attempt of a job reads its own copy from this. What is not defined yet may be by then,
        # so these annotations are not kept.
        self.kwargs_json = Arguments(self.name, function).dump(self.kwargs) if kind == "job" else None
        self._calendar = CalendarCalls() if schedule and schedule.calendar_is_code else None
        self._limit_defaults: Mapping[str, Any] | None = None
        for limit in self.options.limits:
            self.check_fit({limit.by: None} if limit.by else {}, complete=False)
        self.locator = self._locator_for_child(app) if self.options.process else None
        if self.options.timeout is not None and not (self.options.process or self.signature.is_async):
            raise ConfigError(
                f"`{self.name}` runs in a thread, which a `timeout` cannot stop; "
                "add `process=True`, or make it `async def`"
            )

    def _locator_for_child(self, app: str) -> "Locator":
        from duly.runtime.calling.locating import Locator

        if self.signature.is_async:
            raise ConfigError(f"`process=True` is for `def` handlers, and `{self.name}` is `async def`")
        if "resources" in self.signature.injected:
            raise ConfigError(f"`{self.name}` cannot be given `resources` in another process")
        return Locator(app, self.name, self.function, self.kwargs)

    @property
    def may_take_schedule(self) -> bool:
        """From the first job that it comes after."""
        return (
            self.schedule is None
            and bool(self.options.after)
            and self.signature.required <= self.kwargs.keys()
        )

    def take_schedule(self, schedule: Schedule) -> None:
        self.schedule, self._calendar = schedule, CalendarCalls() if schedule.calendar_is_code else None

    @property
    def limit_defaults(self) -> Mapping[str, Any]:
        if self._limit_defaults is None:
            names = {limit.by for limit in self.options.limits if limit.by}
            self._limit_defaults = {name: self._default_form(name) for name in names}
        return self._limit_defaults

    def _default_form(self, name: str) -> Any:
        assert self.arguments is not None
        try:
            value = self.kwargs[name] if name in self.kwargs else default_of(self.function, name)
            return self.arguments.json_form({name: value})[name]
        except ConfigError:  # No call can send such a value, so it cannot be taken for another.
            return None

    def ask_calendar(self, key: Hashable, question: Callable[[], T]) -> T:
        return self._calendar.ask(key, question) if self._calendar else question()

    def check_fit(self, kwargs: Mapping[str, Any], *, complete: bool = True) -> None:
        """Whether the function can be called with these, on top of the declared `kwargs`."""
        _, injected, required, accepted = self.signature
        for key in kwargs:
            if key in injected:
                raise ConfigError(f"`{key}` is passed to `{self.name}` by duly; use another argument name")
            if not isinstance(key, str) or (accepted is not None and key not in accepted):
                raise ConfigError(
                    f"`{self.name}` has no parameter `{key}`{did_you_mean(str(key), accepted or ())}"
                )
        if complete and required and (missing := required.difference(kwargs, self.kwargs)):
            hint = "" if "tick" in injected else " (only a parameter named `tick` is given the Tick)"
            names = ", ".join(f"`{name}`" for name in sorted(missing))
            raise ConfigError(f"`{self.name}` needs a value for {names}{hint if self.schedule else ''}")
