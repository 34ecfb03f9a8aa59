"""The conditions that are in force across the cluster: each job's limits, and the jobs that it comes after.

In a rolling deploy they are chosen as schedules are: of those that live processes declare, the one first
deployed most recently wins.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from duly.options import Limit
from duly.store.backends.transaction import Transaction
from duly.store.declared import Declared, Jobs
from duly.values import Value

_NONE = "{}"
_LONGEST_VALUE = 100
_LIVE = "SELECT id FROM duly_processes WHERE app = :app AND expires > :now"
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(frozen=True)
class JobConditions:
    limits: tuple[Limit, ...] = ()
    defaults: Mapping[str, Any] | None = None  # of the arguments that limits go `by`
    after: tuple[str, ...] = ()

    @classmethod
    def declared_by(cls, job: Declared) -> "JobConditions":
        return cls(job.options.limits, job.limit_defaults, job.options.after)

    @property
    def keyed_limits(self) -> list[Limit]:
        return [limit for limit in self.limits if limit.by]

    def buckets(self, kwargs: Mapping[str, Any]) -> list[str]:
        """A limit with `by` has a bucket for each value of that argument."""
        values = {**(self.defaults or {}), **kwargs}
        return [bucket_prefix(limit) + _short(values.get(limit.by or "")) for limit in self.keyed_limits]


def bucket_prefix(limit: Limit) -> str:
    """A limit with no `by` has one bucket, and this is its whole name."""
    return f"{limit.name}/{limit.by}=" if limit.by else limit.name


def _short(value: object) -> str:
    text = _canonical(value)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:40]}...{blake2b(text.encode(), digest_size=16).hexdigest()}"


@dataclass(frozen=True)
class Conditions:
    limits: Mapping[str, Limit]
    jobs: Mapping[str, JobConditions]  # only those that have some

    def of(self, job: str) -> JobConditions:
        return self.jobs.get(job) or JobConditions()

    def limit_of(self, bucket: str) -> Limit | None:
        """None if that limit has gone, or now goes by another argument."""
        limit = self.limits.get(bucket.partition("/")[0])
        prefix = bucket[: bucket.find("=", bucket.find("/")) + 1] if "/" in bucket else bucket
        return limit if limit and bucket_prefix(limit) == prefix else None

    def waiters_of(self, job: str) -> list[str]:
        return [name for name, conditions in self.jobs.items() if job in conditions.after]


class _Declaration(Value, frozen=True):
    subject: str  # `job/NAME` or `limit/NAME`
    spec: str


@lru_cache(maxsize=16)
def _parse(text: str) -> Conditions:
    specs = {tuple(subject.split("/")): json.loads(spec) for subject, spec in json.loads(text).items()}
    limits = {name: Limit(**spec) for (kind, name), spec in specs.items() if kind == "limit"}
    jobs = {
        name: JobConditions(tuple(limits[n] for n in spec["limits"]), spec["defaults"], tuple(spec["after"]))
        for (kind, name), spec in specs.items()
        if kind == "job" and spec
    }
    return Conditions(limits, jobs)


def read_conditions(tx: Transaction) -> Conditions:
    found = tx.run("SELECT conditions FROM duly_apps WHERE app = :app")
    return _parse(found[0][0] if found else _NONE)


def declare(tx: Transaction, process: str, jobs: Jobs) -> None:
    """Replace what this process declares. The caller has locked the definitions."""
    specs = {}
    for job in jobs.values():
        limits, after = job.options.limits, job.options.after
        if limits or after:
            spec = {
                "limits": [limit.name for limit in limits],
                "defaults": job.limit_defaults,
                "after": after,
            }
            specs[f"job/{job.name}"] = _canonical(spec)
            specs |= {f"limit/{limit.name}": _canonical(asdict(limit)) for limit in limits}
    tx.run(
        """DELETE FROM duly_declared_conditions WHERE app = :app
           AND (process = :process OR process NOT IN (SELECT id FROM duly_processes))""",
        process=process,
    )
    tx.insert_each(
        """INSERT INTO duly_declared_conditions (app, process, subject, spec)
           VALUES (:app, :process, :subject, :spec)""",
        [_Declaration(*item) for item in specs.items()],
        process=process,
    )


def elect(tx: Transaction) -> tuple[Conditions, Conditions]:
    """Gives the conditions before and after. The caller has locked the definitions."""
    found = tx.run("SELECT conditions, seen_conditions FROM duly_apps WHERE app = :app")
    before = found[0] if found else (_NONE, _NONE)
    in_force, history = map(json.loads, before)
    for subject, live in _live_specs(tx, in_force).items():
        seen = history.setdefault(subject, [_NONE])
        seen += sorted(live.difference(seen))
        in_force[subject] = max(live, key=seen.index)
    after = _canonical(in_force), _canonical(history)
    if after != tuple(before):
        tx.run(
            """INSERT INTO duly_apps (app, conditions, seen_conditions) VALUES (:app, :conditions, :seen)
               ON CONFLICT (app) DO UPDATE SET conditions = :conditions, seen_conditions = :seen""",
            conditions=after[0],
            seen=after[1],
        )
    return _parse(before[0]), _parse(after[0])


def _live_specs(tx: Transaction, in_force: Mapping[str, str]) -> dict[str, set[str]]:
    """By subject. A process that declares a job with no conditions counts too."""
    declared = tx.run(
        f"""SELECT process, subject, spec FROM duly_declared_conditions
            WHERE app = :app AND process IN ({_LIVE})"""
    )
    live: defaultdict[str, set[str]] = defaultdict(set)
    for _, subject, spec in declared:
        live[subject].add(spec)
    if live or in_force:
        with_some = {(process, subject) for process, subject, _ in declared}
        for process, job in tx.run(f"SELECT process, job FROM duly_declarations WHERE process IN ({_LIVE})"):
            if (subject := f"job/{job}") in in_force and (process, subject) not in with_some:
                live[subject].add(_NONE)
    return live
