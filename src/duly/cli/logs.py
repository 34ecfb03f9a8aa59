"""The log of a running app: a line for each record, as text or JSON."""

import io
import json
import logging
import sys
from datetime import UTC, datetime

import click

from duly.cli.output import STATE_COLOURS, paint, printable
from duly.cli.tracebacks import users_frames, users_traceback

_LEVEL_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}
# Whatever else a record has was passed as `extra`.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}

format_option = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="json: an object a line."
)
level_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="warning hides successes and commands' output.",
)


def _traceback(record: logging.LogRecord) -> str | None:
    error = record.exc_info[1] if record.exc_info else None
    if error is None:
        return None
    if hasattr(
        record, "run_id"
    ):  # Its message has the error already, so only the handler's own frames add anything.
        return record.exc_text if users_frames(error) else None
    return record.exc_text or users_traceback(error) or logging.Formatter().formatException(record.exc_info)  # type: ignore[arg-type]


class _Text(logging.Formatter):
    def __init__(self, coloured: bool) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S %Z")
        self._coloured = coloured

    def format(self, record: logging.LogRecord) -> str:
        time, level = self.formatTime(record, self.datefmt), f"{record.levelname:7}"
        if self._coloured:
            colour = _LEVEL_COLOURS.get(record.levelname) or STATE_COLOURS.get(str(vars(record).get("state")))
            time, level = paint(time, "bright_black"), paint(level, colour)
        source = "" if record.name.partition(".")[0] == "duly" else f"{record.name}: "
        text = "\n".join(filter(None, [source + record.getMessage(), _traceback(record)]))
        # Indented, so that no message can pass for a record of its own.
        return f"{time} {level} " + "\n    ".join(map(printable, text.split("\n")))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        extra = {key: value for key, value in vars(record).items() if key not in _STANDARD | entry.keys()}
        if text := _traceback(record):
            extra["traceback"] = text
        return json.dumps(entry | extra, default=str)


def start_logging(log_format: str, level: str) -> None:
    """Logging that the app's module has set up is kept, unless JSON is asked for."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Or a container's log shows handlers' prints late.
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text(sys.stderr.isatty()))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=log_format == "json")
    logging.getLogger("duly").setLevel(level.upper())
    for name in ("duly", "duly.output"):
        logging.getLogger(name).disabled = False  # `dictConfig` turns off the loggers that it does not name.
