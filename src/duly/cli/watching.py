"""`duly run --watch`. It polls, because notices of changes do not cross container mounts or networks."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from types import FrameType

from duly.runtime.calling.logs import log

POLL_SECONDS = 0.25
# The watcher sets this for the process that is to run the app.
_WATCHER = "DULY_WATCHER"
_NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}


class Changes:
    def __init__(self, files: Callable[[], Iterable[str]]) -> None:
        self._files = files
        self._reported = self._seen = self._read()

    def _read(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for path in self._files():
            with suppress(OSError):
                stat = os.stat(path)
                found[path] = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return found

    def look(self) -> str | None:
        """A file that has changed. A change counts once two looks agree, so that a save can finish."""
        earlier, self._seen = self._seen, self._read()
        if self._seen != earlier or self._seen == self._reported:
            return None
        changed, self._reported = self._seen.items() ^ self._reported.items(), self._seen
        return min(changed)[0]


def is_watched() -> bool:
    """Whether this process is the one that runs the app. If so, it stops when its watcher has gone."""
    if os.environ.pop(_WATCHER, None) is None:
        return False

    def stop_without(watcher: int) -> None:
        while os.getppid() == watcher:
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=stop_without, args=(os.getppid(),), name="duly-watched", daemon=True).start()
    return True


def _folders(source: str) -> list[Path]:
    """The working directory and the app's own package or folder, less any that is inside the other."""
    path = Path(source).absolute()
    if not path.is_file():
        with suppress(ImportError, ValueError):
            spec = find_spec(source.partition(".")[0])
            path = Path(spec.origin) if spec and spec.origin else path
    folder = path.parent if path.is_file() else Path.cwd()
    while (folder.parent / "__init__.py").exists() and folder.parent != folder:
        folder = folder.parent
    # The root directory, where a container may start, holds the whole machine.
    found = {folder, Path.cwd()} - {Path(folder.anchor)}
    outermost = sorted(one for one in found if not found.intersection(one.parents))
    return outermost or [path]


def _python_files(places: list[Path]) -> Iterator[str]:
    for place in places:
        if place.is_file():
            yield str(place)
        for folder, inside, names in os.walk(place):
            is_environment = "pyvenv.cfg" in names and folder != str(place)
            inside[:] = [n for n in inside if not (is_environment or n[0] == "." or n in _NOT_THE_USERS)]
            yield from (os.path.join(folder, n) for n in names if n.endswith(".py") and n[0] != ".")


def _start_child() -> subprocess.Popen[bytes]:
    # Python would take its compiled copy of a file for current after a quick edit of the same length.
    variables = {_WATCHER: "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen([sys.executable, *sys.orig_argv[1:]], env=os.environ | variables)


def restart_on_changes(source: str) -> int:
    """Run this same command in a child process, and again after each change. Gives the exit status."""
    places = _folders(source)
    changes = Changes(lambda: _python_files(places))
    log.info("watching the Python files in %s", " and ".join(map(str, places)))
    child, is_stopping, has_exited = _start_child(), False, False

    def on_signal(number: int, _: FrameType | None) -> None:
        nonlocal is_stopping
        # A terminal's Ctrl-C has reached the child too, where one more would count as the second.
        child.send_signal(number if is_stopping else signal.SIGTERM)
        is_stopping = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    while not is_stopping:
        began = time.monotonic()
        if changed := changes.look():
            log.info("%s has changed; restarting", os.path.relpath(changed))
            child.terminate()
            child.wait()
            if not is_stopping:
                child, has_exited = _start_child(), False
            continue
        if child.poll() is not None and not (has_exited or is_stopping):
            has_exited = True
            log.error(
                "the app has exited with status %d; it starts again when a file changes", child.returncode
            )
        # A large tree is looked at less often.
        time.sleep(min(max(POLL_SECONDS, 4 * (time.monotonic() - began)), 5))
    child.terminate()
    status = child.wait()
    return 0 if status == -signal.SIGTERM else status if status >= 0 else 128 - status
