"""Deleting old history, a page at a time so that no transaction is long."""

from collections.abc import Collection
from itertools import starmap

from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle import unique, writer
from duly.store.lifecycle.states import State
from duly.values import Value, fields_of

NEWEST_KEPT = 20
PAGE = 1000
LOST_PROCESS_SECONDS = 3600
_PRUNED_STATES = (State.SUCCEEDED, State.CANCELLED, State.MISSED)


class _Row(Value, frozen=True):
    id: int
    app: str
    job: str
    schedule_id: int | None
    state: State
    created: float
    finished: float | None
    unique_key: str | None


class _Job(Value, frozen=True):
    job: str
    after: int = 0


class _Schedule(Value, frozen=True):
    schedule_id: int


def prune_runs(tx: Transaction, jobs: Collection[str], keep: float, after: int) -> int | None:
    """Prune those jobs in the page of runs after id `after`. Gives where to go on, or None at the end."""
    cutoff = tx.now - keep
    select = f"SELECT {', '.join(fields_of(_Row))} FROM duly_runs WHERE id > :after ORDER BY id LIMIT {PAGE}"
    page = [*starmap(_Row, tx.run(select, after=after))]
    if all(row.created > cutoff for row in page):
        return None
    ours = [row for row in page if row.app == tx.app and row.job in jobs and row.state in _PRUNED_STATES]
    old = [row for row in ours if row.finished is not None and row.finished < cutoff]
    last_successes = _last_successes(tx, old)
    ids = [row.id for row in _not_among_newest(tx, old) if row.id not in last_successes]
    # An operator may have retried one since it was read.
    select = "SELECT id FROM duly_runs WHERE id IN :ids AND state IN ('succeeded', 'cancelled', 'missed')"
    doomed = {run_id for (run_id,) in tx.lock(select, Lock.SKIP, ids=ids)}
    for row in old:
        if row.unique_key is not None and row.id in doomed:
            unique.forget(tx, row.job, row.unique_key, row.id)
    writer.delete_ended(tx, [*doomed])
    return page[-1].id


def _last_successes(tx: Transaction, rows: list[_Row]) -> set[int]:
    """Those that are their job's last. They stay, because monitors go by their time."""
    newest = {row.job: row.id for row in rows if row.state == State.SUCCEEDED}
    for (job,) in tx.select_each(
        """SELECT job FROM duly_runs WHERE app = :app AND job = :job AND id > :after AND state = 'succeeded'
           ORDER BY id LIMIT 1""",
        [_Job(job, run_id) for job, run_id in newest.items()],
    ):
        del newest[job]
    return set(newest.values())


def _not_among_newest(tx: Transaction, rows: list[_Row]) -> list[_Row]:
    newest = f"ORDER BY id DESC LIMIT 1 OFFSET {NEWEST_KEPT - 1}"
    jobs = [*{_Job(row.job) for row in rows if row.schedule_id is None}]
    schedules = [*{row.schedule_id for row in rows if row.schedule_id is not None}]
    first_kept = dict(
        (
            *tx.select_each(f"SELECT job, id FROM duly_runs WHERE app = :app AND job = :job {newest}", jobs),
            *tx.select_each(
                f"SELECT schedule_id, id FROM duly_runs WHERE schedule_id = :schedule_id {newest}",
                [*map(_Schedule, schedules)],
            ),
        )
    )
    found = tx.run("SELECT id, removed, turn_run_id FROM duly_schedules WHERE id IN :ids", ids=schedules)
    removed = {schedule_id for schedule_id, is_removed, _ in found if is_removed}
    with_turn = {
        run_id for _, _, run_id in found
    }  # If it was dropped, the ticker has yet to pass its period on.
    return [
        row
        for row in rows
        if (row.schedule_id in removed or row.id < first_kept.get(row.schedule_id or row.job, 0))
        and not (row.state == State.MISSED and row.id in with_turn)
    ]


def prune_schedules(tx: Transaction, jobs: Collection[str], after: int) -> int | None:
    """Delete the unscheduled rows that have no runs left, in the page that follows id `after`."""
    page = tx.lock(
        f"""SELECT id, job, backlog FROM duly_schedules WHERE app = :app AND removed AND id > :after
            ORDER BY id LIMIT {PAGE}""",
        Lock.SKIP,
        after=after,
    )
    idle = {row_id for row_id, job, backlog in page if job in jobs and backlog is None}
    select = "SELECT schedule_id FROM duly_runs WHERE schedule_id = :schedule_id ORDER BY id LIMIT 1"
    idle -= {row_id for (row_id,) in tx.select_each(select, [*map(_Schedule, idle)])}
    tx.run("DELETE FROM duly_schedules WHERE id IN :ids", ids=[*idle])
    return int(page[-1][0]) if len(page) == PAGE else None


def prune_processes(tx: Transaction) -> None:
    for (process,) in tx.lock(
        f"""SELECT id FROM duly_processes WHERE app = :app AND lost_at < :now - {LOST_PROCESS_SECONDS}
            AND id NOT IN (SELECT process FROM duly_claims)""",
        Lock.SKIP,
    ):
        tx.run("DELETE FROM duly_declarations WHERE process = :id", id=process)
        tx.run("DELETE FROM duly_processes WHERE id = :id", id=process)
