"""A version: a whole set of jobs, such as a crontab's lines. An app has one in force at a time."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

PAUSE_IS_LOST = "%s was paused and has been removed; if a new line replaces it, that line is not paused"


class VersionedJob(Struct, frozen=True):
    spec: str
    options: dict[str, Any]  # those that an operator's actions need
    # What it may have in common with a job of another version, surest first. The first is its whole text.
    traits: tuple[str, ...]


class Version(Struct, frozen=True):
    """The one in force is stored as JSON, so a new field needs a default."""

    digest: str
    source: str  # where it was read from
    jobs: dict[str, VersionedJob]
    settings: dict[str, Any]  # how it was read
    # Otherwise two different files may have the same app name by accident.
    app_was_named: bool


class Deployment(NamedTuple):
    in_force: Version
    seconds_in_force: float
    standing_by: Mapping[str, str]  # the live processes that have another version, with its digest


def share_a_job(one: Version, other: Version) -> bool:
    texts = {job.traits[0] for job in one.jobs.values()}
    return any(job.traits[0] in texts for job in other.jobs.values())


def find_edits(old: Version, new: Version) -> dict[str, str]:
    """For each job that seems to have been edited into one with another name: its old and new name."""
    removed = {name: job for name, job in old.jobs.items() if name not in new.jobs}
    added = {name: job for name, job in new.jobs.items() if name not in old.jobs}
    edits = {}
    for rank in range(max((len(job.traits) for job in removed.values()), default=0)):
        added_with = _by_trait(added, rank)
        for trait, old_names in _by_trait(removed, rank).items():
            if len(old_names) == len(added_with[trait]):  # They are then paired in their order.
                for old_name, new_name in zip(old_names, added_with[trait], strict=True):
                    edits[old_name] = new_name
                    del removed[old_name], added[new_name]
    return edits


def _by_trait(jobs: Mapping[str, VersionedJob], rank: int) -> defaultdict[str, list[str]]:
    names = defaultdict(list)
    for name, job in jobs.items():
        if rank < len(job.traits):
            names[job.traits[rank]].append(name)
    return names
