"""The error for a crontab that cannot be used."""

from duly.errors import ConfigError


class CrontabError(ConfigError):
    """`faults` has a message for each bad line."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults
