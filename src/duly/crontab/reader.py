"""Reads a crontab file, or a folder of them, into entries."""

import hashlib
import re
import stat
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cache
from pathlib import Path
from typing import Any

from duly.cron import CronError
from duly.cron.zones import find_zone
from duly.crontab.command import Command, Variables
from duly.crontab.lines import Line, Syntax, split_line
from duly.crontab.machine import account, machine_zone
from duly.crontab.options import read_options
from duly.errors import ConfigError
from duly.options import check_options
from duly.schedule import Schedule

LARGEST_FILE = 10_000_000
# Linux passes at most 128 KiB in one argument.
LONGEST_LINE = 100_000

_VARIABLE = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1\s*=\s*(.*)""")
_OPTIONS = re.compile(r"(?i)(?<!#)#+\s*duly\s*:(.*)")
_COMMENTED_OUT = re.compile(r"#[#\s]*(?:@\w+\s|[0-9*][0-9*,/-]*\s+[0-9*])")
_UNDECODED = re.compile("[\udc80-\udcff]")
_PROGRAM = re.compile(
    r"(?:cd\s+\S+\s*(?:&&|;)\s*)?(?:\w+=\S*\s+)*(?:[\w.~/-]*/)?([A-Za-z][\w.-]{0,30})(?!\S)"
)


class CrontabError(ConfigError):
    """`faults` has a message for each bad line."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


@dataclass(frozen=True, slots=True)
class Entry:
    """A line that runs a command. Two are equal if they do the same, wherever they are in the file."""

    name: str
    when: str  # as written
    schedule: Schedule
    command: Command
    options: Mapping[str, Any]
    shared: bool  # a job, rather than a task
    place: str = field(compare=False)


class Reader:
    """One reading. `shared`: lines are jobs. `to_run`: their users must be ones this process can become."""

    def __init__(self, syntax: Syntax, *, shared: bool, to_run: bool) -> None:
        self.entries: dict[str, Entry] = {}
        self.warnings: list[str] = []
        self._faults: list[str] = []
        self._syntax = syntax
        self._shared = shared
        self._to_run = to_run
        self._machine_zone: tzinfo | None = None
        self._schedule = cache(Schedule)
        self._unnamed: Counter[str] = Counter()

    def read(self, path: Path) -> None:
        """Raises `CrontabError` with every fault."""
        try:
            for file in self._files_in(path) if path.is_dir() else [path]:
                self._read_file(file)
        except OSError as error:
            self._faults.append(f"{error.filename or path}: {error.strerror}")
        if self._faults:
            raise CrontabError(self._faults)

    def _files_in(self, folder: Path) -> list[Path]:
        """As in /etc/cron.d, where backups such as `job~` and `job.dpkg-old` must not run."""
        files = []
        for file in sorted(folder.iterdir()):
            if re.fullmatch(r"[\w-]+", file.name) and file.is_file():
                files.append(file)
            elif not file.name.startswith("."):
                self.warnings.append(
                    f"{file}: skipped; only files named with letters, digits, - and _ are read"
                )
        if not files:
            self._faults.append(f"{folder}: this folder has no crontab files, and is no Python package")
        return files

    def _read_file(self, path: Path) -> None:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            self._faults.append(f"{path}: the file is over the limit of 10 MB")
            return
        if b"\0" in data:
            self._faults.append(f"{path}: the file is UTF-16 or binary; save it as UTF-8 text")
            return
        if self._syntax.system and path.is_file() and path.stat().st_mode & stat.S_IWOTH:
            self.warnings.append(f"{path}: anyone can write to this file, and so run commands as any user")
        self._variables = Variables()
        self._zone: tzinfo | None = None
        self._options: dict[str, Any] = {}
        self._options_place = self._unused_variable = ""
        for number, raw in enumerate(data.splitlines(), 1):
            self._place = f"{path}:{number}"
            try:
                self._read_line(raw)
            except (ConfigError, CronError) as error:
                self._faults.append(f"{self._place}: {error}")
        if self._options:
            self._faults.append(f"{self._options_place}: these options have no line below them")
        if self._unused_variable:
            self.warnings.append(self._unused_variable)

    def _read_line(self, raw: bytes) -> None:
        # A stray byte is harmless in a comment.
        text = raw.decode(errors="surrogateescape").removeprefix("\ufeff").strip()
        comment = _OPTIONS.match(text)
        if not text or (text[0] == "#" and not comment):
            if self._options and _COMMENTED_OUT.match(text):
                self._options = {}  # They were that line's, and must not pass to the next.
        elif len(raw) > LONGEST_LINE:
            raise ConfigError(f"the line is over the limit of {LONGEST_LINE:,} bytes; move it to a script")
        elif not text.isascii() and _UNDECODED.search(text):
            raise ConfigError("the line is not UTF-8; save the file as UTF-8 text")
        elif comment:
            self._options, self._options_place = read_options(comment[1], self._options), self._place
        elif variable := _VARIABLE.fullmatch(text):
            self._set(variable[2], variable[3])
        elif text.startswith("export "):
            raise ConfigError("a crontab is not a script; write NAME=value without `export`")
        else:
            options, self._options, self._unused_variable = self._options, {}, ""
            self._add(text, options)

    def _warn(self, warning: str) -> None:
        self.warnings.append(f"{self._place}: {warning}")

    def _set(self, name: str, value: str) -> None:
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        elif re.search(r"\s#", value):
            self._warn(f"the `#` and what follows are part of {name}; put a comment on its own line")
        if name.upper() == "CRON_TZ":
            self._set_zone(name, value)
        elif name == "SHELL" and not value:
            raise ConfigError("SHELL is empty; name a shell, such as /bin/sh")
        elif name == "MAILTO" and value:
            self._warn("MAILTO is ignored: output is logged, not mailed")
        elif name == "RANDOM_DELAY":
            self._warn("RANDOM_DELAY is ignored; put `# duly: jitter=10m` above a line instead")
        elif name == "TZ" and self._zone is None:
            self._warn("TZ reaches the commands but does not move the schedules; CRON_TZ does")
        elif re.search(r"\$\{?[A-Z_]{2}|(?:^|:)~/", value):
            self._warn(f"`$` and `~` are not expanded in {name}; write the value in full")
        self._variables = Variables(self._variables, name, value)
        self._unused_variable = f"{self._place}: {name} has no effect, as it applies only to lines below it"

    def _set_zone(self, name: str, value: str) -> None:
        self._zone = UTC  # If this fails, the lines below are still checked.
        if name != "CRON_TZ":
            raise ConfigError(f"`{name}` would not set the zone; write CRON_TZ in capitals")
        if len(value.split()) > 1:
            raise ConfigError("CRON_TZ takes one zone, such as Europe/Paris, and a whole line")
        self._zone = find_zone(value).tzinfo if value else None

    def _zone_of(self, when: str) -> tzinfo | None:
        if when.lower().startswith(("@every", "disabled")):
            return None
        if self._zone is None and self._machine_zone is None:
            self._machine_zone = UTC  # If this fails, it is reported once.
            self._machine_zone = machine_zone()
        return self._zone or self._machine_zone

    def _add(self, text: str, options: dict[str, Any]) -> None:
        line = split_line(text, self._syntax)
        if "#" in text and _OPTIONS.search(text):
            raise ConfigError("options go in a `# duly:` comment of their own, above the line")
        if text.endswith("\\"):
            self._warn("a backslash does not continue a line in a crontab")
        when, local = line.when, options.pop("local", False)
        if when.lower() == "@reboot":
            when, local, options["at_start"] = "disabled", True, True
        schedule = self._schedule(when, tz=self._zone_of(when))
        shared = self._shared and not local
        if options:
            self._check(options, shared)
        if line.user and self._to_run:
            account(line.user)
        name = options.pop("name", None) or self._name_for(line)
        if name in self.entries:
            raise ConfigError(f"the name `{name}` is already used at {self.entries[name].place}")
        command = Command(line.command, line.stdin, line.user, self._variables)
        self.entries[name] = Entry(name, line.when, schedule, command, options, shared, self._place)

    def _check(self, options: dict[str, Any], shared: bool) -> None:
        if shared and options.get("at_start"):
            raise ConfigError(
                "`at_start` runs a line in every process, so with a database it needs `local=yes`"
            )
        if shared:
            options.pop("at_start", None)
        try:
            check_options("job" if shared else "task", options)
        except ConfigError as error:
            raise ConfigError(f"in the options above this line, {error}") from None

    def _name_for(self, line: Line) -> str:
        """Its program and a hash. Spacing and the lines around it make no difference."""
        text = "\n".join([line.when.lower(), line.user or "", line.command, line.stdin])
        program = _PROGRAM.match(line.command)
        name = f"{program[1] if program else 'line'}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        self._unnamed[name] += 1
        return name if self._unnamed[name] == 1 else f"{name}-{self._unnamed[name]}"
