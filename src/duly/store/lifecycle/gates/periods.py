"""`after=[jobs]`: a scheduled run waits until those jobs have covered its period."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from duly import policy
from duly.periods import Span, all_without, instant, without
from duly.schedule import Schedule
from duly.store.backends.transaction import Transaction
from duly.store.conditions import Conditions
from duly.store.declared import Jobs
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.gates import turns
from duly.store.lifecycle.gates.waits import Verdicts
from duly.store.lifecycle.reasons import clock
from duly.store.lifecycle.rows import RunRow
from duly.store.lifecycle.states import State
from duly.store.schedules import coverage
from duly.store.schedules.coverage import Coverage, Covered
from duly.store.schedules.rows import read_named, schedule_of

_WAITING = (State.WAITING_JOBS, State.WAITING_GAP)


class _Wait(NamedTuple):
    state: State
    reason: str
    awaited_from: float | None  # the run that covers the moment after this may end the wait


def _first_needed(schedule: Schedule, period: Span) -> float:
    """A period needs its own ticks, and in any case the newest one up to its end."""
    newest = schedule.prev_before(instant(math.floor(period[1]) + 1))
    return period[0] if newest is None else min(period[0], newest.timestamp() - 1)


def _why_not_covered(job: str, schedule: Schedule, found: Coverage, needed: Span) -> _Wait | None:
    covered = without(needed, found.missing)
    if not (missing := found.with_ticks(schedule, without(needed, covered))):
        return None
    blocked = [stuck.span for stuck in found.stuck if stuck.state == State.WAITING_GAP]
    found = found._replace(unfinished=all_without(found.unfinished, blocked))
    if not (gaps := found.gaps(schedule, missing)):
        reason = f"it waits for `{job}` to cover its ticks up to {clock(missing[-1][1])}"
        return _Wait(State.WAITING_JOBS, reason, missing[0][0])
    since, at = gaps[0]
    mend = f"`duly backfill APP {job} --gaps`"
    for stuck in found.stuck:
        if stuck.span[0] < at and since < stuck.span[1]:
            if stuck.state == State.WAITING_GAP:
                mend = f"what blocks its run {stuck.run_id}"
            else:
                mend = f"`duly retry APP {stuck.run_id}` for the {stuck.state} run {stuck.run_id}, or {mend}"
            break
    reason = f"it is blocked by a gap in `{job}` from {clock(since)} to {clock(at)}; to mend it, see {mend}"
    return _Wait(State.WAITING_GAP, reason, since)


def _waits_for(tx: Transaction, jobs: Jobs, job: str, periods: Collection[Span]) -> dict[Span, _Wait | None]:
    if not (rows := read_named(tx, [job])):  # It has never existed.
        return {}
    declared = jobs.get(job)
    ask = declared.ask_calendar if declared else lambda _, question: question()
    try:
        schedule = schedule_of(rows[0], declared)
        key = rows[0].spec, frozenset(periods)
        needed = ask(
            key, lambda: {period: (_first_needed(schedule, period), period[1]) for period in periods}
        )
        found = coverage.read(tx, rows[0], min(start for start, _ in needed.values()))
        why = partial(_why_not_covered, job, schedule, found)
        return ask((key, repr(found)), lambda: {period: why(needed[period]) for period in periods})
    except policy.PLANNING_ERRORS as error:
        reason = f"it waits for `{job}`, which is broken: {policy.why_broken(error)[0]}"
        return dict.fromkeys(periods, _Wait(State.WAITING_JOBS, reason, None))


def look_at(tx: Transaction, conditions: Conditions, jobs: Jobs, runs: Iterable[RunRow]) -> None:
    """Let go those of these locked runs whose periods are covered, and say why the others wait."""
    waiters = [run for run in runs if run.state in _WAITING]
    periods: dict[str, set[Span]] = {}
    for run in waiters:
        for job in conditions.of(run.job).after:
            periods.setdefault(job, set()).add((run.since, run.tick_at))
    by_job = {job: _waits_for(tx, jobs, job, its) for job, its in periods.items()}
    still, to_turn, free, unsure = [], [], [], []
    for run in waiters:
        found = [by_job[job].get((run.since, run.tick_at)) for job in conditions.of(run.job).after]
        wait = max(filter(None, found), key=lambda wait: wait.state is State.WAITING_GAP, default=None)
        if run.state == State.WAITING_GAP and run.takes_turn and not (wait and wait.state == run.state):
            to_turn.append(run)
        elif wait is None:
            free.append(run.id)
        else:
            still.append((run, writer.StillWaiting(run.id, *wait)))
            unsure += [run.id] if wait.awaited_from is None else []
    writer.end_waits_for_jobs(tx, free)
    writer.keep_waiting(tx, [change for _, change in still])
    writer.set_gate(tx, [run.id for run in to_turn], State.WAITING_TURN)
    changed = [*to_turn, *(run for run, change in still if change.state != run.state)]
    turns.wake_schedules(tx, [run.schedule_id for run in changed if run.takes_turn and run.schedule_id])
    notes.about_jobs(
        tx, [waiter for job in {run.job for run in changed} for waiter in conditions.waiters_of(job)]
    )
    notes.about_runs(tx, unsure, tx.now + 5)


def tell_waiters(
    tx: Transaction, conditions: Conditions, runs: Mapping[int, RunRow], verdicts: Verdicts
) -> None:
    """Something has happened to these runs, whose periods other jobs may be waiting for."""
    done = [run for run in verdicts.done if run.covers_ticks]
    coverage.add(tx, [Covered(run.schedule_id or 0, run.since, run.tick_at) for run in done])
    done_ids = {run.id for run in done}
    for job in {run.job for run in runs.values() if run.covers_ticks}:
        own = [
            run for run in runs.values() if run.covers_ticks and run.name == job and run.state not in _WAITING
        ]
        stuck = [run for run in own if run.id in verdicts.problems]
        for waiter in conditions.waiters_of(job):
            if stuck:
                look_again(tx, waiter, [State.WAITING_JOBS])
            elif span := _span_of(run for run in own if run.id in done_ids):
                look_again(tx, waiter, [State.WAITING_JOBS], span)
            if span := _span_of(run for run in own if run.id not in verdicts.problems):  # It may mend a gap.
                look_again(tx, waiter, [State.WAITING_GAP], span)


def _span_of(runs: Iterable[RunRow]) -> Span | None:
    times = [time for run in runs for time in (run.since, run.tick_at)]
    return (min(times), max(times)) if times else None


def look_again(
    tx: Transaction, job: str, states: Sequence[State] = _WAITING, span: Span | None = None
) -> None:
    """At the waiting runs of a job: all of them, or those that wait for a part of `span`."""
    since, at = span or (0.0, 0.0)
    for state in states:
        found = tx.run(
            """SELECT id FROM duly_runs WHERE app = :app AND job = :job AND indexed_state = :state
               AND (:all OR (awaited_from >= :since AND awaited_from < :at))""",
            job=job,
            state=state.value,
            all=span is None,
            since=since,
            at=at,
        )
        notes.about_runs(tx, [run_id for (run_id,) in found])
