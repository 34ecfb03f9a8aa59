"""A crontab's shared lines as a `Version`, by which the cluster tells one form of the file from another."""

from collections.abc import Iterable
from hashlib import sha256

from duly.crontab.lines import Syntax
from duly.crontab.options import with_defaults
from duly.crontab.reader import Entry, program_of
from duly.versions import Version, VersionedJob

# `trigger`, `pause`, `resume` and `backfill` go by these.
_FOR_OPERATORS = ("overlap", "missed")


def _hash(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


def digest_of(entries: Iterable[Entry]) -> str:
    """Comments, spacing, the order of the lines and the machine's zone make no difference."""
    return _hash(*sorted(_meaning(entry) for entry in entries if entry.shared))


def _meaning(entry: Entry) -> str:
    calendar = entry.schedule.open_on, entry.schedule.if_closed
    settings = entry.command.variables.digest, sorted(entry.options.items()), entry.mails_only_failures
    return _hash(entry.name, _text(entry), calendar, settings)


def version_of(entries: Iterable[Entry], source: str, syntax: Syntax, *, app_was_named: bool) -> Version:
    """No command is stored, because it may hold a password."""
    shared = [entry for entry in entries if entry.shared]
    jobs = {}
    for entry in shared:
        options = with_defaults(entry.options, shared=True)
        needed = {key: options[key] for key in _FOR_OPERATORS if key in options}
        jobs[entry.name] = VersionedJob(str(entry.schedule), needed, _traits(entry))
    return Version(digest_of(shared), source, jobs, syntax._asdict(), app_was_named)


def _text(entry: Entry) -> str:
    return _hash(entry.when.lower(), entry.command.user, entry.command.text, entry.command.stdin)


def _traits(entry: Entry) -> tuple[str, ...]:
    """A line that has a name of its own is not taken for another just because they fire together."""
    command, when = entry.command, entry.when.lower()
    sure = _text(entry), _hash(command.user, command.text, command.stdin)
    likely = _hash(command.user, when, program_of(command.text)), _hash(command.user, when)
    return sure if entry.is_named else (*sure, *likely)
