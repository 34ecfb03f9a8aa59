"""A crontab's command, and how its shell is started."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from duly.crontab import environment
from duly.crontab.machine import CRON_PATH, account
from duly.crontab.variables import Variables
from duly.runtime.calling.tick import Tick

_PASSWORD = re.compile(
    r"""(?i)(://[^\s:/@]*:(?=\S{1,300}@)|(?:password|passwd|pwd|secret|token)=)(?:'[^']*'|"[^"]*"|[^\s@&"']+)"""
)


def _as_written(variables: Mapping[str, str]) -> dict[str, str]:
    """So that the command gets the file's own bytes, whatever duly's locale is."""
    return {os.fsdecode(name.encode()): os.fsdecode(value.encode()) for name, value in variables.items()}


class Command(NamedTuple):
    text: str
    stdin: str
    user: str | None
    variables: Variables

    def summary(self) -> str:
        """The text, less the passwords that can be recognised in it."""
        return _PASSWORD.sub(r"\1***", self.text) if "=" in self.text or "://" in self.text else self.text

    def start(
        self, tick: Tick, from_env_files: Mapping[str, str], output: int | None
    ) -> subprocess.Popen[bytes]:
        """In a session of its own, so that all it starts can be signalled together.

        With no `output`, it writes where duly does.
        """
        variables = {"SHELL": "/bin/sh"} | _as_written(self.variables.values())
        outer, folder = environment.inherited() | _as_written(from_env_files), None
        identity: dict[str, Any] = {}
        if self.user is not None:
            user = account(self.user)
            if user.pw_uid != os.geteuid():
                groups = os.getgrouplist(user.pw_name, user.pw_gid)
                identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
                # Ours may hold secrets that are not that user's.
                outer = {"PATH": CRON_PATH, **_as_written(from_env_files)}
            outer["HOME"] = user.pw_dir
            variables |= {"LOGNAME": user.pw_name, "USER": user.pw_name}
            folder = user.pw_dir if os.path.isdir(user.pw_dir) else "/"
        with tempfile.TemporaryFile() if self.stdin else open(os.devnull, "w+b") as stdin:
            stdin.write(self.stdin.encode())
            stdin.seek(0)
            return subprocess.Popen(
                [variables["SHELL"], "-c", self.text.encode()],
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=variables.get("HOME") or folder,
                env=outer | variables | _as_written(environment.of_tick(tick)),
                start_new_session=True,
                **identity,
            )
