"""The ASGI application: its routes, the threads that they run in, and its answers to errors."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

from duly.app import App
from duly.console import actions, api, pages
from duly.console.guard import Authorize, Guard
from duly.console.inputs import Inputs, read_inputs
from duly.console.metrics import Metrics
from duly.console.visit import Visit, as_json, is_anonymous, is_api, templates
from duly.cron import CronError
from duly.errors import ConfigError, DatabaseError, NotFound
from duly.runtime.calling.logs import log

View = Callable[[Visit], Response]
# Makes blocking calls in a thread, one at a time.
Turns = Callable[[Callable[[], Response]], Awaitable[Response]]


_READS: dict[str, View] = {
    "/": pages.overview,
    "/schedules": pages.schedules,
    "/schedule": pages.schedule,
    "/schedule/trigger": actions.ask_trigger,
    "/schedule/pause": actions.ask_pause,
    "/schedule/resume": actions.ask_reset,
    "/schedule/backfill": actions.ask_backfill,
    "/timeline": pages.timeline,
    "/runs": pages.runs,
    "/runs/{id}": pages.run,
    "/runs/{id}/cancel": actions.ask_cancel,
    "/processes": pages.processes,
    "/api/schedules": api.schedules,
    "/api/schedules/{name:path}": api.schedule,
    "/api/timeline": api.timeline,
    "/api/runs": api.runs,
    "/api/runs/{id}": api.run,
    "/api/processes": api.processes,
    "/api/stats": api.stats,
}
_WRITES: dict[str, View] = {
    "/schedule/trigger": actions.trigger,
    "/schedule/pause": actions.pause,
    "/schedule/resume": actions.resume,
    "/schedule/backfill": actions.backfill,
    "/runs/{id}/retry": actions.retry,
    "/runs/{id}/cancel": actions.cancel,
    "/api/schedules/{name:path}/trigger": api.trigger,
    "/api/schedules/{name:path}/pause": api.pause,
    "/api/schedules/{name:path}/resume": api.resume,
    "/api/schedules/{name:path}/backfill": api.backfill,
    "/api/runs/{id}/retry": api.retry,
    "/api/runs/{id}/cancel": api.cancel,
}
_STATIC = StaticFiles(packages=[("duly.console", "static")])
_STATUSES = {ConfigError: 400, CronError: 400, NotFound: 404, DatabaseError: 503}
_STALLED = (
    "the scheduler did not answer, because something has blocked its event loop; it acts once it is free"
)


def _failure(visit: Visit, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    message, headers = str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, TimeoutError):
        status, message = 503, _STALLED
    elif status == 500:
        log.bug(error, "the console could not answer a request")
        message = "the console ran into a fault; this process's log has the traceback"
    if is_api(visit.request) or is_anonymous(visit.request):  # A page would name the app.
        return as_json({"error": message}, status, headers)
    response = visit.page(
        "error",
        status,
        status=status,
        message=message,
        database_down=isinstance(error, DatabaseError),
        is_read=visit.request.method == "GET",
    )
    response.headers.update(headers or {})
    return response


def _in_worker_thread() -> Turns:
    return partial(to_thread.run_sync, limiter=CapacityLimiter(1), abandon_on_cancel=True)


def build(
    app: App,
    metrics: Metrics,
    authorize: Authorize,
    routes: Sequence[Route] = (),
    make_turns: Callable[[], Turns] = _in_worker_thread,
) -> Starlette:
    async def fail(request: Request, error: Exception) -> Response:
        return _failure(Visit(app, request, Inputs({})), error)

    async def static_file(request: Request) -> Response:
        return await _STATIC.get_response(request.path_params["name"], request.scope)

    def route(method: str, path: str, view: View, turns: Turns) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                visit = Visit(app, request, await read_inputs(request))
                return await turns(partial(view, visit))
            except Exception as error:
                return await fail(request, error)

        return Route(path, endpoint, methods=[method])

    # Reads take turns, so that any number of viewers takes only one thread's share of the interpreter and
    # one database connection from the scheduler. Nothing that must get through waits behind them.
    reads, writes, trials, scrapes, probes = (make_turns() for _ in range(5))
    for name in templates.list_templates():  # Compiling one is slower than any page.
        templates.get_template(name)
    return Starlette(
        routes=[
            *routes,
            *(route("GET", path, view, reads) for path, view in _READS.items()),
            *(route("POST", path, view, writes) for path, view in _WRITES.items()),
            route("GET", "/playground", pages.playground, trials),
            route("GET", "/api/playground", api.explain, trials),
            route("GET", "/metrics", metrics.scrape, scrapes),
            route("GET", "/healthz", api.health, probes),
            Route("/static/{name}", static_file),
        ],
        middleware=[Middleware(Guard, authorize=authorize)],
        exception_handlers={HTTPException: fail, ConfigError: fail},
    )


def create(app: App, *, authorize: Authorize) -> Starlette:
    """The console as an ASGI app, to mount under any path. It does not start `app`.

    `authorize(request)`, sync or async, is asked about every request and returns a bool. For an answer other
    than 403, such as a redirect to a login page, it can raise Starlette's `HTTPException`.
    """
    if not isinstance(app, App):
        raise ConfigError(f"the console needs a duly App, not a {type(app).__name__}")
    if not callable(authorize):
        raise ConfigError("`authorize` must be a function that takes the request and returns a bool")
    return build(app, Metrics(app), authorize)
