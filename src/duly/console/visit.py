"""One request to the console, and the kinds of answer that it can get."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from duly.app import App
from duly.console import wording
from duly.console.inputs import Inputs
from duly.records import Attempt, Run, ScheduleInfo

_NOTICE = "duly_notice"
_PROPERTIES: dict[type, tuple[str, ...]] = {
    Attempt: ("duration",),
    Run: ("error", "duration"),
    ScheduleInfo: ("next_at",),
}

templates = Environment(
    loader=PackageLoader("duly.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(wording.FILTERS)


def path_of(request: Request) -> str:
    """The path below wherever the console is mounted."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def is_api(request: Request) -> bool:
    return path_of(request).startswith("/api/")


def is_anonymous(request: Request) -> bool:
    """Whether it was let in without the token, because of what it asks for."""
    return getattr(request.state, "duly_anonymous", False)


def here(request: Request) -> str:
    """This page, in the form that `go_to` takes."""
    query = str(request.query_params)
    return quote(path_of(request)) + (query and f"?{query}")


class Links:
    """Makes addresses that work wherever the console is mounted."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._base = quote(request.scope.get("root_path", "").rstrip("/"))

    def __call__(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        # Exactly one slash, or a `path` from the query could lead to another site.
        return f"{self._base}/{quote(path.lstrip('/'), safe='/?=&%+')}{given and f'?{given}'}"

    def changed(self, **query: object) -> str:
        """This page with other parameters. None removes one."""
        return self(quote(path_of(self._request)), **{**self._request.query_params, **query})

    def has(self, **query: str | None) -> bool:
        """Whether this page has these parameters. None stands for absent."""
        return all((self._request.query_params.get(name) or None) == value for name, value in query.items())


def render(request: Request, name: str, context: Mapping[str, Any], status: int = 200) -> Response:
    notice = unquote(request.cookies.get(_NOTICE, ""))
    text = templates.get_template(f"{name}.html").render(
        context,
        link=Links(request),
        here=here(request),
        query=request.query_params,
        notice=notice,
        signed_in=getattr(request.state, "duly_signed_in", False),
    )
    # An error's text may hold lone surrogates, which UTF-8 cannot.
    response = HTMLResponse(text.encode(errors="backslashreplace"), status)
    if notice:
        response.delete_cookie(_NOTICE, Links(request)(""))
    return response


def go_to(request: Request, page: str, notice: str | None = None) -> Response:
    link = Links(request)
    response = RedirectResponse(link(page), 303)
    if notice:
        response.set_cookie(_NOTICE, quote(notice), 10, path=link(""), httponly=True, samesite="strict")
    return response


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    names = (*(field.name for field in dataclasses.fields(value)), *_PROPERTIES.get(type(value), ()))
    meaning = {"meaning": wording.meaning(value)} if isinstance(value, ScheduleInfo) else {}
    return {name: getattr(value, name) for name in names} | meaning


def as_json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(value, default=_plain) + "\n", status, headers, "application/json")


@dataclasses.dataclass(frozen=True)
class Visit:
    app: App
    request: Request
    inputs: Inputs

    def page(self, name: str, status: int = 200, /, **context: Any) -> Response:
        return render(
            self.request, name, {"app_name": self.app.name, "now": self.app.now(), **context}, status
        )
