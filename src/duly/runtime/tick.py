"""What a handler is told about the run that it is doing."""

from datetime import datetime, tzinfo
from typing import Protocol

from duly.errors import ConfigError
from duly.policy import Period, instant

OUTPUT_KEPT = 16_000


class Receipt(Protocol):
    """Marks one claim of one stored run as done."""

    def complete(self, connection: object | None) -> None: ...
    async def acomplete(self, connection: object | None) -> None: ...


class Tick:
    """The fire time that a run is for, and the period `(since, at]` that it covers."""

    __slots__ = (
        "_app",
        "_completing",
        "_gave_up",
        "_output",
        "_period",
        "_receipt",
        "_stop",
        "_suffix",
        "_zone",
        "attempt",
        "name",
    )

    def __init__(
        self,
        app: str,
        name: str,
        period: Period,
        zone: tzinfo,
        attempt: int = 1,
        suffix: str = "",
        receipt: Receipt | None = None,
    ) -> None:
        self.name = name
        self.attempt = attempt
        self._app = app
        self._period = period
        self._zone = zone
        self._suffix = suffix
        self._receipt = receipt
        self._stop = self._gave_up = self._completing = False
        self._output: str | None = None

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
    def cancelled(self) -> bool:
        """True once the handler should give up. One that sees this and returns has not succeeded."""
        self._gave_up = self._stop
        return self._gave_up

    def keep_output(self, text: str) -> None:
        """Keep the end of `text` with this attempt, for the run history."""
        self._output = text[-OUTPUT_KEPT:]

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
        self._completing = True
        return self._receipt

    def _adopt(self, other: "Tick") -> None:
        """Take over what a child process's copy has learnt."""
        self._gave_up, self._completing, self._output = other._gave_up, other._completing, other._output

    def __repr__(self) -> str:
        return f"<Tick {self.key} since={self.since.isoformat()} count={self.count} attempt={self.attempt}>"
