"""How an attempt went, as plain data. It refers to nothing of the handler's, so it holds no lock or file."""

from enum import Enum, auto
from typing import NamedTuple

from duly.values import Value


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    HANDED_BACK = auto()  # cut short by a clean stop, which costs no attempt
    NOT_STARTED = auto()  # the handler was not called
    TOO_LATE = auto()  # the handler was not called, because `max_delay` had passed
    POSTPONED = auto()  # it raised `RetryAfter`, which costs no attempt
    LOST = auto()  # its process died


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    module: str


class Raised(Value, frozen=True):
    """One exception, described well enough to make a copy for the log."""

    module: str
    name: str
    builtin_base: str
    message: str
    frames: tuple[Frame, ...]


class Failure(Value, frozen=True):
    summary: str
    traceback: str | None = None
    retriable: bool = True
    chain: tuple[Raised, ...] = ()  # the exception, and then its causes
    retry_after: float | None = None  # the seconds that a `RetryAfter` asks for
    reported: bool = False  # an error tracker already has it


class Outcome(Value, frozen=True):
    ending: Ending
    seconds: float = 0.0
    failure: Failure | None = None
    output: str | None = None
    called_complete: bool = False
    result: str | None = None  # JSON, as is the next
    progress: str | None = None
