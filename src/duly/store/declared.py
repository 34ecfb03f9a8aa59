"""What the store needs to know of a job."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol, TypeVar

from duly.options import Options
from duly.schedule import Schedule

T = TypeVar("T")


class Declared(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def options(self) -> Options: ...
    @property
    def schedule(self) -> Schedule | None: ...
    @property
    def limit_defaults(self) -> Mapping[str, Any]:
        """For the arguments that limits go `by`: their JSON form when a run does not give them."""

    def ask_calendar(self, key: Hashable, question: Callable[[], T]) -> T:
        """Call a function that may use the job's calendar. If that fails or is slow: `ScheduleError`."""


Jobs = Mapping[str, Declared]


def spec_of(job: Declared) -> str:
    return "" if job.schedule is None else str(job.schedule)
