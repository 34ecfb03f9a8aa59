"""What every request passes through: who is asking, from which site, and what a browser may do next."""

import inspect
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from duly.console.visit import as_json, is_api, path_of

Authorize = Callable[[Request], bool | Awaitable[bool]]

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Refusal(Exception):
    """Raised by an `authorize` function that has its own page to show."""

    def __init__(self, response: Response) -> None:
        self.response = response


def _is_cross_site_write(request: Request) -> bool:
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return False
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only over HTTPS or to this machine. A client with neither is not a browser.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


class Guard:
    def __init__(self, app: ASGIApp, authorize: Authorize) -> None:
        self._inner = app
        self._authorize = authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await (self._inner if scope["type"] == "lifespan" else WebSocketClose())(scope, receive, send)
            return
        request = Request(scope)
        caching = "no-cache" if path_of(request).startswith("/static/") else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        answer = self._inner
        try:
            await self._check(request)
        except Refusal as refusal:
            answer = refusal.response
        except HTTPException as error:
            answer = (
                as_json({"error": error.detail}, error.status_code, error.headers)
                if is_api(request)
                else PlainTextResponse(f"{error.detail}\n", error.status_code, error.headers)
            )
        await answer(scope, receive, send_with_headers)

    async def _check(self, request: Request) -> None:
        if _is_cross_site_write(request):
            raise HTTPException(403, "this request came from another site, so it is refused")
        allowed: object = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(allowed):
            allowed = await allowed
        if not allowed:
            raise HTTPException(403, "you may not use this console")
        if allowed is not True:  # A redirect to a login page is truthy too.
            raise TypeError(f"`authorize` must return True or False, not a {type(allowed).__name__}")
