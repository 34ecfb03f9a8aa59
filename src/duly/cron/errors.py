"""The error for a schedule that cannot be used."""


class CronError(ValueError):
    """An expression, rule, zone, interval or calendar is wrong. The message says what to write instead."""

    def __init__(self, message: str) -> None:
        # One line, safe to print whatever the user's text held.
        super().__init__("".join(char if char.isprintable() else ascii(char)[1:-1] for char in message))


def invalid(text: str, reason: object) -> CronError:
    """The error for a whole expression."""
    return CronError(f"invalid cron expression `{' '.join(text.split())}`: {reason}")
