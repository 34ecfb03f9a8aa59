"""A crontab's command, and how its shell is started."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import Any

from duly.crontab.machine import account

_CRON_PATH = "/usr/bin:/bin"
_PASSWORD = re.compile(
    r"""(?i)(://[^\s:/@]*:(?=\S{1,300}@)|(?:password|passwd|pwd|secret|token)=)(?:'[^']*'|"[^"]*"|[^\s@&"']+)"""
)


class Variables:
    """The assignments above a line. A chain, so that a long file does not copy them for each line."""

    __slots__ = ("_digest", "_earlier", "_name", "_value")

    def __init__(self, earlier: "Variables | None" = None, name: str = "", value: str = "") -> None:
        self._earlier, self._name, self._value = earlier, name, value
        self._digest: int = hash((earlier and earlier._digest, name, value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variables) and self._digest == other._digest

    def __hash__(self) -> int:
        return self._digest

    def values(self) -> dict[str, str]:
        found: dict[str, str] = {}
        link = self
        while link._earlier:
            found.setdefault(link._name, link._value)
            link = link._earlier
        return found


@dataclass(frozen=True, slots=True)
class Command:
    text: str
    stdin: str
    user: str | None
    variables: Variables

    def summary(self) -> str:
        """The text, less the passwords that can be recognised in it."""
        return _PASSWORD.sub(r"\1***", self.text)

    def start(self, output: int) -> subprocess.Popen[bytes]:
        """In a session of its own, so that all it starts can be signalled together."""
        variables = {"SHELL": "/bin/sh"} | self.variables.values()
        inherited, folder = dict(os.environ), None
        identity: dict[str, Any] = {}
        if self.user is not None:
            user = account(self.user)
            if user.pw_uid != os.geteuid():
                groups = os.getgrouplist(user.pw_name, user.pw_gid)
                identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
                inherited = {"PATH": _CRON_PATH}  # Ours may hold secrets that are not that user's.
            inherited["HOME"] = user.pw_dir
            variables |= {"LOGNAME": user.pw_name, "USER": user.pw_name}
            folder = user.pw_dir if os.path.isdir(user.pw_dir) else "/"
        with tempfile.TemporaryFile() if self.stdin else open(os.devnull, "w+b") as stdin:
            stdin.write(self.stdin.encode())
            stdin.seek(0)
            return subprocess.Popen(
                [variables["SHELL"], "-c", self.text],
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=variables.get("HOME") or folder,
                env=inherited | variables,
                start_new_session=True,
                **identity,
            )
