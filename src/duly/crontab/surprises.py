"""Warnings about a command that is valid, but may not do what it did under cron."""

from collections.abc import Iterator, Mapping

from duly.crontab import machine
from duly.crontab.command import Command
from duly.crontab.environment import DATABASE_URL
from duly.crontab.lines import Syntax, possible_user

# A command may start with one of these, although no program has that name.
_SHELL_WORDS = {
    *("builtin", "case", "cd", "command", "declare", "echo", "eval", "exec", "exit", "export", "for"),
    *("hash", "if", "kill", "let", "printf", "pushd", "read", "set", "shopt", "source", "test", "time"),
    *("trap", "type", "ulimit", "umask", "unset", "until", "wait", "while"),
}


def surprises(
    command: Command, syntax: Syntax, outer_path: str, from_env_files: Mapping[str, str]
) -> Iterator[str]:
    text = command.text
    if command.user and not machine.is_user(command.user):
        yield machine.no_such_user(command.user)
    word = possible_user(text) if syntax.system is None else None
    if (
        word
        and word not in _SHELL_WORDS
        and word not in machine.programs_in(command.variables.path or outer_path)
    ):
        yield (
            f"`{word}` is neither a program nor a user on this machine; pass --system if each line names "
            "its user, as in /etc/crontab, or --no-system if it is a program"
        )
    if text.endswith("\\"):
        yield "a backslash does not continue a line in a crontab"
    elif "\\\\" in text and syntax.percent != "literal":
        yield "the shell gets both backslashes of `\\\\`, where Debian's cron would pass on only one"
    uses_url = f"${DATABASE_URL}" in text or f"${{{DATABASE_URL}" in text
    if uses_url and DATABASE_URL not in {**from_env_files, **command.variables.values()}:
        yield f"commands do not inherit {DATABASE_URL}; set it in the file, or with --env-file"
