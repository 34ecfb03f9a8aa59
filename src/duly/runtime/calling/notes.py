"""What duly and a handler tell each other during an attempt."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields

OUTPUT_KEPT = 16_000
_START_KEPT = 4_000
_MARKER = re.compile(r"\n\[\.\.\. ([\d,]+) characters cut \.\.\.\]\n")


@dataclass(slots=True)
class Transcript:
    """The start and the end of a text that may grow without limit."""

    most: int = OUTPUT_KEPT
    _start: str = ""
    _rest: str = ""
    _length: int = 0

    def add(self, text: str) -> None:
        room = _START_KEPT - len(self._start)
        self._length += len(text)
        self._start += text[:room]
        self._rest = (self._rest + text[room:][-self.most :])[_START_KEPT - self.most :]

    def text(self) -> str:
        cut = self._length - len(self._start) - len(self._rest)
        return self._start + (f"\n[... {cut:,} characters cut ...]\n" if cut > 0 else "") + self._rest


def added_to(old: str, new: str) -> str:
    """Given a transcript's text at two times, what there is to show of the text that came between."""
    (seen, _), (length, end) = _length_and_end(old), _length_and_end(new)
    if length - seen <= len(end):
        return end[len(end) - (length - seen) :] if length >= seen else new
    return new[min(seen, _START_KEPT) :]


def _length_and_end(text: str) -> tuple[int, str]:
    if marker := _MARKER.match(text, _START_KEPT):
        end = text[marker.end() :]
        return _START_KEPT + int(marker[1].replace(",", "")) + len(end), end
    return len(text), text


@dataclass(slots=True)
class Notes:
    """duly writes `should_stop`, and clears `is_changed`. The handler's thread writes the rest."""

    should_stop: bool = False
    saw_should_stop: bool = False
    called_complete: bool = False
    reported: bool = False  # an `around` has sent the handler's exception to an error tracker
    result: str | None = None  # JSON
    # These three are shown while the attempt goes on.
    transcript: Transcript | None = None
    kept_output: str | None = None
    progress: tuple[float, float | None, str | None] | None = None
    is_changed: bool = False
    on_change: Callable[[], None] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return Notes, tuple(getattr(self, each.name) for each in fields(self)[:-2])

    def changed(self) -> None:
        if not self.is_changed and self.on_change:
            self.is_changed = True
            self.on_change()

    def add_output(self, text: str) -> None:
        self.transcript = self.transcript or Transcript()
        self.transcript.add(text)
        self.changed()

    def show(self, other: "Notes") -> None:
        """What a child process has sent."""
        self.transcript, self.kept_output, self.progress = other.transcript, other.kept_output, other.progress
        self.changed()

    @property
    def output(self) -> str | None:
        return self.transcript.text() + (self.kept_output or "") if self.transcript else self.kept_output

    @property
    def progress_json(self) -> str | None:
        return json.dumps(self.progress) if self.progress else None
