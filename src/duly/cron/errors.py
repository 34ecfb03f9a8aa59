"""The error for a schedule that cannot be used."""


class CronError(ValueError):
    """An expression, zone, interval or calendar is wrong. The message says what to write instead."""


def invalid(text: str, reason: object) -> CronError:
    """The error for a whole expression: one line, safe to print whatever the text held."""
    message = f"invalid cron expression `{' '.join(text.split())}`: {reason}"
    return CronError("".join(char if char.isprintable() else ascii(char)[1:-1] for char in message))
