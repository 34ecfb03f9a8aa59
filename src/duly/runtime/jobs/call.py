"""An attempt at a stored run."""

from collections.abc import Callable, Mapping
from datetime import UTC
from typing import Any, NamedTuple

from duly.cron.zones import find_zone
from duly.outcomes import Outcome
from duly.runtime.calling.executor import Call
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.notes import Notes
from duly.runtime.calling.tick import Tick
from duly.runtime.jobs.receipt import StoredReceipt
from duly.store.client import Client
from duly.store.lifecycle.decide import Result
from duly.store.lifecycle.rows import RunRow, read_kwargs


class ClaimedBy(NamedTuple):
    """What the runs of one claim have in common."""

    client: Client
    lease_is_valid: Callable[[float], bool]
    then: Callable[["JobCall", Outcome], None]
    publish: Callable[["JobCall"], None]


class JobCall(Call):
    __slots__ = ("_by", "run")

    def __init__(self, handler: Handler, run: RunRow, by: ClaimedBy) -> None:
        Call.__init__(self, handler)
        self.run = run
        self._by = by

    def may_begin(self, now: float) -> bool:
        """A process that froze between the claim and the call may have lost the run."""
        return self._by.lease_is_valid(now)

    def kwargs(self) -> Mapping[str, Any]:
        """The declared ones are not stored, so they always fit the code that runs."""
        declared, stored = self.handler.kwargs_json, self.run.kwargs
        return read_kwargs(stored) if declared is None else read_kwargs(declared) | read_kwargs(stored)

    def make_tick(self, notes: Notes) -> Tick:
        run, client, schedule = self.run, self._by.client, self.handler.schedule
        zone = find_zone(run.zone).tzinfo if run.zone else schedule.tz if schedule else UTC
        suffix = "" if run.origin in ("tick", "backfill") else run.key_suffix or f"#{run.id}"
        receipt = StoredReceipt(client, run.id, run.token or 0)
        app = client.settings.app
        return Tick(app, run.name, run.period, zone, notes, run.attempt, suffix, receipt, run.id, run.meta)

    def notes_changed(self) -> None:
        self._by.publish(self)

    def ended(self, outcome: Outcome) -> None:
        self._by.then(self, outcome)

    def result(self, outcome: Outcome) -> Result:
        return Result(self.run, self.handler.options, outcome)
