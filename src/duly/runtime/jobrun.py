"""An attempt at a stored run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Any

from duly.client import Client
from duly.errors import GiveUp
from duly.policy import Period
from duly.runtime.executor import Work
from duly.runtime.handler import Handler
from duly.runtime.tick import Tick
from duly.schedule import Schedule
from duly.store.results import Result, complete
from duly.store.rows import DAMAGE, RunRow, read_kwargs


@dataclass
class Term:
    """An unbroken hold on the lease. Nobody can take over its claims before `until`, by the local clock."""

    until: float = 0.0


@dataclass(frozen=True)
class _Receipt:
    client: Client
    run_id: int
    token: int

    def complete(self, connection: object | None) -> None:
        self.client.complete(partial(complete, run_id=self.run_id, token=self.token), connection)

    async def acomplete(self, connection: object | None) -> None:
        self.client.require_connection(connection)
        await self.client.awrite(partial(complete, run_id=self.run_id, token=self.token), connection, "guest")


class JobRun(Work):
    __slots__ = ("_client", "_term", "_then", "row")

    def __init__(
        self, handler: Handler, row: RunRow, term: Term, client: Client, then: Callable[["JobRun"], None]
    ) -> None:
        Work.__init__(self, handler)
        self.row = row
        self._client = client
        self._term = term
        self._then = then

    def may_begin(self, now: float) -> bool:
        """A process that froze between the claim and the call may have lost the run."""
        return now < self._term.until

    def kwargs(self) -> Mapping[str, Any]:
        """The declared ones are not stored, so they always fit the code that runs."""
        if self.row.kwargs is None:
            return self.handler.kwargs
        try:
            return {**self.handler.kwargs, **read_kwargs(self.row.kwargs)}
        except DAMAGE as error:
            raise GiveUp(f"the stored arguments cannot be read: {error}") from None

    def make_tick(self) -> Tick:
        row = self.row
        schedule = Schedule(row.spec) if row.spec else self.handler.schedule
        return Tick(
            self._client.app,
            row.name,
            Period(row.tick_at, row.since, row.ticks),
            schedule.tz if schedule else UTC,
            row.attempt,
            "" if row.origin in ("tick", "backfill") else f"#{row.id}",
            _Receipt(self._client, row.id, row.token or 0),
        )

    def finish(self) -> None:
        self._then(self)

    def result(self) -> Result:
        outcome = self.outcome()
        result = Result(self.row, self.handler, outcome)
        if self.started is not None and self.ended is not None and self.ended > self.started:
            result.seconds = self.ended - self.started
        if outcome == "failed":
            result.error, result.traceback = self.failure()
            result.exception = self.error
            result.retriable = not isinstance(self.error, GiveUp)
        if self.tick is not None:
            result.completing, result.output = self.tick._completing, self.tick._output
        return result
