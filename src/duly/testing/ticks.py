"""A `Tick` for calling a handler directly."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from duly.errors import ConfigError
from duly.options import label, timestamp, whole
from duly.periods import Period
from duly.runtime.calling.meta import checked_meta, meta_to_store
from duly.runtime.calling.notes import Notes
from duly.runtime.calling.tick import Tick


class _NoStoredRun:
    def complete(self, connection: object | None) -> None:
        pass

    async def acomplete(self, connection: object | None) -> None:
        pass


class MadeTick(Tick):
    """It also tells the test what the handler did with it."""

    __slots__ = ()

    @property
    def completed(self) -> bool:
        """Whether the handler called `complete`, which writes nothing."""
        return self._notes.called_complete

    @property
    def output(self) -> str | None:
        """What the handler passed to `keep_output`."""
        return self._notes.output


def make_tick(
    at: datetime,
    since: datetime | None = None,
    *,
    count: int | None = None,
    attempt: int = 1,
    name: str = "test",
    app: str = "test",
    run_id: int | None = 1,
    meta: Mapping[str, Any] | None = None,
    cancelled: bool = False,
) -> MadeTick:
    """Without `since` it covers no period, like an enqueued run's. `local_time` is in the zone of `at`."""
    end = timestamp("at", at)
    start = end if since is None else timestamp("since", since)
    if start > end:
        raise ConfigError(f"`since` ({since}) is after `at` ({at})")
    return MadeTick(
        label("app", app, slash=True),
        label("name", name, slash=True),
        Period(end, start, int(start < end) if count is None else whole("count", count, 0)),
        at.tzinfo or UTC,
        Notes(should_stop=cancelled),
        whole("attempt", attempt, 1),
        receipt=_NoStoredRun(),
        run_id=run_id,
        meta=meta_to_store(name, (), checked_meta(meta or {}, "`meta`")),
    )
