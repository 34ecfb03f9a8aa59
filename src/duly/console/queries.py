"""The look-ups that pages and the API share, from a request's parameters."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, TypeVar

from duly.console.inputs import LARGEST_PAGE, MOST_TICKS
from duly.console.visit import Links, Visit
from duly.records import KINDS, STATES, Lane, Run, ScheduleInfo

T = TypeVar("T")

# How far the timeline looks each way.
SPANS = {
    "5m": timedelta(minutes=5),
    "1h": timedelta(hours=1),
    "6h": timedelta(hours=6),
    "1d": timedelta(days=1),
    "7d": timedelta(days=7),
}
MOST_LANES = 50
_MOST_TICKS_IN_A_LIST = 10
_ORDERS: tuple[Literal["name", "next"], ...] = ("name", "next")


@dataclass(frozen=True)
class Paged(Generic[T]):
    items: list[T]
    more: str | None  # the address of the next page


def _filters(visit: Visit) -> dict[str, Any]:
    return {name: visit.inputs.text(name) for name in ("job", "search", "after")} | {
        "kind": visit.inputs.choice("kind", KINDS)
    }


def schedules(visit: Visit, default_limit: int) -> Paged[ScheduleInfo]:
    inputs = visit.inputs
    limit, order = inputs.count("limit", default_limit, LARGEST_PAGE), inputs.choice("order", _ORDERS)
    found = visit.app.schedules(
        **_filters(visit),
        prefix=inputs.text("prefix"),
        blocked=inputs.flag("blocked"),
        order=order or "name",
        limit=limit + 1,
        upcoming=inputs.count("upcoming", 1, _MOST_TICKS_IN_A_LIST),
    )
    has_more = len(found) > limit and order != "next"
    return Paged(
        found[:limit], Links(visit.request).changed(after=found[limit - 1].name) if has_more else None
    )


def schedule(visit: Visit) -> ScheduleInfo:
    return visit.app.get_schedule(
        visit.inputs.required("name"), upcoming=visit.inputs.count("upcoming", 5, MOST_TICKS)
    )


def runs(visit: Visit, default_limit: int) -> Paged[Run]:
    inputs = visit.inputs
    limit = inputs.count("limit", default_limit, LARGEST_PAGE)
    before = inputs.run_id("before") if inputs.text("before") else None
    found = visit.app.runs(inputs.text("name"), inputs.choice("state", STATES), limit + 1, before)
    has_more = len(found) > limit
    return Paged(
        found[:limit], Links(visit.request).changed(before=found[limit - 1].id) if has_more else None
    )


@dataclass(frozen=True)
class Timeline:
    start: datetime
    end: datetime
    lanes: Paged[Lane]


def timeline(visit: Visit) -> Timeline:
    filters, now = _filters(visit), visit.app.now()
    span, limit = visit.inputs.choice("span", SPANS) or "1h", visit.inputs.count("limit", 20, MOST_LANES)
    start, end = now - SPANS[span], now + SPANS[span]
    found = visit.app.timeline(start, end, **filters, limit=limit + 1)
    more = Links(visit.request).changed(after=found[limit - 1].schedule.name) if len(found) > limit else None
    return Timeline(start, end, Paged(found[:limit], more))
