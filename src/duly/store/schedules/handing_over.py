"""What becomes of the jobs that a new version no longer has.

A job that was edited into one with another name hands that one its position, its pause and its unfinished
runs, so that no tick is lost or doubled and the two forms never overlap. Any other job is retired. The runs
that have ended stay under the old name.
"""

from typing import NamedTuple

from duly.options import Options
from duly.outcomes import Ending, Failure, Outcome
from duly.store.backends.transaction import Transaction, batches
from duly.store.lifecycle import requests, writer
from duly.store.lifecycle.decide import Result
from duly.store.lifecycle.recording import record
from duly.store.lifecycle.rows import read_runs
from duly.store.lifecycle.states import CLAIMED, WAITING
from duly.store.schedules import coverage
from duly.store.schedules.rows import PAUSED_JOBS, ScheduleRow, lock_named
from duly.values import as_dict
from duly.versions import Version, find_edits

_LOST_CLAIMS = """SELECT run_id FROM duly_claims WHERE app = :app
                  AND process NOT IN (SELECT id FROM duly_processes WHERE app = :app AND lost_at IS NULL)"""
_BEHIND_A_GATE = "indexed_state IN ('waiting_turn', 'waiting_jobs', 'waiting_gap')"
_WAITING = f"""SELECT run_id FROM duly_queue WHERE app = :app AND job = :job
               UNION ALL SELECT id FROM duly_runs WHERE app = :app AND job = :job AND {_BEHIND_A_GATE}"""


class HandedOver(NamedTuple):
    edited: list[tuple[str, str, bool]]  # the old and new name, and whether it is paused
    retired: list[tuple[str, int]]  # with the number of its waiting runs that were cancelled
    left_paused: list[str]  # paused jobs that this version lacks, although it has new ones


def hand_over(tx: Transaction, old: Version | None, new: Version) -> HandedOver:
    """The new version's jobs must have their rows."""
    old_jobs, edits = (old.jobs, find_edits(old, new)) if old else ({}, {})
    removed = old_jobs.keys() - new.jobs.keys()
    rows = {row.name: row for row in lock_named(tx, [*removed, *edits.values()])}
    edited, retired = [], []
    for row in [rows[name] for name in sorted(removed) if name in rows]:
        if row.name in edits:
            _move(tx, row, rows[edits[row.name]])
            edited.append((row.name, edits[row.name], row.paused))
        else:
            retired.append((row.name, _cancel_waiting(tx, row.name)))
        # A pause is kept, in case the job comes back.
        if row.name in edits or not row.paused:
            tx.run("DELETE FROM duly_schedules WHERE id = :id", id=row.id)
            coverage.forget(tx, [row.id])
    has_new_jobs = bool(new.jobs.keys() - old_jobs.keys() - set(edits.values()))
    paused = [name for (name,) in tx.run(PAUSED_JOBS)] if has_new_jobs else []
    left_paused = [name for name in paused if name not in new.jobs and (old is None or name in removed)]
    return HandedOver(edited, retired, left_paused)


def _move(tx: Transaction, old: ScheduleRow, new: ScheduleRow) -> None:
    """The new row takes the old definition too. The election then changes that, as for any job."""
    tx.run(
        """UPDATE duly_schedules SET spec = :spec, seen_specs = NULL, cursor_at = :cursor_at, since = :since,
               backlog = :backlog, covered = :covered, blocked = :blocked, wake = :now, has_waiting = TRUE,
               turn_run_id = COALESCE(:turn_run_id, turn_run_id), paused_at = COALESCE(:paused_at, paused_at),
               began = (SELECT began FROM duly_schedules WHERE id = :old_id)
           WHERE id = :id""",
        **as_dict(old) | {"id": new.id, "old_id": old.id},
    )
    tx.run("UPDATE duly_covered SET schedule_id = :new WHERE schedule_id = :old", new=new.id, old=old.id)
    names = {"old": old.name, "new": new.name, "schedule": new.id}
    ids = [
        run_id
        for table in ("duly_queue", "duly_claims")
        for (run_id,) in tx.run(
            f"UPDATE {table} SET job = :new WHERE app = :app AND job = :old RETURNING run_id", **names
        )
    ]
    update = "UPDATE duly_runs SET job = :new, name = :new, schedule_id = :schedule"
    tx.run(f"{update} WHERE app = :app AND job = :old AND {_BEHIND_A_GATE}", **names)
    for batch in batches(ids):
        tx.run(f"{update} WHERE id IN :ids", ids=batch, **names)


def _cancel_waiting(tx: Transaction, job: str) -> int:
    cancelled = 0
    for run in read_runs(tx, [run_id for (run_id,) in tx.run(_WAITING, job=job)]).values():
        if run.state in WAITING and writer.lock_in_state(tx, run):
            requests.cancel(tx, run.id)
            cancelled += 1
    return cancelled


def stranded_runs(tx: Transaction) -> list[int]:
    """Runs that were under way when their job was retired, and now wait for a retry or a dead process."""
    ids = [head.run_id for head in tx.lane_heads()] + [run_id for (run_id,) in tx.run(_LOST_CLAIMS)]
    select = """SELECT id FROM duly_runs r WHERE id IN :ids AND schedule_id IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM duly_schedules s WHERE s.app = :app AND s.name = r.job)"""
    return [run_id for batch in batches(ids) for (run_id,) in tx.run(select, ids=batch)]


def end_stranded_runs(tx: Transaction) -> None:
    lost = {run_id for (run_id,) in tx.run(_LOST_CLAIMS)}
    for run in read_runs(tx, stranded_runs(tx)).values():
        if run.state not in CLAIMED:
            _cancel_waiting(tx, run.job)
        elif run.id in lost:
            failure = Failure(f"process {run.process} stopped renewing its lease, and the job is retired")
            outcome = Outcome(Ending.LOST, max(tx.now - (run.started or tx.now), 0.0), failure)
            record(tx, [Result(run, Options(), outcome, is_takeover=True)])
