"""Splits one line of a crontab into its schedule, user, command and input."""

import re
import unicodedata
from typing import Literal, NamedTuple

from duly.cron.fields import WEEKDAY
from duly.cron.zones import is_zone
from duly.crontab.machine import is_user
from duly.errors import ConfigError

_ITEM = rf"(?:[0-9]+|[*?]|{'|'.join(WEEKDAY.numbers)})"
# What could follow five fields as a sixth: a day of the week or a year. A misspelt `MONDY` counts.
_LAST_FIELD = re.compile(rf"(?i:{_ITEM}(?:[-,/#~]{_ITEM}|L)*)|(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z,-]*")
_ANY_FIELD = re.compile(r"[\w*?~][^\s=:.'\"$]*")
_DURATION = re.compile(r"(?i)(?:[0-9.]+[dhms])+")
_ZONE = re.compile(r"\(?(UTC|GMT|[A-Z][a-z]+/[A-Z][\w/+-]*)\)?")
# Known even where `duly check` runs on a machine that lacks them.
_USUAL_USERS = {"root", "www-data", "nobody"}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\s#.*""")
# What word processors and web pages make of spaces, quotes and `--`.
_PASTED = re.compile("[\u00a0\u202f\u200b\u2018\u2019\u201c\u201d]|(?<= )[\u2013\u2014](?=[A-Za-z])")
_BARE_PERCENT = re.compile(r"\\.|%")
_FLAGS = re.compile(r"(?:-[nqs]+\s+)+")
_USER = re.compile(r"[A-Za-z_][\w.-]*\$?")
# In `mail -s ...` and `sync && ...` the first word cannot be a user, since what follows is no command.
_NO_COMMAND = re.compile(r"-(?![nq]\s|[nqs]+\s+/)|[0-9]?[<>]|[|&;#]")


class Syntax(NamedTuple):
    """The answers to what crons disagree on. With None, a line that depends on the answer is refused."""

    system: bool | None = None
    seconds: bool | None = None
    percent: Literal["stdin", "literal"] | None = None
    spool: bool | None = None


class Line(NamedTuple):
    when: str
    user: str | None
    command: str
    stdin: str
    # cronie's and OpenBSD's: `n` mails only a failure, `q` quietens cron's log, and `s` forbids overlap.
    flags: str


def split_line(text: str, syntax: Syntax) -> Line:
    when, rest = _take_schedule(text.removeprefix("-"), syntax)  # cronie's `-` only quietens its log.
    user, rest = _take_user(rest, syntax)
    flags = found[0] if (found := _FLAGS.match(rest)) else ""
    rest = rest.removeprefix(flags)
    command, stdin = _take_input(rest, syntax) if "%" in rest else (rest, "")
    if not command or command.startswith("#"):
        raise ConfigError(f"there is no command after `{' '.join(filter(None, [when, user]))}`")
    if not command.isascii() and (pasted := _PASTED.search(_QUOTED.sub("", command))):
        raise ConfigError(
            f"the command has a {unicodedata.name(pasted[0]).lower()}, which the shell does not read "
            "as it looks; retype it, or quote it if it is meant"
        )
    return Line(when, user, command, stdin, flags)


def possible_user(command: str) -> str | None:
    """The first word, if it could be a user's name with a command after it."""
    word, rest = _first_word(command)
    return word if rest and _USER.fullmatch(word) and not _NO_COMMAND.match(rest) else None


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = *text.split(None, 1), "", ""
    return word, rest


def _take_schedule(text: str, syntax: Syntax) -> tuple[str, str]:
    word, rest = _first_word(text)
    if word.lower() == "@every":
        words = [word]
        while rest and len(words) < 5 and (len(words) == 1 or _DURATION.fullmatch(_first_word(rest)[0])):
            word, rest = _first_word(rest)
            words.append(word)
    elif word.startswith("@") or word.lower() == "disabled":
        words = [word]
    else:
        words, rest = _take_fields(text, syntax)
    zone = _ZONE.fullmatch(_first_word(rest)[0])
    if zone and is_zone(zone[1]):
        raise ConfigError(f"a zone cannot follow the schedule here; put CRON_TZ={zone[1]} on a line above")
    return " ".join(words), rest


def _take_fields(text: str, syntax: Syntax) -> tuple[list[str], str]:
    parts = text.split(None, 5)
    words, rest = parts[:5], "".join(parts[5:])
    # Counted here because the engine would quote a word of the command, which may hold a password.
    found = next((n for n, word in enumerate(words) if not _ANY_FIELD.fullmatch(word)), len(words))
    if found < len(words) and not words[found].isprintable():
        stray = next(char for char in words[found] if not char.isprintable())
        raise ConfigError(f"the schedule holds the invisible character U+{ord(stray):04X}; retype it")
    if found == 0 or (text[0].isalpha() and text[0] != "H"):
        raise ConfigError(
            "this is not a schedule with a command, a NAME=value or a # comment; each takes one whole line"
        )
    if found < 5:
        raise ConfigError(
            "expected 5 fields (minute, hour, day of month, month, day of week) before the command, "
            f"but found {found}"
        )
    if listed := next((word for word in words if word.endswith(",")), None):
        raise ConfigError(f"the list `{listed}` is cut short; write it without spaces, as in `1,15`")
    sixth, after = _first_word(rest)
    if syntax.seconds is False or not _LAST_FIELD.fullmatch(sixth):
        return words, rest
    seventh, command = _first_word(after)
    if _LAST_FIELD.fullmatch(seventh):
        if not syntax.seconds:
            raise ConfigError(
                "the line has seven fields; pass --seconds if the first is seconds and the last is the year, "
                "as in supercronic"
            )
        return [*words, sixth, seventh], command
    if not syntax.seconds:
        raise ConfigError(
            f"`{sixth}` looks like a sixth field; pass --seconds if the first field is seconds, "
            "delete it if it is a year, or pass --no-seconds if it is the command"
        )
    return [*words, sixth], after


def _take_user(text: str, syntax: Syntax) -> tuple[str | None, str]:
    if syntax.system and text:
        word, rest = _first_word(text)
        if not (_USER.fullmatch(word) or is_user(word)):
            raise ConfigError(
                "in a system crontab a user comes before the command, but the word after the schedule is "
                "no user's name; add one, or pass --no-system"
            )
        return word, rest
    if syntax.system is None and (user := possible_user(text)) and (user in _USUAL_USERS or is_user(user)):
        raise ConfigError(
            f"the command starts with `{user}`, which is a user's name; pass --system if each line "
            "names its user, as in /etc/crontab, or --no-system if it is a program"
        )
    return None, text


def _take_input(text: str, syntax: Syntax) -> tuple[str, str]:
    cuts = [match.start() for match in _BARE_PERCENT.finditer(text) if match[0] == "%"]
    if cuts and syntax.percent is None:
        raise ConfigError(
            "the command has a bare `%`; write `\\%`, or pass --percent literal to keep it, "
            "or --percent stdin to send what follows as input, as cron does"
        )
    if syntax.percent == "literal":
        cuts = []
    command, *lines = (
        _BARE_PERCENT.sub(lambda match: "%" if match[0] == "\\%" else match[0], text[start + 1 : end])
        for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True)
    )
    stdin = "\n".join(lines)
    return command.rstrip(), stdin.removesuffix("\n") + "\n" if stdin else ""
