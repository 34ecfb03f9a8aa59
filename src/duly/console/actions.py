"""The operator's actions as forms: a GET asks, and a POST acts and goes back to where the operator was."""

from datetime import timedelta

from starlette.responses import Response

from duly.console import queries
from duly.console.visit import Visit, go_to
from duly.console.wording import counted
from duly.errors import ConfigError


def _done(visit: Visit, notice: str) -> Response:
    return go_to(visit.request, visit.inputs.text("back") or "", notice)


def ask_trigger(visit: Visit) -> Response:
    return visit.page("ask", action="trigger", info=queries.schedule(visit))


def ask_pause(visit: Visit) -> Response:
    return visit.page("ask", action="pause", info=queries.schedule(visit))


def ask_reset(visit: Visit) -> Response:
    return visit.page("ask", action="reset", info=queries.schedule(visit))


def ask_cancel(visit: Visit) -> Response:
    return visit.page("ask", action="cancel", run=visit.app.get_run(visit.inputs.run_id("id")))


def ask_backfill(visit: Visit) -> Response:
    """Unless it is given a span, it offers one of a few ticks."""
    info, end = queries.schedule(visit), visit.app.now().replace(microsecond=0)
    start = end - (info.upcoming[-1] - info.upcoming[0] if info.upcoming else timedelta(days=1))
    if visit.inputs.text("start"):
        start, end = visit.inputs.time("start"), visit.inputs.time("end")
    return visit.page("backfill", info=info, start=start, end=end, count=None, error=None)


def trigger(visit: Visit) -> Response:
    name = visit.inputs.required("name")
    run_id = visit.app.trigger(name)
    return _done(visit, f"triggered `{name}`" + (f" as run {run_id}" if run_id > 0 else ""))


def pause(visit: Visit) -> Response:
    visit.app.pause(name := visit.inputs.required("name"))
    return _done(visit, f"paused `{name}`")


def resume(visit: Visit) -> Response:
    visit.app.resume(name := visit.inputs.required("name"), reset=visit.inputs.flag("reset"))
    return _done(visit, f"resumed `{name}`")


def backfill(visit: Visit) -> Response:
    """Until it is confirmed, this only shows how many runs there would be."""
    info, confirmed = queries.schedule(visit), visit.inputs.flag("confirmed")
    start, end = (visit.inputs.time(name, from_form=True) for name in ("start", "end"))
    end = min(end, visit.app.now()) if start < visit.app.now() else end  # So the count cannot grow meanwhile.
    try:
        count = visit.app.backfill(info.name, start, end, dry_run=not confirmed)
    except ConfigError as error:
        return visit.page("backfill", 400, info=info, start=start, end=end, count=None, error=str(error))
    if confirmed:
        return _done(visit, f"enqueued {counted(count, 'run')} of `{info.name}`")
    return visit.page("backfill", info=info, start=start, end=end, count=count, error=None)


def retry(visit: Visit) -> Response:
    visit.app.retry(run_id := visit.inputs.run_id("id"))
    return _done(visit, f"run {run_id} is queued")


def cancel(visit: Visit) -> Response:
    visit.app.cancel(run_id := visit.inputs.run_id("id"))
    is_stopping = visit.app.get_run(run_id).stopping
    return _done(visit, f"told run {run_id} to stop" if is_stopping else f"cancelled run {run_id}")
