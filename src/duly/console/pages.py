"""What each page shows."""

from zoneinfo import available_timezones

from starlette.responses import Response

from duly.console import charts, queries
from duly.console.playground import explain
from duly.console.visit import Visit
from duly.cron import CronError
from duly.cron.dialects import DIALECTS
from duly.errors import ConfigError, DatabaseError
from duly.records import STATES

_PAGE = 50
_GLIMPSE = 5
_PLOTTED = 60
_FIRST_EXAMPLE = "*/15 9-17 * * MON-FRI"
_STATE_TABS = [(state.capitalize(), {"state": state}) for state in STATES]
_ZONES = sorted(available_timezones())


def overview(visit: Visit) -> Response:
    app = visit.app
    shown = {"health": app.health(), "tasks": app.schedules(kind="task", limit=_PAGE + 1), "most": _PAGE}
    try:
        cluster = {
            "jobs": app.schedules(kind="job", limit=_PAGE + 1),
            "stored": app.schedules(kind="stored", order="next", limit=_GLIMPSE),
            "soonest": app.schedules(order="next", limit=1),
            "blocked": app.schedules(blocked=True, limit=_PAGE),
            "failures": app.runs(state="failed", limit=_GLIMPSE),
            "stats": app.stats(),
            "live": [process for process in app.processes() if process.alive],
        }
    except DatabaseError as error:  # Tasks run without it, so they are still worth showing.
        return visit.page("overview", 503, **shown, outage=str(error))
    return visit.page("overview", **shown, **cluster, outage=None)


def schedules(visit: Visit) -> Response:
    return visit.page("schedules", found=queries.schedules(visit, _PAGE))


def schedule(visit: Visit) -> Response:
    app, info = visit.app, queries.schedule(visit)
    runs = app.runs(info.name, limit=_PLOTTED)
    return visit.page(
        "schedule",
        info=info,
        runs=runs,
        chart=charts.durations(runs),
        stored=app.schedules(job=info.name, kind="stored", limit=_GLIMPSE) if info.kind == "job" else [],
        idle_task=info.kind == "task" and not app.health().running,
    )


def timeline(visit: Visit) -> Response:
    found = queries.timeline(visit)
    return visit.page("timeline", found=found, axis=charts.Axis(found.start, found.end))


def runs(visit: Visit) -> Response:
    return visit.page(
        "runs",
        found=queries.runs(visit, _PAGE),
        states=_STATE_TABS,
        jobs=visit.app.schedules(kind="job", limit=_PAGE, upcoming=0),
        tasks=visit.app.schedules(kind="task", limit=_PAGE, upcoming=0),
    )


def run(visit: Visit) -> Response:
    return visit.page("run", run=visit.app.get_run(visit.inputs.run_id("id")))


def processes(visit: Visit) -> Response:
    app = visit.app
    return visit.page("processes", processes=app.processes(), database=app.database_label)


def playground(visit: Visit) -> Response:
    expression = visit.request.query_params.get("expression", _FIRST_EXAMPLE)
    found = error = None
    try:
        found = explain(visit, expression, from_form=True) if expression.strip() else None
    except (CronError, ConfigError) as fault:
        error = str(fault)
    return visit.page(
        "playground", expression=expression, found=found, error=error, dialects=DIALECTS, zones=_ZONES
    )
