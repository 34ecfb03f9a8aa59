"""An app with a history, and ways to reach its console."""

import asyncio
from contextlib import contextmanager
from datetime import UTC, datetime
from html.parser import HTMLParser

import httpx
from anyio.from_thread import start_blocking_portal

from duly import App, Retry
from duly.console import serving
from tests.support.servers import free_port

START = datetime(2027, 3, 1, 8, 0, 30, tzinfo=UTC)


def shop():
    app = App("shop")

    @app.local("*/2 * * * *")
    async def warm():
        await asyncio.sleep(1)

    @app.job("* * * * *")
    async def steady(tick):
        await asyncio.sleep(2)
        tick.keep_output(f"swept up to {tick.at:%H:%M}")

    @app.job("*/5 * * * *", retry=Retry(attempts=2, delay=1))
    async def flaky():
        raise ConnectionError("the warehouse hung up")

    @app.job("* * * * *")
    async def slow():
        await asyncio.sleep(86400)

    @app.job("CRON_TZ=Europe/Paris 0 2 1 * *")
    async def invoice():
        pass

    @app.job
    async def report(tenant):
        pass

    return app, report


class InProcess(httpx.BaseTransport):
    def __init__(self, asgi):
        self._transport = httpx.ASGITransport(asgi)

    def handle_request(self, request):
        async def exchange():
            response = await self._transport.handle_async_request(request)
            return httpx.Response(
                response.status_code, headers=response.headers, content=await response.aread()
            )

        request.read()
        return asyncio.run(exchange())


def client_of(asgi):
    return httpx.Client(transport=InProcess(asgi), base_url="http://localhost", follow_redirects=True)


@contextmanager
def served(app):
    """A real server. Gives a client whose `base_url` is its address."""
    port = free_port()
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(serving(app, str(port))),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        yield client


class Page(HTMLParser):
    """The words of a page, with single spaces, and its tags."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        self.tags, self._words = [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._words.append(data)

    def addresses(self, *attributes):
        return [attrs[name] for _, attrs in self.tags for name in attributes if name in attrs]
