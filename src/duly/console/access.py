"""Who may use a console that is served on its own: this machine, or whoever has the token."""

import hmac
import os
import re
import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from duly.console.guard import Authorize, Refusal
from duly.console.inputs import read_inputs
from duly.console.visit import go_to, here, path_of, render

TOKEN_VARIABLE = "DULY_CONSOLE_TOKEN"
SESSION_SECONDS = 12 * 3600
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def only_local_names(bound: str) -> Authorize:
    """Any site can point its own name at 127.0.0.1, but its pages then send that name as `Host`."""
    names = {"localhost", "127.0.0.1", "[::1]", bound.lower()}

    def authorize(request: Request) -> bool:
        if re.sub(r":[0-9]+$", "", request.headers.get("host", "").lower()) not in names:
            raise HTTPException(
                403, f"this console answers only to Host `localhost`; for other names, set {TOKEN_VARIABLE}"
            )
        return True

    return authorize


class Token:
    """Programs send the token as `Authorization: Bearer`. A browser trades it for a signed cookie."""

    def __init__(self, secret: str) -> None:
        self._secret = os.fsencode(secret)
        # Browsers share cookies between ports, so consoles with different tokens need different names.
        self._cookie = f"duly_session_{self._sign('name')[:4]}"

    def routes(self) -> list[Route]:
        return [
            Route("/sign-in", self._sign_in, methods=["POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
        ]

    def authorize(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(
            offered.strip().encode("latin-1"), self._secret
        ):
            return True
        if self._has_session(request):
            request.state.duly_signed_in = True
            return True
        path = path_of(request)
        if path in ("/sign-in", "/healthz") or path.startswith("/static/"):  # Probes cannot sign in.
            request.state.duly_anonymous = True
            return True
        if "text/html" in request.headers.get("accept", ""):
            raise Refusal(self._form(request, here(request) if request.method == "GET" else ""))
        raise HTTPException(401, f"send the value of {TOKEN_VARIABLE} as `Authorization: Bearer`", _CHALLENGE)

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()

    def _has_session(self, request: Request) -> bool:
        expiry, _, signature = request.cookies.get(self._cookie, "").partition(".")
        genuine = hmac.compare_digest(signature.encode(), self._sign(expiry).encode())
        return genuine and expiry.isdecimal() and int(expiry) > time.time()

    def _form(self, request: Request, back: str, *, wrong: bool = False) -> Response:
        response = render(request, "sign_in", {"back": back, "wrong": wrong}, 401)
        response.headers.update(_CHALLENGE)
        return response

    async def _sign_in(self, request: Request) -> Response:
        inputs = await read_inputs(request)
        back = inputs.text("back") or ""
        if not hmac.compare_digest(
            (inputs.text("token") or "").strip().encode(errors="replace"), self._secret
        ):
            return self._form(request, back, wrong=True)
        response, expiry = go_to(request, back), str(int(time.time()) + SESSION_SECONDS)
        secure = request.scope["scheme"] == "https"
        response.set_cookie(
            self._cookie, f"{expiry}.{self._sign(expiry)}", SESSION_SECONDS, httponly=True, secure=secure
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        response = go_to(request, "")
        response.delete_cookie(self._cookie)
        return response
