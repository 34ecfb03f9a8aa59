"""Waiting for runs. A run is *done* once it has succeeded and all of its children are done.

`duly_waits` has a row for each run that another one waits for: before it starts because of `after`, or after
its success because that is its child. The row goes when the awaited run is done.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from duly.errors import ConfigError
from duly.store.backends.transaction import Lock, Row, Transaction, batches
from duly.store.conditions import Conditions, read_conditions
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.rows import RunId, RunRow, follow_merges, read_runs
from duly.store.lifecycle.states import State

_ENDED_BADLY = {State.FAILED: False, State.CANCELLED: True, State.MISSED: True}


class Problem(NamedTuple):
    """The run because of which another cannot become done. A failed one can be retried."""

    run_id: int
    is_cancelled: bool


class Verdicts(NamedTuple):
    done: list[RunRow]
    problems: dict[int, Problem]  # by run


def unfinished_of(tx: Transaction, ids: Sequence[int], parent_id: int | None) -> list[int]:
    """Check the runs that a new one is to come after. Gives those that are not done yet."""
    states, missing = dict[int, State](), set(ids)
    while missing:
        for batch in batches(missing):
            found = tx.lock("SELECT id, app, state FROM duly_runs WHERE id IN :ids", Lock.KEEP, ids=batch)
            states |= {run_id: state for run_id, app, state in found if app == tx.app}
        merges = follow_merges(tx, missing - states.keys())
        if unknown := [run_id for run_id in merges if merges[run_id] == run_id]:
            raise ConfigError(f"`after` names run {min(unknown)}, which does not exist or has been pruned")
        missing = set(merges.values())
    wanted = set(states)
    if parent_id is not None and (circle := wanted & _waiting_for(tx, parent_id)):
        raise ConfigError(
            f"this child could never start: run {min(circle)}, which it would come `after`, is its parent "
            "or waits for its parent, children included"
        )
    succeeded = [run_id for run_id, state in states.items() if state == State.SUCCEEDED]
    return sorted(wanted - (set(succeeded) - with_waits(tx, succeeded)))


def _waiting_for(tx: Transaction, run_id: int) -> set[int]:
    """The run, and every run that cannot be done until it is."""
    conditions, found, newest = read_conditions(tx), set[int](), {run_id}
    while newest:
        found |= newest
        rows = tx.run("SELECT run_id FROM duly_waits WHERE awaited_id IN :ids", ids=[*newest])
        newest = {waiter for (waiter,) in rows + _after_their_jobs(tx, conditions, newest)} - found
    return found


def _after_their_jobs(tx: Transaction, conditions: Conditions, ids: Collection[int]) -> list[Row]:
    """The scheduled runs that may have to wait until these have covered their periods."""
    return [
        row
        for run in (read_runs(tx, ids).values() if conditions.jobs else ())
        if run.covers_ticks and run.name == run.job
        for job in conditions.waiters_of(run.job)
        for row in tx.run(
            """SELECT id FROM duly_runs WHERE app = :app AND job = :job
               AND indexed_state IN ('waiting_turn', 'waiting_jobs', 'waiting_gap')
               AND (tick_at > :since OR state = 'waiting_turn')""",
            job=job,
            since=run.since,
        )
    ]


def with_waits(tx: Transaction, ids: Collection[int]) -> set[int]:
    select = "SELECT run_id FROM duly_waits WHERE run_id = :id ORDER BY awaited_id LIMIT 1"
    return {run_id for (run_id,) in tx.select_each(select, [*map(RunId, ids)])}


def involved(tx: Transaction, ids: Collection[int]) -> tuple[set[int], set[int]]:
    """Of these runs: those that wait for others, and those that others wait for. Usually there are none."""
    [(some_wait, some_are_awaited)] = tx.run(
        """SELECT (SELECT run_id FROM duly_waits WHERE run_id BETWEEN :low AND :high ORDER BY run_id LIMIT 1),
                  (SELECT awaited_id FROM duly_waits WHERE awaited_id BETWEEN :low AND :high
                   ORDER BY awaited_id LIMIT 1)""",
        low=min(ids),
        high=max(ids),
    )
    select = "SELECT awaited_id FROM duly_waits WHERE awaited_id = :id LIMIT 1"
    awaited = tx.select_each(select, [*map(RunId, ids)]) if some_are_awaited else []
    return with_waits(tx, ids) if some_wait else set(), {run_id for (run_id,) in awaited}


def problems_of(tx: Transaction, ids: Collection[int]) -> dict[int, Problem]:
    """Among the runs that each of these waits for. A cancelled one comes first."""
    found = tx.select_each(
        """SELECT run_id, problem_id, problem_is_cancelled FROM duly_waits
           WHERE run_id = :id AND problem_id IS NOT NULL ORDER BY problem_is_cancelled DESC LIMIT 1""",
        [*map(RunId, ids)],
    )
    return {run_id: Problem(problem_id, bool(is_cancelled)) for run_id, problem_id, is_cancelled in found}


def look_at(tx: Transaction, runs: Mapping[int, RunRow], gone: Collection[int]) -> Verdicts:
    """Start or cancel those that wait, and tell the runs that wait for them how they stand."""
    may_wait = [run.id for run in runs.values() if run.state in (State.WAITING_RUNS, State.SUCCEEDED)]
    waiting = with_waits(tx, may_wait)
    problems = problems_of(tx, waiting)
    free = [runs[run_id] for run_id in may_wait if run_id not in waiting]
    writer.make_ready(tx, [run.id for run in free if run.state == State.WAITING_RUNS])
    for run_id, problem in problems.items():
        if problem.is_cancelled and runs[run_id].state == State.WAITING_RUNS:
            reason = f"cancelled because run {problem.run_id}, which it waited for, was cancelled or deleted"
            writer.cancel_unclaimed(tx, runs[run_id], reason)
            notes.about_runs(tx, [run_id])
    problems |= {r.id: Problem(r.id, _ENDED_BADLY[r.state]) for r in runs.values() if r.state in _ENDED_BADLY}
    problems |= {run_id: Problem(run_id, True) for run_id in gone}
    done = [run for run in free if run.state == State.SUCCEEDED]
    told = tx.run(
        "DELETE FROM duly_waits WHERE awaited_id IN :ids RETURNING run_id", ids=[r.id for r in done]
    )
    others = {*runs, *gone} - {run.id for run in done}
    notes.about_runs(tx, [*(run_id for (run_id,) in told), *_write_problems(tx, others, problems)])
    return Verdicts(done, problems)


def _write_problems(tx: Transaction, ids: Collection[int], problems: Mapping[int, Problem]) -> list[int]:
    """Gives the waiters for which something has changed."""
    alike: defaultdict[tuple[int | None, bool, bool], list[int]] = defaultdict(list)
    for run_id in ids:
        cause, is_cancelled = problems.get(run_id, (None, False))
        alike[None if cause == run_id else cause, cause == run_id, is_cancelled].append(run_id)
    problem = "CASE WHEN :is_itself THEN awaited_id ELSE CAST(:cause AS bigint) END"
    return [
        waiter
        for (cause, is_itself, is_cancelled), awaited in alike.items()
        for (waiter,) in tx.run(
            f"""UPDATE duly_waits SET problem_id = {problem}, problem_is_cancelled = :is_cancelled
                WHERE awaited_id IN :ids
                AND (COALESCE(problem_id, 0) <> COALESCE({problem}, 0)
                     OR problem_is_cancelled <> :is_cancelled)
                RETURNING run_id""",
            ids=awaited,
            cause=cause,
            is_itself=is_itself,
            is_cancelled=is_cancelled,
        )
    ]
