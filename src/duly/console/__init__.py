"""The web console: pages, a JSON API, metrics and a health check for an `App`."""

try:
    from duly.console.server import serve, serving
    from duly.console.web import create
except ModuleNotFoundError as error:
    raise ImportError(
        f"the console needs {error.name}: pip install starlette anyio jinja2 uvicorn prometheus-client"
    ) from None

__all__ = ["create", "serve", "serving"]
