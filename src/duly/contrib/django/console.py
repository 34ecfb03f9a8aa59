"""The console as a Django view, under WSGI and ASGI."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from threading import Lock
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseForbidden
from django.utils.module_loading import import_string
from django.views.decorators.csrf import csrf_exempt

from duly.console.metrics import Metrics
from duly.console.web import Turns, build
from duly.contrib.django.project import app, authorize, host

T = TypeVar("T")


def _in_requests_thread() -> Turns:
    """Django's connections belong to that thread. Under WSGI each request has an event loop of its own."""
    lock = Lock()

    def in_turn(work: Callable[[], T]) -> T:
        with lock:
            return work()

    return sync_to_async(in_turn)


_console = build(app, Metrics(app), lambda _: True, make_turns=_in_requests_thread)


# The console has no CSRF tokens. It refuses a write from another site by the headers that browsers add.
@csrf_exempt  # type: ignore[untyped-decorator]
@transaction.non_atomic_requests(host.alias)  # type: ignore[untyped-decorator]
def view(request: HttpRequest, page: str = "", **_: object) -> HttpResponseBase:
    answer = _ask(request)
    if isinstance(answer, HttpResponseBase):
        return answer
    if not answer:
        return HttpResponseForbidden("Sign in as a user who may use this console.\n", "text/plain")
    if answer is not True:
        raise TypeError(f'DULY["AUTHORIZE"] must return a bool or a response, not a {type(answer).__name__}')
    return async_to_sync(_call_console)(_scope(request, page), request.body)


def _ask(request: HttpRequest) -> object:
    if authorize is None:
        if not hasattr(request, "user"):
            raise ImproperlyConfigured('duly\'s console needs AuthenticationMiddleware, or DULY["AUTHORIZE"]')
        return bool(request.user.is_active and getattr(request.user, "is_superuser", False))
    answer = (import_string(authorize) if isinstance(authorize, str) else authorize)(request)
    return async_to_sync(_result_of)(answer) if inspect.isawaitable(answer) else answer


async def _result_of(answer: Awaitable[object]) -> object:
    return await answer


def _scope(request: HttpRequest, page: str) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(page).removesuffix("/"),
        "query_string": request.GET.urlencode().encode(),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
    }


async def _call_console(scope: dict[str, Any], body: bytes) -> HttpResponse:
    response = HttpResponse()
    incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: Any) -> None:
        response.status_code = message.get("status", response.status_code)
        for name, value in message.get("headers", ()):
            if name == b"set-cookie":
                response.cookies.load(value.decode("latin-1"))
            else:
                response[name] = value
        response.write(message.get("body", b""))

    await _console(scope, incoming.get, send)
    return response
