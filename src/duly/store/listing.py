"""Reading schedules, with what they will do next and what they last did."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from duly.policy import instant, tick_after
from duly.records import RECENT, JobStats, Kind, ScheduleInfo
from duly.schedule import Schedule
from duly.store import history, stalls
from duly.store.database import Tx
from duly.store.rows import PUBLIC_STATES, read_kwargs
from duly.store.runs import Jobs
from duly.store.ticks import SCHEDULE_COLUMNS, ScheduleRow, schedule_of


@dataclass(frozen=True)
class Page:
    """Which schedules to read. See `App.schedules`."""

    name: str | None = None
    job: str | None = None
    kind: Kind | None = None
    search: str | None = None
    after: str | None = None
    order: Literal["name", "next"] = "name"
    blocked: bool = False
    limit: int = 100
    upcoming: int = 1


def _filter(page: Page) -> str:
    terms = ["app = :app", "removed = 0"]
    by_name = page.order == "name"
    name = "name" if by_name else "name || ''"  # Keeps the name from choosing the index.
    if page.name is not None:
        terms.append("name = :name")
    if page.job is not None:
        terms.append(f"{name} >= :job AND {name} < :past_job AND job = :job")
    if page.kind is not None:
        terms.append(f"stored = {int(page.kind == 'stored')}")
    if page.search:
        terms.append("{position}(LOWER(name), LOWER(:search)) > 0")
    if page.after is not None:
        terms.append(f"{name} > :after")
    if page.blocked and page.kind == "stored":  # Whatever else blocks one blocks its job too.
        terms.append("(waiting = 1 OR removed = 1 OR broken IS NOT NULL)")
    return " AND ".join(terms) + (" ORDER BY name" if by_name else " AND wake IS NOT NULL ORDER BY wake")


def _recent(runs_of: str) -> str:
    return f"""(SELECT {{joined}}(id || ' ' || state, ',') FROM (
                SELECT r.id, r.state FROM duly_runs r WHERE {runs_of}
                ORDER BY r.id DESC LIMIT {RECENT}) newest)"""


def schedules(tx: Tx, jobs: Jobs, page: Page) -> list[ScheduleInfo]:
    found = tx(
        f"""SELECT {SCHEDULE_COLUMNS}, CASE WHEN stored = 1 THEN {_recent("r.schedule_id = s.id")}
                                       ELSE {_recent("r.app = s.app AND r.job = s.job")} END
            FROM duly_schedules s WHERE {_filter(page)} LIMIT :limit""",
        **vars(page) | {"past_job": f"{page.job}0"},
    )
    recent = [
        sorted(((int(run_id), state) for run_id, state in map(str.split, row[-1].split(","))), reverse=True)
        if row[-1]
        else []
        for row in found
    ]
    last = history.runs_by_id(tx, [runs[0][0] for runs in recent if runs])
    stalled = stalls.stalled_jobs(tx, jobs) if found else {}
    listed = []
    for columns, runs in zip(found, recent, strict=True):
        row = ScheduleRow(*columns[:-1])
        info = ScheduleInfo(
            name=row.name,
            job=row.job,
            kind="stored" if row.stored else "job",
            schedule=row.spec or None,
            paused=bool(row.paused),
            blocked=stalled.get(row.job),
            last_run=last.get(runs[0][0]) if runs else None,
            recent=tuple(PUBLIC_STATES.get(state, "failed") for _, state in runs),
        )
        try:
            declared = jobs[row.job].schedule if row.job in jobs and not row.stored else None
            info = (
                _with_timing(info, row, schedule_of(row.spec, declared), tx.now, page) if row.spec else info
            )
        except Exception as error:  # A damaged row, or the user's calendar.
            info = replace(info, blocked=f"it is broken: {ascii(error)[:500]}")
        listed.append(info)
    return listed


def _with_timing(
    info: ScheduleInfo, row: ScheduleRow, schedule: Schedule, now: float, page: Page
) -> ScheduleInfo:
    blocked = info.blocked
    if schedule.enabled and not row.paused and not blocked:
        if row.cursor_at > now + stalls.AHEAD:
            blocked = stalls.in_the_future(row.cursor_at)
        elif row.busy and (tick_after(schedule, row.cursor_at) or now) < now:
            blocked = stalls.HELD
        elif row.busy and info.recent[:1] == ("missed",):
            blocked = stalls.DROPPING
    ticks = () if row.paused else schedule.upcoming(instant(max(now, row.cursor_at)))
    return replace(
        info,
        timezone=str(schedule.tz),
        calendar=schedule.open_on is not None,
        upcoming=tuple(islice(ticks, page.upcoming)),
        blocked=blocked,
        kwargs=read_kwargs(row.kwargs),
    )


def stats(tx: Tx, jobs: Jobs) -> list[JobStats]:
    totals = history.totals(tx)
    stuck = Counter(stalls.stuck_counts(tx))
    shown = schedules(tx, jobs, Page(kind="job", limit=len(totals), upcoming=0))
    blocked = {info.name for info in shown if info.blocked}
    return [
        JobStats(job, **totals.get(job, {}), blocked=max(stuck[job], int(job in blocked)))
        for job in sorted({*totals, *jobs})
    ]
