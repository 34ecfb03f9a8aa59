"""Reading schedules, with what they will do next and what they last did."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from duly.policy import instant, tick_after
from duly.records import KINDS, JobStats, Kind, ScheduleInfo
from duly.schedule import Schedule
from duly.store import history, stalls
from duly.store.database import Row, Tx
from duly.store.rows import read_kwargs
from duly.store.runs import Jobs
from duly.store.schedules import spec_of
from duly.store.ticks import SCHEDULE_COLUMNS, ScheduleRow, schedule_of

_SELECT = f"SELECT {SCHEDULE_COLUMNS}, {stalls.DROPS_TICKS} FROM duly_schedules s"
_NOT_PAUSED = f"paused = 0 AND job NOT IN ({stalls.PAUSED_JOBS})"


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

    def shortlist(self, names: Iterable[str]) -> list[str]:
        """Of the names of tasks or jobs, those that may be on this page."""
        for only in {self.name, self.job} - {None}:
            names = [name for name in names if name == only]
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


def _job_rows(tx: Tx, jobs: Jobs, page: Page) -> list[Row]:
    rows = {row[1]: row for row in tx(f"{_SELECT} WHERE app = :app AND stored = 0")}
    for name in jobs.keys() - rows.keys():  # No process has started with it yet.
        unseen = ScheduleRow(0, name, name, 0, spec_of(jobs[name]), None, tx.now, None, 0, 0, 0, None, 0)
        rows[name] = (*unseen, False)
    return [rows[name] for name in page.shortlist(rows)]


def _stored_rows(tx: Tx, page: Page) -> list[Row]:
    by_name = page.order == "name"
    name = "name" if by_name else "name || ''"  # Keeps the name from choosing the index.
    terms = ["app = :app"]
    if page.name is not None:
        terms.append("name = :name")
    if page.job is not None:
        terms.append(f"{name} > :first AND {name} < :last")
    if page.after is not None:
        terms.append(f"{name} > :after")
    if page.search:
        terms.append("{position}(LOWER(name), :search) > 0")
    if page.blocked:  # Whatever else blocks one blocks its job too.
        terms.append(f"name {{in}} ({{array}}(SELECT stuck.name FROM ({stalls.STUCK}) stuck))")
        terms.append(_NOT_PAUSED)
    order = "ORDER BY name" if by_name else f"AND wake IS NOT NULL AND {_NOT_PAUSED} ORDER BY wake"
    return tx(
        f"{_SELECT} WHERE {' AND '.join(terms)} AND stored + 0 = 1 AND removed = 0 {order} LIMIT :limit",
        name=page.name,
        first=f"{page.job}/",
        last=f"{page.job}0",
        after=page.after,
        search=_folded(page.search or ""),
        limit=page.limit,
    )


def _overdue(row: ScheduleRow, schedule: Schedule, now: float) -> float | None:
    """The oldest tick that is past and has not been dealt with."""
    tick = tick_after(schedule, row.cursor_at)
    return tick if tick and tick < now else None


def _own_stall(row: ScheduleRow, schedule: Schedule, dropping: bool, now: float) -> str | None:
    if row.paused or not schedule.enabled:
        return None
    if row.broken:
        return f"it is broken: {row.broken}"
    if row.cursor_at > now + stalls.AHEAD:
        return stalls.in_the_future(row.cursor_at)
    if row.busy and row.waiting and _overdue(row, schedule, now):
        return stalls.HELD
    return stalls.DROPPING if dropping else None


def _describe(found: Row, jobs: Jobs, stalled: dict[str, str], now: float, upcoming: int) -> ScheduleInfo:
    row, dropping = ScheduleRow(*found[:-1]), found[-1]
    stall = stalled.get(row.job)
    kind: Kind = "stored" if row.stored else "job"
    info = ScheduleInfo(row.name, row.job, kind, row.spec or None, paused=bool(row.paused), blocked=stall)
    if not row.spec and not row.stored:
        return info
    try:
        schedule = schedule_of(row.spec, jobs[row.name].schedule if row.name in jobs else None)
        ticks = () if row.paused else schedule.upcoming(instant(max(now, row.cursor_at)))
        if stall and not row.paused and (owed := _overdue(row, schedule, now)):
            stall += f". Its ticks are overdue from {instant(owed):%Y-%m-%d %H:%M:%S} UTC"
        return replace(
            info,
            timezone=str(schedule.tz),
            calendar=schedule.open_on is not None,
            upcoming=tuple(islice(ticks, upcoming)),
            blocked=stall or _own_stall(row, schedule, dropping, now),
            kwargs=read_kwargs(row.kwargs),
        )
    except Exception as error:  # A damaged row, or the user's calendar.
        return replace(info, blocked=f"it is broken: {ascii(error)[:500]}")


def _without_history(tx: Tx, jobs: Jobs, page: Page) -> list[ScheduleInfo]:
    infos = []
    for kind in {"job", "stored"}.intersection(page.kinds):
        if rows := _job_rows(tx, jobs, page) if kind == "job" else _stored_rows(tx, page):
            stalled = stalls.stalled_jobs(tx, jobs, any_queue=kind == "job")
            infos += [_describe(row, jobs, stalled, tx.now, page.upcoming) for row in rows]
    return page.pick(infos)


def _with_stored(tx: Tx, jobs: list[str]) -> set[str]:
    found = tx.bulk(
        """SELECT j.name FROM {rows: name text} j
           WHERE (SELECT 1 FROM duly_schedules s WHERE s.app = :app AND s.name > j.name || '/'
                  AND s.name < j.name || '0' AND s.removed = 0 ORDER BY s.name LIMIT 1) = 1""",
        [(job,) for job in jobs],
    )
    return {job for (job,) in found}


def schedules(tx: Tx, jobs: Jobs, page: Page) -> list[ScheduleInfo]:
    infos = _without_history(tx, jobs, page)
    recent = history.recent(tx, [info.name for info in infos])
    last = history.runs_by_id(tx, [runs[0][0] for runs in recent.values()])
    parents = _with_stored(tx, [info.name for info in infos if info.kind == "job"])
    infos = [replace(info, has_stored=True) if info.name in parents else info for info in infos]
    return [
        replace(info, last_run=last.get(runs[0][0]), recent=tuple(state for _, state in runs))
        if (runs := recent.get(info.name))
        else info
        for info in infos
    ]


def stats(tx: Tx, jobs: Jobs) -> list[JobStats]:
    totals = history.totals(tx)
    names = sorted({*totals, *jobs})
    blocked = Counter(stalls.stuck_counts(tx))
    page = Page(kinds=("job",), blocked=True, limit=len(names), upcoming=0)
    blocked.update(info.name for info in _without_history(tx, jobs, page))
    return [JobStats(job, **totals.get(job, {}), blocked=blocked[job]) for job in names]
