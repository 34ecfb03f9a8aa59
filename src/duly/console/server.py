"""Serving the console on an address of its own."""

import asyncio
import errno
import os
import re
import signal
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from ipaddress import ip_address

import uvicorn

from duly.app import App
from duly.console.access import TOKEN_VARIABLE, Token, only_local_names
from duly.console.metrics import Metrics
from duly.console.web import build
from duly.errors import ConfigError
from duly.runtime.calling.logs import log

_ADDRESS = re.compile(r"(?:(?:\[(?P<bracketed>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):)?(?P<port>[0-9]{1,5})")
_STOP_SECONDS = 1


def _parse(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(str(address).strip())
    if not match or int(match["port"]) > 65535:
        raise ConfigError(
            f"the console's address must be [HOST:]PORT, such as 8000 or 0.0.0.0:8000, not {address!r}"
        )
    return match["bracketed"] or match["host"] or "127.0.0.1", int(match["port"])


def _listen(host: str, port: int, has_token: bool) -> socket.socket:
    try:
        # IPv4 first, so that `localhost` means the same on every machine.
        family, _, _, _, where = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if has_token or ip_address(where[0]).is_loopback:
            return socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is in use; choose another" if in_use else error
        raise ConfigError(f"the console cannot listen on {host}:{port}: {cause}") from None
    raise ConfigError(
        f"other machines can reach {host}, so the console needs a token there: set {TOKEN_VARIABLE} "
        "to a long random text, or give only a port to stay on this machine"
    )


@contextmanager
def _running(app: App, address: str) -> Iterator[threading.Thread]:
    """The server has its own thread and loop, so it still answers when a handler blocks the scheduler's."""
    host, port = _parse(address)
    secret = os.environ.get(TOKEN_VARIABLE, "").strip()
    with _listen(host, port, bool(secret)) as listener, Metrics(app) as metrics:
        # Connections inherit this. Without it, a small answer waits 40 ms behind its own headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secret:
            token = Token(secret)
            console = build(app, metrics, token.authorize, token.routes())
        else:
            console = build(app, metrics, only_local_names(host))
        config = uvicorn.Config(
            console,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(
            target=lambda: asyncio.run(server.serve([listener])), name="duly-console", daemon=True
        )
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        thread.start()
        try:
            log.info("the console is at %s%s", url, f" (sign in with {TOKEN_VARIABLE})" if secret else "")
            yield thread
        finally:
            server.should_exit = True
            thread.join(_STOP_SECONDS + 1)


@asynccontextmanager
async def serving(app: App, address: str) -> AsyncIterator[None]:
    """Serve the console at `[HOST:]PORT` for as long as this is entered. It leaves signals alone."""
    stack = ExitStack()
    stack.enter_context(_running(app, address))
    try:
        yield
    finally:
        await asyncio.to_thread(stack.close)


def serve(app: App, address: str) -> None:
    """Serve the console at `[HOST:]PORT` until SIGINT or SIGTERM. It does not start the app."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        thread = stack.enter_context(_running(app, address))
        while thread.is_alive():
            thread.join(1)
