"""What a handler is told about the run that it is doing."""

import math
from datetime import datetime, tzinfo
from numbers import Real
from typing import Any, Protocol

from duly.errors import ConfigError
from duly.periods import Period, instant
from duly.runtime.calling.notes import OUTPUT_KEPT, Notes
from duly.store.lifecycle.rows import read_or_empty

_LONGEST_NOTE = 500


class Receipt(Protocol):
    """Marks one claim of one stored run as done."""

    def complete(self, connection: object | None) -> None: ...
    async def acomplete(self, connection: object | None) -> None: ...


class Tick:
    """The fire time that a run is for, and the period `(since, at]` that it covers."""

    __slots__ = (
        *("_app", "_meta", "_notes", "_period", "_receipt", "_suffix", "_zone"),
        *("attempt", "name", "run_id"),
    )

    def __init__(
        self,
        app: str,
        name: str,
        period: Period,
        zone: tzinfo,
        notes: Notes,
        attempt: int = 1,
        suffix: str = "",
        receipt: Receipt | None = None,
        run_id: int | None = None,
        meta: str | None = None,
    ) -> None:
        self.run_id = run_id  # None for a task
        self.name = name
        self.attempt = attempt
        self._app = app
        self._period = period
        self._zone = zone
        self._notes = notes
        self._suffix = suffix
        self._receipt = receipt
        self._meta = meta

    @property
    def at(self) -> datetime:
        """The scheduled instant, in UTC."""
        return instant(self._period.at)

    @property
    def local_time(self) -> datetime:
        """`at` in the schedule's zone."""
        return datetime.fromtimestamp(self._period.at, self._zone)

    @property
    def since(self) -> datetime:
        """Where the period of the schedule's last run ended."""
        return instant(self._period.since)

    @property
    def count(self) -> int:
        """The number of fire times in `(since, at]`."""
        return self._period.ticks

    @property
    def key(self) -> str:
        """An idempotency key: the same on every attempt and every machine."""
        return f"{self._app}/{self.name}@{self.at.isoformat().removesuffix('+00:00')}Z{self._suffix}"

    @property
    def meta(self) -> dict[str, Any]:
        """What `using(meta=...)` and the `on_enqueue` hooks stored with the run."""
        return read_or_empty(self._meta)

    @property
    def cancelled(self) -> bool:
        """True once the handler should give up. One that sees this and returns has not succeeded."""
        if self._notes.should_stop:
            self._notes.saw_should_stop = True
        return self._notes.saw_should_stop

    def keep_output(self, text: str | bytes) -> None:
        """Keep the end of `text` with this attempt, for the run history."""
        plain = text.decode(errors="replace") if isinstance(text, bytes | bytearray) else str(text)
        self._notes.kept_output = str.__str__(plain)[-OUTPUT_KEPT:]
        self._notes.changed()

    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        """Say how far the work has got. It is cheap to call often."""
        if note is not None and not isinstance(note, str):
            raise ConfigError(f"`note` must be text, not {note!r}")
        total = None if total is None else _number("total", total)
        self._notes.progress = _number("done", done), total, note and str.__str__(note)[:_LONGEST_NOTE]
        self._notes.changed()

    def complete(self, connection: object | None = None) -> None:
        """Mark the run done inside the handler's own transaction, so that its writes happen exactly once.

        Raises `LeaseLost` if the run has moved on. The connection may be left out under Django.
        """
        self._begin_completing().complete(connection)

    async def acomplete(self, connection: object | None = None) -> None:
        """`complete`, for an async connection."""
        await self._begin_completing().acomplete(connection)

    def _begin_completing(self) -> Receipt:
        if self._receipt is None:
            raise ConfigError(f"`{self.name}` is a task, so it has no stored run to complete; use @app.job")
        self._notes.called_complete = True
        return self._receipt

    def __repr__(self) -> str:
        return f"<Tick {self.key} since={self.since.isoformat()} count={self.count} attempt={self.attempt}>"


def _number(name: str, value: object) -> float:
    if type(value) is int and abs(value) < 1e18:
        return value
    if isinstance(value, Real) and abs(float(value)) < math.inf:
        return float(value)
    raise ConfigError(f"`{name}` must be a number, not {value!r}")


def receipt_of(tick: Tick) -> Receipt | None:
    return tick._receipt


def add_output(tick: Tick, text: str) -> None:
    """For what a command prints."""
    tick._notes.add_output(text)


def mark_reported(tick: Tick) -> None:
    """From an `around`: the log record of this attempt's failure need not be sent to a tracker again."""
    tick._notes.reported = True


def job_of(tick: Tick) -> str:
    """The declared name, without a stored schedule's id."""
    return tick.name if tick.run_id is None else tick.name.partition("/")[0]
