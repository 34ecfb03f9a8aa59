"""Which files a path stands for, and whose commands each one holds."""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from duly.crontab.errors import CrontabError
from duly.crontab.lines import Syntax
from duly.crontab.machine import is_user

# Where crons keep each user's crontab, in a file named after that user.
_SPOOLS = {
    *("/var/spool/cron", "/var/spool/cron/crontabs", "/var/spool/cron/tabs"),
    *("/var/cron/tabs", "/etc/crontabs"),
}
_LARGEST_FILE = 10_000_000


class File(NamedTuple):
    path: Path
    syntax: Syntax
    user: str | None  # who all of its commands run as


def find_files(path: Path, syntax: Syntax, warnings: list[str]) -> list[File]:
    """Raises `OSError` or `CrontabError`."""
    is_folder, absolute = path.is_dir(), Path(os.path.abspath(path))
    folder = absolute if is_folder else absolute.parent
    if syntax.system and syntax.spool:
        raise CrontabError(["--system and --spool both say who runs the commands; pass only one"])
    if syntax.spool is None and not syntax.system and str(folder) in _SPOOLS:
        syntax = syntax._replace(spool=True)
    if syntax.spool:
        syntax = syntax._replace(system=False)
    elif syntax.system is None and (folder.name == "cron.d" or str(absolute) == "/etc/crontab"):
        syntax = syntax._replace(system=True)
    if not is_folder:
        if syntax.spool and not is_user(path.name):
            raise CrontabError([f"{path}: a file in a spool is named after its user, and this one is not"])
        paths = [path]
    elif not (paths := _files_in(path, syntax, warnings)):
        raise CrontabError([f"{path}: this folder has no crontab files, and is no Python package"])
    elif syntax.spool is None and not syntax.system and os.geteuid() == 0:
        _refuse_users_files(paths)
    for file in paths if syntax.system or syntax.spool else ():
        if file.is_file() and file.stat().st_mode & stat.S_IWOTH:
            warnings.append(f"{file}: anyone can write to this file, and so run commands as another user")
    return [File(file, syntax, file.name if syntax.spool else None) for file in paths]


def _files_in(folder: Path, syntax: Syntax, warnings: list[str]) -> list[Path]:
    """As in cron, backups such as `job~` and `job.dpkg-old` must not run."""
    files = []
    for file in sorted(folder.iterdir()):
        if file.is_file() and (is_user(file.name) if syntax.spool else re.fullmatch(r"[\w-]+", file.name)):
            files.append(file)
        elif not file.name.startswith("."):
            named = "after a user of this machine" if syntax.spool else "with letters, digits, - and _"
            warnings.append(f"{file}: skipped; only files named {named} are read")
    return files


def _refuse_users_files(paths: list[Path]) -> None:
    for path in paths:
        if path.name != "root" and is_user(path.name):
            raise CrontabError(
                [
                    f"{path}: the file is named after a user; pass --spool to run each file as the user "
                    "that it is named after, as cron does, or --no-spool to run them all as root"
                ]
            )


def read_lines(path: Path) -> list[bytes]:
    """Raises `OSError` or `CrontabError`."""
    with path.open("rb") as file:
        data = file.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise CrontabError([f"{path}: the file is over the limit of 10 MB"])
    if b"\0" in data:
        raise CrontabError([f"{path}: the file is UTF-16 or binary; save it as UTF-8 text"])
    return data.splitlines()
