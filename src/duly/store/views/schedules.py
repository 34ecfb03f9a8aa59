"""Reading schedules and their history. Their next ticks are worked out later, outside the transaction."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import starmap
from typing import Literal, NamedTuple

from duly import records
from duly.records import KINDS, Kind, Run, ScheduleInfo
from duly.store.backends.transaction import Transaction
from duly.store.declared import Jobs, spec_of
from duly.store.lifecycle import reasons
from duly.store.schedules.rows import COLUMNS, PAUSED_JOBS, ScheduleRow, stored_names
from duly.store.views import cluster as clusters
from duly.store.views import runs
from duly.values import Value

_NOT_PAUSED = f"paused_at IS NULL AND job NOT IN ({PAUSED_JOBS})"
# Whatever else blocks a stored schedule blocks its job too.
BLOCKED_BY_ITSELF = (
    f"(blocked IS NOT NULL OR broken IS NOT NULL) AND stored = TRUE AND NOT removed AND {_NOT_PAUSED}"
)


def _folded(text: str) -> str:
    """Lower case as both databases make it: ASCII letters only."""
    return text.encode().lower().decode()


@dataclass(frozen=True)
class Page:
    """Which schedules to read. See `App.schedules`."""

    name: str | None = None
    job: str | None = None
    kinds: tuple[Kind, ...] = KINDS
    search: str | None = None
    after: str | None = None
    order: Literal["name", "next"] = "name"
    blocked: bool = False
    limit: int = 100
    upcoming: int = 1
    prefix: str | None = None

    def shortlist(self, names: Iterable[str]) -> list[str]:
        """Of the names of tasks or jobs, those that may be on this page."""
        for only in {self.name, self.job} - {None}:
            names = [name for name in names if name == only]
        if self.prefix:
            names = [name for name in names if name.startswith(self.prefix)]
        if self.after:
            names = [name for name in names if name > self.after]
        if search := _folded(self.search or ""):
            names = [name for name in names if search in _folded(name)]
        return (
            heapq.nsmallest(self.limit, names) if self.order == "name" and not self.blocked else list(names)
        )

    def pick(self, infos: list[ScheduleInfo]) -> list[ScheduleInfo]:
        infos = [info for info in infos if info.blocked or not self.blocked]
        if self.order == "name":
            return sorted(infos, key=lambda info: info.name)[: self.limit]
        coming = (info for info in infos if info.upcoming)
        return sorted(coming, key=lambda info: (info.upcoming[0], info.name))[: self.limit]


class Found(NamedTuple):
    row: ScheduleRow
    kwargs: str | None
    job_is_blocked: str | None
    has_unfinished_runs: bool = False  # only told of a job


class History(Value, frozen=True):
    last_run: Run | None
    recent: tuple[records.State, ...]
    has_stored: bool


class _NameRange(Value, frozen=True):
    first: str
    last: str


def why_blocked(row: ScheduleRow, now: float) -> str | None:
    """What is wrong with the schedule itself, rather than with its job."""
    if row.paused or row.spec == "disabled":
        return None
    if row.broken:
        return f"it is broken: {row.broken}"
    if isinstance(row.cursor_at, float) and row.cursor_at > now + clusters.AHEAD:
        return reasons.in_the_future(row.cursor_at)
    return reasons.BLOCKED.get(row.blocked)


def job_rows(tx: Transaction, jobs: Jobs) -> dict[str, ScheduleRow]:
    found = starmap(
        ScheduleRow, tx.run(f"SELECT {COLUMNS} FROM duly_schedules WHERE app = :app AND NOT stored")
    )
    rows = {row.name: row for row in found}
    for name in jobs.keys() - rows.keys():  # No process has started with it yet.
        rows[name] = ScheduleRow(0, name, name, False, spec_of(jobs[name]), tx.now)
    return rows


def _stored_rows(tx: Transaction, page: Page) -> list[tuple[ScheduleRow, str | None]]:
    terms = ["app = :app", BLOCKED_BY_ITSELF if page.blocked else "name <> job AND NOT removed"]
    if page.name is not None:
        terms.append("name = :name")
    if page.job is not None:
        terms.append("name > :first AND name < :last" if page.order == "name" else "job = :job")
    if page.after is not None:
        terms.append("name > :after")
    if page.prefix:
        terms.append("name >= :prefix AND name < :after_prefix")
    if page.search:
        terms.append("LOWER(name) LIKE :search ESCAPE '!'")
    order = (
        "ORDER BY name" if page.order == "name" else f"AND wake IS NOT NULL AND {_NOT_PAUSED} ORDER BY wake"
    )
    escaped = _folded(page.search or "").translate({ord(special): f"!{special}" for special in "!%_"})
    found = tx.run(
        f"SELECT kwargs, {COLUMNS} FROM duly_schedules WHERE {' AND '.join(terms)} {order} LIMIT :limit",
        name=page.name,
        job=page.job,
        after=page.after,
        search=f"%{escaped}%",
        prefix=page.prefix,
        after_prefix=page.prefix and page.prefix[:-1] + chr(ord(page.prefix[-1]) + 1),
        limit=page.limit,
        **stored_names(page.job or ""),
    )
    return [(ScheduleRow(*row), kwargs) for kwargs, *row in found]


def find(tx: Transaction, jobs: Jobs, page: Page, lease: float) -> tuple[list[Found], float]:
    """The schedules that may be on the page, and the database's time."""
    cluster, found = clusters.read_cluster(tx, lease), []
    if "job" in page.kinds and (names := page.shortlist(rows := job_rows(tx, jobs))):
        blocked = clusters.blocked_jobs(tx, jobs, cluster)
        busy = (
            {head.job for head in tx.lane_heads()} | {claim.job for claim in cluster.claims.values()}
            if blocked
            else ()
        )
        found += [Found(rows[name], None, blocked.get(name), name in busy) for name in names]
    if "stored" in page.kinds:
        for row, kwargs in _stored_rows(tx, page):
            found.append(
                Found(row, kwargs, None if row.job_is_paused else clusters.unserved(row.job, jobs, cluster))
            )
    return found, tx.now


def histories(tx: Transaction, names: list[str], lease: float) -> dict[str, History]:
    cluster = clusters.read_cluster(tx, lease)
    recent = runs.recent(tx, names, cluster)
    last = runs.runs_by_id(tx, [found[0][0] for found in recent.values()], lease, cluster)
    with_stored = tx.select_each(
        """SELECT job FROM duly_schedules WHERE app = :app AND name > :first AND name < :last AND NOT removed
           ORDER BY name LIMIT 1""",
        [_NameRange(**stored_names(name)) for name in names if "/" not in name],
    )
    parents = {job for (job,) in with_stored}
    return {
        name: History(
            last.get(recent[name][0][0]) if name in recent else None,
            tuple(state for _, state in recent.get(name, ())),
            name in parents,
        )
        for name in names
    }
