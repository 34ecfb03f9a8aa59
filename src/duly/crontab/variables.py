"""A crontab's `NAME=value` lines."""

import os
import re
import shutil
from hashlib import sha256

from duly.errors import ConfigError


class Variables:
    """The assignments above a line. A chain, so that a long file does not copy them for each line."""

    __slots__ = ("_earlier", "_name", "_value", "digest", "mail_to", "path")

    def __init__(self, earlier: "Variables | None" = None, name: str = "", value: str = "") -> None:
        self._earlier, self._name, self._value = earlier, name, value
        self.digest: str = sha256(f"{earlier and earlier.digest} {name}={value}".encode()).hexdigest()
        self.mail_to: str | None = value if name == "MAILTO" else earlier.mail_to if earlier else None
        self.path: str | None = value if name == "PATH" else earlier.path if earlier else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variables) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def values(self) -> dict[str, str]:
        found: dict[str, str] = {}
        link = self
        while link._earlier:
            found.setdefault(link._name, link._value)
            link = link._earlier
        return found


def read_value(name: str, text: str) -> tuple[str, list[str]]:
    """The value that `text` stands for, and the warnings about it."""
    warnings = []
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    elif re.search(r"\s#", text):
        warnings.append(f"the `#` and what follows are part of {name}; put a comment on its own line")
    elif text.startswith(("'", '"')):
        warnings.append(f"the quotes are part of {name}, because they do not enclose the whole value")
    if name == "SHELL" and not text:
        raise ConfigError("SHELL is empty; name a shell, such as /bin/sh")
    if warning := _surprise(name, text):
        warnings.append(warning)
    return text, warnings


def _surprise(name: str, value: str) -> str | None:
    if name == "MAILTO" and value:
        return "MAILTO is ignored: output is logged, not mailed"
    if name == "RANDOM_DELAY":
        return "RANDOM_DELAY is ignored; put `# duly: jitter=10m` above a line instead"
    if re.search(r"\$\{?[A-Z_]{2}|(?:^|:)~/", value):
        return f"`$` and `~` are not expanded in {name}; write the value in full"
    if name == "SHELL" and not shutil.which(value):
        return f"this machine has no program `{value}`, so the commands below cannot start with that SHELL"
    if name == "HOME" and value and not os.path.isdir(value):
        return f"this machine has no folder `{value}`, so the commands below cannot start in that HOME"
    return None
