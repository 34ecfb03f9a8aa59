"""What to tell someone whose text is not an expression. Loaded only when there is an error."""

import re

from duly.cron.dialects import DIALECTS, is_one_time
from duly.cron.fields import WEEKDAY
from duly.cron.parser import MACROS, ends_in_command
from duly.cron.zones import zone_remedy
from duly.errors import did_you_mean

_LEAVE_OUT_THE_COMMAND = "if this is a line of a crontab, leave out the command"
_TERMS = ("start", "end", "times", "open_on", "if_closed")


def why_not_fields(words: list[str], dialect: str) -> str:
    text, first = " ".join(words), words[0].lower() if words else ""
    if first in ("@every", "disabled"):
        return f"`{first}` is not a cron expression; pass it to `Schedule`, which takes both"
    if first == "@reboot":
        return "`@reboot` has no fire times; give a task the `at_start` option"
    if first in MACROS:
        return f"only a time zone may follow `{first}`"
    if first.startswith("@"):
        return f"unknown macro `{words[0]}`; use {', '.join(MACROS)} or `@every 1h30m`"
    if f"@{first}" in MACROS or re.fullmatch(r"(?i)every( ?[\d.]+ ?[dhms])+", text):
        return f"it lacks an `@`; write `@{text}`"
    if first.startswith("rate("):
        return 'a rate is an interval, such as `@every 5m`; `Schedule` reads it with the dialect "aws"'
    if is_one_time(words):
        return '`at(...)` is how AWS writes a single time; name the dialect: "aws"'
    if re.search(r"(?i)rrule|freq=|dtstart", text):
        return "a recurrence rule is not a cron expression; pass it to `Schedule`, which takes both"
    if first in ("every", "each", "at", "on"):
        return "duly does not read English; write an expression, such as `0 9 * * *` for every day at 09:00"
    if re.search(r"(?i)^OnCalendar|^(minutely|quarterly)$|[\d*]:[\d*]|\*-\*", " ".join(words[:3])):
        return 'if this is a calendar event from a systemd timer, name the dialect: "systemd"'
    reason = f"expected {DIALECTS[dialect].layout}, but found {len(words)}"
    if ends_in_command(words):
        return f"{reason}; {_LEAVE_OUT_THE_COMMAND}"
    fitting = [f'"{name}"' for name, other in DIALECTS.items() if len(words) in other.padding]
    return f"{reason}; for that many, name the dialect: {' or '.join(fitting)}" if fitting else reason


def about_sixth_word(words: list[str], dialect: str) -> str:
    """A hint for when five good fields were followed by something that made them read as six."""
    if dialect != "standard" or len(words) != 6:
        return ""
    if ends_in_command(words):
        return f"; {_LEAVE_OUT_THE_COMMAND}"
    if re.match(r"\d{4}", words[-1]):
        return '; if the last field is a year, name the dialect: "aws"'
    if re.fullmatch(r"[A-Za-z_]{3,}", words[-1]) and words[-1][:3].upper() not in WEEKDAY.numbers:
        return f"; if `{words[-1]}` is a time zone, {zone_remedy(words[-1])}"
    return ""


def stray_term(text: str) -> str | None:
    """About a word such as `times=3` among the fields, which would explain any other error."""
    term = re.search(r"[^\s:]\s+((?!OnCalendar)([A-Z_]+)=\S*)", text, re.IGNORECASE)
    if not term:
        return None
    word, name = term[1], term[2].lower()
    if name in _TERMS:
        return f"`{word}` must come at the end, with no space in its value, and needs `Schedule`"
    if name in ("tz", "cron_tz"):
        return None if re.match(r"(?i)\W*(CRON_)?TZ=", text) else f"`{word}` must come first"
    remedy = did_you_mean(name, _TERMS) or f"; a schedule takes {', '.join(_TERMS)}"
    return f"`{word}` is not understood{remedy}"
