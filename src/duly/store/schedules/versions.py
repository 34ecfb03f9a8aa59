"""Choosing the one version of an app's jobs that fires, when live processes have different ones.

As with a job's definitions, the one first deployed most recently wins. The other processes stand by: they
declare no jobs, so they fire no ticks, and they claim no runs.
"""

from typing import NamedTuple

import msgspec

from duly.errors import ConfigError, DatabaseError
from duly.store.backends.transaction import Topic, Transaction, to_json
from duly.store.declared import Jobs
from duly.store.schedules.defining import create_jobs
from duly.store.schedules.electing import Elected, declare, elect, lock_definitions
from duly.store.schedules.handing_over import HandedOver, hand_over
from duly.versions import Deployment, Version, share_a_job


class OtherFileIsRunning(ConfigError, DatabaseError):
    """Also a `DatabaseError`, so that a process that finds out only after its start keeps trying."""


class Candidate(NamedTuple):
    """A process, with what it knows."""

    process: str
    version: Version
    # After an outage every lease looks lapsed, so until this is true a lapsed one still counts.
    has_watched_a_lease: bool


class Standing(NamedTuple):
    stands_by_for: str | None  # a process that has the newer version
    handed_over: HandedOver | None = None  # if this has just put its version in force


def take_part(
    tx: Transaction, candidate: Candidate, jobs: Jobs, *, must_declare: bool
) -> tuple[Elected, Standing]:
    """Tell the cluster of this process's version. If that wins, put it in force and declare its jobs."""
    process, version, _ = candidate
    lock_definitions(tx)
    was_active, in_force = is_active(tx, process, version), None
    if not was_active:
        in_force = _in_force(tx)
        _register(tx, process, version, in_force)
    if rival := _newer_process(tx, candidate):
        tx.run("UPDATE duly_process_versions SET is_active = FALSE WHERE process = :id", id=process)
        declare(tx, process, {})
        tx.notify(Topic.VERSIONS)
        return Elected([], [], True), Standing(rival)
    handed_over = None
    if not was_active:
        if in_force is None or in_force.digest != version.digest:
            create_jobs(tx, jobs.values())
            handed_over = hand_over(tx, in_force, version)
            _put_in_force(tx, version)
        tx.run("UPDATE duly_process_versions SET is_active = TRUE WHERE process = :id", id=process)
        tx.notify(Topic.QUEUE)
    if must_declare or not was_active:
        declare(tx, process, jobs)
    return elect(tx, jobs), Standing(None, handed_over)


def withdraw(tx: Transaction, process: str) -> None:
    lock_definitions(tx)
    tx.run("DELETE FROM duly_process_versions WHERE process = :id", id=process)
    tx.notify(Topic.VERSIONS)


def is_active(tx: Transaction, process: str, version: Version) -> bool:
    """Whether the process has declared that version's jobs, and the version is in force."""
    select = "SELECT 1 FROM duly_process_versions WHERE process = :id AND digest = :digest AND is_active"
    return bool(tx.run(select, id=process, digest=version.digest))


def should_be_active(tx: Transaction, candidate: Candidate) -> bool:
    return _newer_process(tx, candidate) is None


def deployment(tx: Transaction) -> Deployment | None:
    if (in_force := _in_force(tx)) is None:
        return None
    others = tx.run(
        """SELECT process, digest FROM duly_process_versions WHERE app = :app AND digest <> :digest
           AND process IN (SELECT id FROM duly_processes WHERE app = :app AND expires > :now)""",
        digest=in_force.digest,
    )
    select = "SELECT in_force_since FROM duly_versions WHERE app = :app AND digest = :digest"
    [(since,)] = tx.run(select, digest=in_force.digest)
    return Deployment(in_force, tx.now - since, dict(others))


def _in_force(tx: Transaction) -> Version | None:
    found = tx.run("SELECT content FROM duly_versions WHERE app = :app AND content IS NOT NULL")
    try:
        return msgspec.json.decode(found[0][0], type=Version) if found else None
    except msgspec.DecodeError:  # It is damaged, and the next version to win replaces it.
        return None


def _register(tx: Transaction, process: str, version: Version, in_force: Version | None) -> None:
    tx.run(
        """DELETE FROM duly_process_versions
           WHERE app = :app AND process NOT IN (SELECT id FROM duly_processes WHERE app = :app)"""
    )
    had_one = tx.run("DELETE FROM duly_process_versions WHERE process = :id RETURNING 1", id=process)
    if in_force and in_force.jobs and not (had_one or version.app_was_named):
        _refuse_other_file(tx, version, in_force)
    tx.run(
        """INSERT INTO duly_process_versions (process, app, digest, is_active)
           VALUES (:id, :app, :digest, FALSE)""",
        id=process,
        digest=version.digest,
    )
    tx.run(
        """INSERT INTO duly_versions (app, digest, number)
           VALUES (:app, :digest, (SELECT COUNT(*) + 1 FROM duly_versions WHERE app = :app))
           ON CONFLICT DO NOTHING""",
        digest=version.digest,
    )


def _refuse_other_file(tx: Transaction, version: Version, in_force: Version) -> None:
    live = tx.run(
        """SELECT process FROM duly_process_versions WHERE app = :app AND digest = :digest
           AND process IN (SELECT id FROM duly_processes WHERE app = :app AND expires > :now)""",
        digest=in_force.digest,
    )
    if live and not share_a_job(version, in_force):
        raise OtherFileIsRunning(
            f"process {live[0][0]} runs {in_force.source} under the same app name, `{tx.app}`, and this "
            "file shares no line with it. If they are different crontabs, give this one another name with "
            f"--app-name. If this is a new version of that one, pass --app-name {tx.app}"
        )


def _newer_process(tx: Transaction, candidate: Candidate) -> str | None:
    found = tx.run(
        """SELECT p.id FROM duly_process_versions held
           JOIN duly_processes p ON p.id = held.process
           JOIN duly_versions v ON v.app = held.app AND v.digest = held.digest
           WHERE held.app = :app AND p.id <> :id AND p.lost_at IS NULL AND (p.expires > :now OR NOT :watched)
           AND v.number > (SELECT number FROM duly_versions WHERE app = :app AND digest = :digest)
           ORDER BY v.number DESC LIMIT 1""",
        id=candidate.process,
        digest=candidate.version.digest,
        watched=candidate.has_watched_a_lease,
    )
    return found[0][0] if found else None


def _put_in_force(tx: Transaction, version: Version) -> None:
    tx.run("UPDATE duly_versions SET content = NULL WHERE app = :app AND content IS NOT NULL")
    tx.run(
        """UPDATE duly_versions SET content = :content, in_force_since = :now
           WHERE app = :app AND digest = :digest""",
        content=to_json(version),
        digest=version.digest,
    )
    for (process,) in tx.run(
        """UPDATE duly_process_versions SET is_active = FALSE
           WHERE app = :app AND digest <> :digest AND is_active RETURNING process""",
        digest=version.digest,
    ):
        declare(tx, process, {})
    tx.notify(Topic.VERSIONS)
