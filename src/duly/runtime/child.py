"""Calling a handler in a child process, which unlike a thread can be stopped.

The child is a fresh interpreter, because a fork of a process with threads is not safe. It has a process
group of its own, and kills that group if its parent dies.
"""

import importlib
import inspect
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from threading import Thread
from typing import Any, BinaryIO, NamedTuple

from duly.errors import ChildError, ConfigError, GiveUp, without_our_frames
from duly.host import Host
from duly.runtime.importing import importing
from duly.runtime.tick import Tick

# Between asking a child to stop and killing it.
PATIENCE = 1.0


class _ChildGaveUp(ChildError, GiveUp):
    pass


class _Reference(NamedTuple):
    module: str
    file: str | None
    name: str

    def load(self) -> Any:
        try:
            found: Any = importlib.import_module(
                "__duly_main__" if self.module == "__main__" else self.module
            )
        except ModuleNotFoundError as error:
            spec = spec_from_file_location(error.name or "", self.file)
            if error.name not in (self.module, "__duly_main__") or not spec or not spec.loader:
                raise
            found = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(found)
            if self.module == "__main__":
                sys.modules["__main__"] = found  # Where pickle looks for the classes of the arguments.
        for part in self.name.split("."):
            found = getattr(found, part)
        return found


def _reference(function: Callable[..., Any]) -> object:
    """By name rather than by pickle, since the name may be bound to the `Job` that wraps the function."""
    if not inspect.isfunction(function):
        return function
    file = getattr(sys.modules.get(function.__module__), "__file__", None)
    if "<" in function.__qualname__ or (function.__module__ == "__main__" and not file):
        raise ConfigError(
            f"`process=True` imports the handler again in the child, so `{function.__qualname__}` "
            "must be defined at the top level of a module"
        )
    return _Reference(function.__module__, file and os.path.abspath(file), function.__qualname__)


def check_sendable(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
    reference = _reference(function)
    try:
        pickle.dumps((reference, dict(kwargs)))
    except Exception as error:
        raise ConfigError(
            f"with `process=True` the handler and `kwargs` must be picklable: {error}"
        ) from None


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        getattr(os, "killpg", os.kill)(pid, number)


_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


class Child:
    """`run` blocks; `terminate` and `kill` may be called from any thread."""

    def __init__(self, host: Host, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        self._host = host
        self._function = function
        self._kwargs = dict(kwargs)
        self._process: subprocess.Popen[bytes] | None = None
        self._unwanted = False
        self.terminate = partial(self._signal, signal.SIGTERM)
        self.kill = partial(self._signal, _KILL)

    def _signal(self, number: int) -> None:
        self._unwanted = True
        if self._process and self._process.returncode is None:
            _signal_group(self._process.pid, number)

    def run(self) -> None:
        parts = (sys.path, self._host, _reference(self._function), self._kwargs)
        with tempfile.TemporaryDirectory(prefix="duly-") as folder:
            request, reply = Path(folder, "request"), Path(folder, "reply")
            request.write_bytes(b"".join(map(pickle.dumps, parts)))
            start = "import pickle, sys; f = open(sys.argv[1], 'rb'); sys.path[:] = pickle.load(f); "
            start += "from duly.runtime.child import serve; serve(f, sys.argv[2])"
            command = [sys.executable, "-P", "-c", start, str(request), str(reply)]
            with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as self._process:
                if self._unwanted:
                    self.kill()
                status = self._process.wait()
                _signal_group(self._process.pid, _KILL)  # Whatever it started and left behind.
            if not reply.exists():
                how = (
                    f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
                )
                raise ChildError(f"the handler's process {how}")
            tick, kind, summary, details = pickle.loads(reply.read_bytes())
        if isinstance(tick, Tick):
            self._kwargs["tick"]._adopt(tick)
        if summary:
            error = kind(summary)
            error.add_note(details)
            raise error


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    _signal_group(os.getpid(), _KILL)


def serve(request: BinaryIO, reply: str) -> None:
    """The child's side."""
    Thread(target=_die_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tick = kind = summary = details = None
    try:
        with importing():
            host: Host = pickle.load(request)
            host.prepare_process()
            function = pickle.load(request)
            function = function.load() if isinstance(function, _Reference) else function
            kwargs = pickle.load(request)
        if isinstance(tick := kwargs.get("tick"), Tick):
            signal.signal(signal.SIGTERM, lambda *_: setattr(tick, "_stop", True))
        with host.attempt():
            function(**kwargs)
    except BaseException as error:
        kind = _ChildGaveUp if isinstance(error, GiveUp) else ChildError
        summary = "".join(traceback.format_exception_only(error)).strip()
        details = "".join(traceback.format_exception(without_our_frames(error)))
    Path(reply + ".part").write_bytes(pickle.dumps((tick, kind, summary, details)))
    os.replace(reply + ".part", reply)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(0)  # A thread that the handler left behind must not hold the run open.
