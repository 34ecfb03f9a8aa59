"""Reads a crontab file, or a folder of them, into entries."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cache
from pathlib import Path
from typing import Any

from duly.cron import CronError
from duly.cron.zones import find_zone
from duly.crontab import machine
from duly.crontab.command import Command
from duly.crontab.errors import CrontabError
from duly.crontab.files import File, find_files, read_lines
from duly.crontab.lines import Line, Syntax, split_line
from duly.crontab.options import read_options
from duly.crontab.surprises import surprises
from duly.crontab.times import never_matches, read_times
from duly.crontab.variables import Variables, read_value
from duly.errors import ConfigError
from duly.options import check_options
from duly.schedule import Schedule

# Linux passes at most 128 KiB in one argument.
LONGEST_LINE = 100_000

_VARIABLE = re.compile(r"""(["']?)(\w[\w.-]*)\1\s*=\s*(.*)""")
_OPTIONS = re.compile(r"(?i)(?<!#)#+\s*duly\s*:(.*)")
_COMMENTED_OUT = re.compile(r"#[#\s]*(?:@\w+\s|[0-9*][0-9*,/-]*\s+[0-9*])")
_UNDECODED = re.compile("[\udc80-\udcff]")
_PROGRAM = re.compile(
    r"(?:cd\s+\S+\s*(?:&&|;)\s*)?(?:\w+=\S*\s+)*(?:[\w.~/-]*/)?([A-Za-z][\w.-]{0,30})(?!\S)"
)


def program_of(command: str) -> str:
    found = _PROGRAM.match(command)
    return found[1] if found else "line"


def _read_schedule(
    when: str, seed: str, zone: tzinfo | None, open_on: str | None, if_closed: Any
) -> tuple[Schedule, tuple[str, ...]]:
    """With the warnings about it."""
    spec, warnings, start, end = read_times(when, seed)
    try:
        return Schedule(spec, tz=zone, start=start, end=end, open_on=open_on, if_closed=if_closed), warnings
    except CronError:
        if not never_matches(spec):
            raise
    return Schedule("disabled"), (
        f"no date matches `{when}`, so it never fires; `disabled` says that plainly",
    )


@dataclass(slots=True)
class Entry:
    """A line that runs a command. Two are equal if they do the same, wherever they are in the file."""

    name: str
    is_named: bool  # by an option, so that an edit does not change its name
    when: str  # as written
    schedule: Schedule
    command: Command
    options: Mapping[str, Any]  # as written
    shared: bool  # a job, rather than a task
    mails_only_failures: bool
    place: str = field(compare=False)

    @property
    def mail_to(self) -> str | None:
        """Its MAILTO, which may be empty, or None if the file sets none above it."""
        return self.command.variables.mail_to


class Reader:
    """One reading. `shared`: lines are jobs. `to_run`: their users must be ones this process can become."""

    def __init__(
        self, syntax: Syntax, from_env_files: Mapping[str, str], *, shared: bool, to_run: bool
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.warnings: list[str] = []
        self.from_env_files = from_env_files
        self._faults: list[str] = []
        self._syntax = syntax
        self._shared = shared
        self._to_run = to_run
        self._outer_path = from_env_files.get("PATH") or os.environ.get("PATH") or machine.CRON_PATH
        self._machine_zone: tzinfo | None = None
        self._read_schedule = cache(_read_schedule)
        self._unnamed: Counter[str] = Counter()

    def read(self, path: Path) -> None:
        """Raises `CrontabError` with every fault."""
        machine.forget_lookups()
        try:
            for file in find_files(path, self._syntax, self.warnings):
                try:
                    self._read_file(file)
                except CrontabError as error:
                    self._faults += error.faults
        except OSError as error:
            self._faults.append(f"{error.filename or path}: {error.strerror}")
        if self._faults:
            raise CrontabError(self._faults)

    def _read_file(self, file: File) -> None:
        self._file = file
        self._variables = Variables()
        self._zone: tzinfo | None = None
        self._options: dict[str, Any] = {}
        self._options_place = self._unused_variable = ""
        self._six_fields_place, self._has_seven_fields = "", False
        path = str(file.path)
        for number, raw in enumerate(read_lines(file.path), 1):
            self._place = f"{path}:{number}"
            try:
                self._read_line(raw)
            except (ConfigError, CronError) as error:
                self._faults.append(f"{self._place}: {error}")
        if self._options:
            self._faults.append(f"{self._options_place}: these options have no line below them")
        if self._unused_variable:
            self.warnings.append(self._unused_variable)
        if self._six_fields_place and self._has_seven_fields:
            self.warnings.append(
                f"{self._six_fields_place}: six fields have the seconds first here, but the year last in "
                "supercronic, which this file seems to be for; write five fields or seven"
            )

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

    def _set(self, name: str, text: str) -> None:
        value, warnings = read_value(name, text)
        if name.upper() == "CRON_TZ":
            self._set_zone(name, value)
        elif name == "TZ" and self._zone is None:
            self._warn("TZ reaches the commands but does not move the schedules; CRON_TZ does")
        for warning in warnings:
            self._warn(warning)
        self._variables = Variables(self._variables, name, value)
        self._unused_variable = f"{self._place}: {name} has no effect, as it applies only to lines below it"

    def _set_zone(self, name: str, value: str) -> None:
        self._zone = UTC  # If this fails, the lines below are still checked.
        if name != "CRON_TZ":
            raise ConfigError(f"`{name}` would not set the zone; write CRON_TZ in capitals")
        if len(value.split()) > 1:
            raise ConfigError("CRON_TZ takes one zone, such as Europe/Paris, and a whole line")
        self._zone = find_zone(value).tzinfo if value else None

    def _present_zone(self) -> tzinfo | None:
        if self._zone is None and self._machine_zone is None:
            self._machine_zone = UTC  # If this fails, it is reported once.
            self._machine_zone = machine.machine_zone()
        return self._zone or self._machine_zone

    def _add(self, text: str, options: dict[str, Any]) -> None:
        file = self._file
        line = split_line(text, file.syntax)
        if file.user:
            line = line._replace(user=file.user)
        if "#" in text and _OPTIONS.search(text):
            raise ConfigError("options go in a `# duly:` comment of their own, above the line")
        if "s" in line.flags and options.get("overlap") == "allow":
            raise ConfigError("`-s` forbids the overlap that `overlap=allow` asks for; delete one of them")
        is_named, is_reboot = "name" in options, line.when.lower() == "@reboot"
        name = options.pop("name") if is_named else self._name_for(line)
        if is_reboot and "open_on" in options:
            raise ConfigError("`open_on` drops or moves ticks, and `@reboot` has none")
        schedule = self._schedule("disabled" if is_reboot else line.when, name, options)
        shared = not options.pop("local", False) and self._shared and not is_reboot
        if is_reboot:
            options["at_start"] = True
        if options:
            self._check(options, shared)
        if line.user and self._to_run:
            machine.account(line.user)
        if name in self.entries:
            raise ConfigError(f"the name `{name}` is already used at {self.entries[name].place}")
        command = Command(line.command, line.stdin, line.user, self._variables)
        for warning in surprises(command, file.syntax, self._outer_path, self.from_env_files):
            self._warn(warning)
        self.entries[name] = Entry(
            name, is_named, line.when, schedule, command, options, shared, "n" in line.flags, self._place
        )

    def _schedule(self, when: str, name: str, options: dict[str, Any]) -> Schedule:
        """It takes the calendar's options out of `options`."""
        open_on, if_closed = options.pop("open_on", None), options.pop("if_closed", "skip")
        lowered = when.lower()
        needs_zone = open_on or not lowered.startswith(("@every", "disabled"))
        zone = self._present_zone() if needs_zone else None
        schedule, warnings = self._read_schedule(when, name if "~" in when else "", zone, open_on, if_closed)
        for warning in warnings:
            self._warn(warning)
        if self._file.syntax.seconds and when[0] != "@":
            fields = when.count(" ") + 1
            self._has_seven_fields |= fields == 7
            if fields == 6:
                self._six_fields_place = self._six_fields_place or self._place
        return schedule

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
        name = f"{program_of(line.command)}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        self._unnamed[name] += 1
        return name if self._unnamed[name] == 1 else f"{name}-{self._unnamed[name]}"
