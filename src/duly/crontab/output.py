"""A command's output, on its way to the log."""

import codecs
import logging
import os
import secrets
from collections import deque
from functools import partial
from threading import Event, Thread

from duly.runtime.calling.logs import Log
from duly.runtime.calling.tick import Tick, add_output

log = Log("duly.output")

_LONGEST_LOGGED_LINE = 16_384
_LINES_AFTER_FAILURE = 20


class Output:
    """Logs what comes down a pipe for as long as anything holds it open, and keeps it with the attempt."""

    def __init__(self, tick: Tick, muted: Event) -> None:
        self._muted = muted
        self._name = tick.name
        self._extra = {"job": tick.name, "tick": tick.at.isoformat(), "attempt": tick.attempt}
        self._tick = tick
        self._last_lines: deque[str] = deque(maxlen=_LINES_AFTER_FAILURE)
        self._mark = secrets.token_hex(16).encode() + b"\n"
        self._caught_up = Event()
        source, self.pipe = os.pipe()
        # A thread, so that a flood holds up the command and not the scheduler.
        Thread(target=self._read, args=(source,), name="duly-output", daemon=True).start()

    def _read(self, source: int) -> None:
        decode, newline = codecs.getincrementaldecoder("utf-8")("replace").decode, ""
        with open(source, "rb") as stream:
            for line in iter(partial(stream.readline, _LONGEST_LOGGED_LINE), b""):
                if line == self._mark:
                    self._caught_up.set()
                    continue
                text = decode(line)
                if (
                    not self._caught_up.is_set()
                ):  # A line's end waits for the next line: the last is the mark's own.
                    add_output(self._tick, newline + text.removesuffix("\n"))
                    newline = "\n" * text.endswith("\n")
                if (text := text.rstrip()) and not self._muted.is_set():
                    self._last_lines.append(text)
                    log.now(logging.INFO, "%s | %s", self._name, text, extra=self._extra)

    def catch_up(self) -> None:
        """Wait for what has been written so far. The pipe's end may never come: a child may hold it."""
        try:
            os.write(self.pipe, b"\n" + self._mark)
        finally:
            os.close(self.pipe)
        self._caught_up.wait()

    def explain_failure(self) -> None:
        """If the log's level has hidden the output, log its end as a part of the error."""
        if not log.shows(logging.INFO):
            for text in self._last_lines.copy():
                log.error("%s | %s", self._name, text, extra=self._extra)
