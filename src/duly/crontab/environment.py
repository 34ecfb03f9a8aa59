"""The variables that a command gets from outside the crontab: duly's own, `--env-file`'s and its tick's."""

import os
from collections.abc import Iterable

from duly.crontab.errors import CrontabError
from duly.runtime.calling.tick import Tick

DATABASE_URL = "DULY_DATABASE_URL"


def inherited() -> dict[str, str]:
    """duly's own settings stay with duly, because they hold passwords and tokens."""
    return {name: value for name, value in os.environ.items() if not name.startswith("DULY_")}


def of_tick(tick: Tick) -> dict[str, str]:
    return {
        "DULY_NAME": tick.name,
        "DULY_TICK": tick.at.isoformat(),
        "DULY_SINCE": tick.since.isoformat(),
        "DULY_RUN_ID": "" if tick.run_id is None else str(tick.run_id),
        "DULY_ATTEMPT": str(tick.attempt),
    }


def read_env_files(paths: Iterable[str]) -> dict[str, str]:
    """A later file wins. No fault quotes a line, which may hold a secret."""
    found: dict[str, str] = {}
    for path in paths:
        try:
            found |= _read_env_file(path)
        except OSError as error:
            raise CrontabError([f"{path}: {error.strerror}"]) from None
        except UnicodeDecodeError:
            raise CrontabError([f"{path}: the file is not UTF-8; save it as UTF-8 text"]) from None
    return found


def _read_env_file(path: str) -> dict[str, str]:
    from dotenv.parser import parse_stream

    found, faults = {}, []
    with open(path, encoding="utf-8-sig") as file:
        for name, value, (text, first_line), is_bad in parse_stream(file):
            if is_bad or "\0" in text or (name and value is None):
                line = first_line + text.removesuffix(text.lstrip()).count("\n")
                faults.append(f"{path}:{line}: this is not a NAME=value or a # comment")
            elif name and value is not None:
                found[name] = value
    if faults:
        raise CrontabError(faults)
    return found
