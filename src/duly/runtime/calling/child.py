"""Calling a handler in a child process, which unlike a thread can be stopped.

The child is a fresh interpreter, because a fork of a process with threads is not safe. It has a process
group of its own, and kills that group if its parent dies.
"""

import asyncio
import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from duly.host import Host
from duly.outcomes import Failure
from duly.runtime import signals
from duly.runtime.calling import around, capturing, judging, results
from duly.runtime.calling.arguments import Arguments
from duly.runtime.calling.failures import failure_of
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.locating import Location
from duly.runtime.calling.notes import Notes
from duly.runtime.calling.tick import Tick
from duly.runtime.importing import importing

_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_SECONDS_FOR_EXIT_HOOKS = 10
_SECONDS_BETWEEN_NOTES = 0.3
_START = (
    "import pickle, sys; f = open(sys.argv[1], 'rb'); sys.path[:] = pickle.load(f); "
    "from duly.runtime.calling.child import serve; serve(f, sys.argv[2], int(sys.argv[3]))"
)


class _Attempt(NamedTuple):
    """It is read last, because its values may be of classes from the handler's module."""

    job: str | None  # None for a task
    kwargs: dict[str, Any]
    takes_tick: bool
    tick: Tick | None
    notes: Notes
    keeps_result: bool
    captures_logs: bool

    def call(self, function: Callable[..., Any]) -> Any:
        arguments = Arguments(self.job, function) if self.job else None
        kwargs = arguments.load(self.kwargs) if arguments else self.kwargs
        value = function(**kwargs, tick=self.tick) if self.takes_tick else function(**kwargs)
        return results.keep(value, arguments, self.notes) if arguments and self.keeps_result else value


class Reply(NamedTuple):
    failure: Failure | None
    notes: Notes | None = None
    exited: bool = False  # through `sys.exit(0)`


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        getattr(os, "killpg", os.kill)(pid, number)


class Child:
    """`run` blocks; `terminate` and `kill` may be called from any thread."""

    SECONDS_TO_STOP = 1.0  # between the two

    def __init__(
        self,
        host: Host,
        handler: Handler,
        arounds: Sequence[around.Around],
        kwargs: Mapping[str, Any],
        tick: Tick | None,
        notes: Notes,
        captures_logs: bool,
    ) -> None:
        self._notes = notes
        job = handler.name if handler.arguments else None
        self._parts = (
            sys.path,
            host,
            handler.locator and handler.locator.for_child(),
            [each.locator.for_child() for each in arounds],
            _Attempt(
                job,
                dict(kwargs),
                "tick" in handler.signature.injected,
                tick,
                notes,
                handler.options.keep_result,
                captures_logs and bool(job),
            ),
        )
        self._process: subprocess.Popen[bytes] | None = None
        self._unwanted = False
        self.terminate = partial(self._signal, signal.SIGTERM)
        self.kill = partial(self._signal, _KILL)

    def _signal(self, number: int) -> None:
        self._unwanted = True
        if self._process and self._process.returncode is None:
            _signal_group(self._process.pid, number)

    def run(self) -> Reply:
        with tempfile.TemporaryDirectory(prefix="duly-", ignore_cleanup_errors=True) as folder:
            request, reply = Path(folder, "request"), Path(folder, "reply")
            request.write_bytes(b"".join(map(pickle.dumps, self._parts)))
            with (
                self._receiving_notes() as pipe,
                subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, str(request), str(reply), str(pipe)],
                    stdin=subprocess.PIPE,
                    pass_fds=[pipe] if os.name == "posix" else [],
                    start_new_session=True,
                ) as self._process,
            ):
                if self._unwanted:
                    self.kill()
                status = self._process.wait()
                _signal_group(self._process.pid, _KILL)  # Whatever it started and left behind.
            if reply.exists():
                return pickle.loads(reply.read_bytes())  # type: ignore[no-any-return]
        names = {-number: number.name for number in signal.Signals}
        how = (
            f"was killed by {names.get(status, f'signal {-status}')}"
            if status < 0
            else f"exited with {status}"
        )
        return Reply(Failure(f"the handler's process {how}"))

    @contextmanager
    def _receiving_notes(self) -> Iterator[int]:
        """Gives the child's end of a pipe. What it has sent is still there if it is killed."""

        def receive() -> None:
            with open(ours, "rb") as stream, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._notes.show(pickle.load(stream))

        ours, theirs = os.pipe()
        receiver = threading.Thread(target=receive, name="duly-child-notes", daemon=True)
        receiver.start()
        try:
            yield theirs
        finally:
            os.close(theirs)
            receiver.join(_SECONDS_BETWEEN_NOTES)  # A fork that has left the child's group may hold the pipe.


def _send_notes(notes: Notes, pipe: int) -> None:
    changed = threading.Event()

    def send() -> None:
        with open(pipe, "wb") as stream:
            while changed.wait():
                changed.clear()
                notes.is_changed = False
                stream.write(pickle.dumps(notes))
                stream.flush()
                time.sleep(_SECONDS_BETWEEN_NOTES)

    os.set_inheritable(pipe, False)
    notes.on_change = changed.set
    threading.Thread(target=send, daemon=True).start()


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    _signal_group(os.getpid(), _KILL)


async def _finish(rest: Awaitable[object]) -> None:
    await judging.finish(await rest)


def serve(request: BinaryIO, reply_path: str, pipe: int) -> None:
    """The child's side."""
    threading.Thread(target=_die_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    reply, notes, mark, has_begun = Reply(None), None, judging.process_mark, False
    try:
        with request, importing():
            host: Host = pickle.load(request)
            host.prepare_process()
            function = pickle.load(request)
            function = function.load() if isinstance(function, Location) else function
            arounds = [location.load() for location in pickle.load(request)]
            attempt: _Attempt = pickle.load(request)
        notes = attempt.notes
        if os.name == "posix":
            _send_notes(notes, pipe)
        if attempt.captures_logs:
            capturing.install()
            capturing.current.set(lambda: attempt.notes)
        if attempt.takes_tick:
            signals.handle({signal.SIGTERM: lambda *_: setattr(notes, "should_stop", True)})
        has_begun = True
        with host.attempt(), around.enter(arounds, attempt.tick) if attempt.tick else nullcontext():
            if (rest := judging.rest_of(attempt.call(function))) is not None:
                asyncio.run(_finish(rest))
    except BaseException as error:
        # A module that exits while it is imported has not done the handler's work.
        exited = has_begun and judging.is_clean_exit(error)
        reply = Reply(None if exited else failure_of(error), exited=exited)
    judging.exit_if_forked(mark, reply.failure)
    Path(reply_path + ".part").write_bytes(pickle.dumps(reply._replace(notes=notes)))
    os.replace(reply_path + ".part", reply_path)
    _exit()


def _exit() -> None:
    """As any program does, so that logs and files are flushed. But nothing may hold the run open."""
    with suppress(AttributeError):  # Windows has no alarm.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_FOR_EXIT_HOOKS)
    if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()):
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(0)
