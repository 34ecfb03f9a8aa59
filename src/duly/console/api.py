"""The JSON API."""

from typing import Any

from starlette.responses import Response

from duly.console import playground, queries
from duly.console.visit import Visit, as_json, is_anonymous

_PAGE = 100


def _listed(page: queries.Paged[Any]) -> Response:
    return as_json(page.items, headers={"Link": f'<{page.more}>; rel="next"'} if page.more else None)


def schedules(visit: Visit) -> Response:
    return _listed(queries.schedules(visit, _PAGE))


def schedule(visit: Visit) -> Response:
    return as_json(queries.schedule(visit))


def runs(visit: Visit) -> Response:
    return _listed(queries.runs(visit, _PAGE))


def run(visit: Visit) -> Response:
    return as_json(visit.app.get_run(visit.inputs.run_id("id")))


def timeline(visit: Visit) -> Response:
    return _listed(queries.timeline(visit).lanes)


def processes(visit: Visit) -> Response:
    return as_json(visit.app.processes())


def stats(visit: Visit) -> Response:
    return as_json(visit.app.stats())


def explain(visit: Visit) -> Response:
    return as_json(playground.explain(visit, visit.inputs.required("expression")))


def health(visit: Visit) -> Response:
    found = visit.app.health()
    details = {"running": found.running, "problems": found.problems}
    anonymous = is_anonymous(visit.request)
    return as_json({"ok": found.ok} | ({} if anonymous else details), 200 if found.ok else 503)


def trigger(visit: Visit) -> Response:
    visit.inputs.only("name")
    return as_json({"run_id": visit.app.trigger(visit.inputs.required("name"))})


def pause(visit: Visit) -> Response:
    visit.app.pause(visit.inputs.required("name"))
    return schedule(visit)


def resume(visit: Visit) -> Response:
    visit.inputs.only("name", "reset", "skip")
    visit.app.resume(
        visit.inputs.required("name"), visit.inputs.flag("reset"), skip=visit.inputs.flag("skip")
    )
    return schedule(visit)


def backfill(visit: Visit) -> Response:
    inputs = visit.inputs
    inputs.only("name", "start", "end", "dry_run")
    dry_run = inputs.flag("dry_run")
    count = visit.app.backfill(
        inputs.required("name"), inputs.time("start"), inputs.time("end"), dry_run=dry_run
    )
    return as_json({"runs": count, "dry_run": dry_run})


def retry(visit: Visit) -> Response:
    visit.app.retry(visit.inputs.run_id("id"))
    return run(visit)


def cancel(visit: Visit) -> Response:
    visit.app.cancel(visit.inputs.run_id("id"))
    return run(visit)
