"""Telling a server's new worker from other forks, by the code that made the fork."""

import sys
from collections.abc import Callable
from traceback import walk_stack
from types import FrameType
from typing import Literal

Kind = Literal["worker", "pool", "helper"]

# Any other fork is taken for a worker: one with an app too many is better than one with none.
_KINDS: dict[str, Kind] = {
    "multiprocessing": "pool",
    "billiard": "pool",
    "subprocess": "helper",
    "pty": "helper",
    "socketserver": "helper",
    "gunicorn": "helper",  # Its forks other than `spawn_worker`, such as the one that becomes a new master.
}


def _is_in_arbiter(frame: FrameType, method: str) -> bool:
    return frame.f_globals.get("__name__") == "gunicorn.arbiter" and frame.f_code.co_name == method


def gunicorn_is_preloading() -> bool:
    """Its master must run no handlers: it may be root, it forks at any time, and no reload replaces it."""
    return any(_is_in_arbiter(frame, "setup") for frame, _ in walk_stack(sys._getframe()))


def uwsgi_is_about_to_fork() -> bool:
    """It forks in C without telling Python, so nothing could be started again in its workers."""
    uwsgi = sys.modules.get("uwsgi")
    is_loading = uwsgi is not None and hasattr(uwsgi, "numproc") and uwsgi.worker_id() == 0 == uwsgi.mule_id()
    return bool(is_loading and uwsgi and (uwsgi.numproc > 1 or uwsgi.masterpid()))


class Fork:
    """`caller` is the frame that called `os.fork`, or None for a server written in C."""

    def __init__(self, caller: FrameType | None) -> None:
        while caller and caller.f_globals.get("__name__", "").startswith(("gevent.", "eventlet.")):
            caller = caller.f_back  # They wrap `os.fork`.
        spawning = caller and _is_in_arbiter(caller, "spawn_worker")
        self._gunicorn_worker = caller.f_locals.get("worker") if caller and spawning else None
        package = caller.f_globals.get("__name__", "").partition(".")[0] if caller else ""
        self.kind: Kind = "worker" if spawning else _KINDS.get(package, "worker")

    def defer(self, start: Callable[[], None]) -> bool:
        """Have gunicorn call `start` where it would without --preload: after the worker has changed user."""
        worker = self._gunicorn_worker
        if worker is None:
            return False
        load = worker.load_wsgi

        def load_and_start() -> None:
            load()
            start()

        worker.load_wsgi = load_and_start
        return True
