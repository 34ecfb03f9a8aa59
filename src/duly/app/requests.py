"""Checking the options of `using(...)`, and turning them into a request to the store."""

from collections.abc import Iterable
from datetime import datetime
from itertools import combinations
from zoneinfo import ZoneInfo

from duly.errors import ConfigError
from duly.options import Duration, label, seconds, timestamp, whole
from duly.runtime.calling.tick import Tick, receipt_of
from duly.runtime.jobs.receipt import StoredReceipt
from duly.store.lifecycle.writer import Parent, Request
from duly.store.views.runs import LARGEST_ID
from duly.values import replace

_MAY_GO_TOGETHER = [("unique", "after"), ("parent", "after")]


def with_options(
    request: Request,
    *,
    delay: Duration | None,
    at: datetime | None,
    unique: str | None,
    unique_for: Duration | None,
    debounce: str | None,
    after: int | Iterable[int] | None,
    queue: str | None,
    priority: int | None,
) -> Request:
    if delay is not None and at is not None:
        raise ConfigError("give `delay` or `at`, not both")
    if delay is not None:
        request = replace(request, delay=seconds("delay", delay), at=None)
    if at is not None:
        request = replace(request, delay=0, at=timestamp("at", at))
    if unique is not None:
        request = replace(request, unique=label("unique", unique, slash=True))
    if unique_for is not None:
        request = replace(request, unique_for=seconds("unique_for", unique_for))
    if debounce is not None:
        request = replace(request, debounce=label("debounce", debounce, slash=True))
    if after is not None:
        request = replace(request, after=_run_ids(after))
    if queue is not None:
        request = replace(request, queue=label("queue", queue))
    if priority is not None:
        request = replace(request, priority=whole("priority", priority))
    return request


def _run_ids(given: int | Iterable[int]) -> tuple[int, ...]:
    ids = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else (given,)
    for run_id in ids:
        if not isinstance(run_id, int) or isinstance(run_id, bool) or not 0 < run_id <= LARGEST_ID:
            raise ConfigError(
                f"`after` takes the ids of jobs' runs here, not {run_id!r}; "
                "to wait for a job, use @app.job(after=...)"
            )
    return ids  # type: ignore[return-value]


def with_parent(request: Request, app: str, tick: object) -> Request:
    if not isinstance(tick, Tick):
        raise ConfigError(f"`parent` must be the Tick that the handler was given, not {tick!r}")
    receipt, zone = receipt_of(tick), tick.local_time.tzinfo
    if receipt is None:
        raise ConfigError(f"`{tick.name}` is a task, so its run is not stored and can have no children")
    claim: tuple[int | None, int | None] = None, None  # Under `duly exec`, or with a test's own tick.
    if isinstance(receipt, StoredReceipt):
        if receipt.client.settings.app != app:
            raise ConfigError(
                f"a run of app `{receipt.client.settings.app}` cannot have children in app `{app}`"
            )
        claim = receipt.run_id, receipt.token
    zone_name = str(zone) if claim[0] or isinstance(zone, ZoneInfo) else "UTC"
    return replace(
        request, parent=Parent(*claim, tick.at.timestamp(), tick.since.timestamp(), tick.count, zone_name)
    )


def require_consistent(request: Request, count: int) -> None:
    """For a request that is about to enqueue `count` runs."""
    used = [name for name in ("parent", "debounce", "unique", "after") if getattr(request, name)]
    for pair in combinations(used, 2):
        if pair not in _MAY_GO_TOGETHER:
            raise ConfigError(f"give `{pair[0]}` or `{pair[1]}`, not both")
    if request.unique is not None and count > 1:
        raise ConfigError("a `unique` value names one run, so it cannot be used to enqueue several")
    if request.unique_for is not None and request.unique is None:
        raise ConfigError("`unique_for` needs a `unique` value")
    if request.debounce is not None and not request.delay:
        raise ConfigError("`debounce` needs a `delay`: the time with no calls after which the run starts")
