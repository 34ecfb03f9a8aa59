"""What becomes of a run when an attempt ends. Nothing here touches the database."""

import math
from collections.abc import Iterator

from duly.options import Options
from duly.outcomes import Ending, Failure, Outcome
from duly.periods import instant
from duly.policy import backoff
from duly.records import Attempt
from duly.store.lifecycle.rows import NO_GROUP, RunRow, with_attempt
from duly.store.lifecycle.states import State
from duly.values import Value, as_dict, replace

_NOT_COMMITTED = Failure("the transaction that called tick.complete() was not committed")
_CANCELLED = Failure("cancelled by an operator")
# With more attempts left than this, a run can afford to be caught in a second crash.
_FEW_ATTEMPTS = 3


class Result(Value, frozen=True):
    """How an attempt at a claimed run went."""

    run: RunRow
    options: Options
    outcome: Outcome
    suspect_group: int = NO_GROUP
    is_takeover: bool = False
    delay: float = 0.0  # before a run that is handed back may start again


class End(Value, frozen=True):
    """The run is over. Like `Requeue`, this holds the new values of its columns."""

    id: int
    state: State
    attempt: int
    started: float
    process: str | None
    token: int | None
    log: str | None
    finished: float


class Requeue(Value, frozen=True):
    id: int
    state: State
    attempt: int
    started: float
    process: str | None
    token: int | None
    log: str | None
    due: float
    start_by: float | None
    losses: int
    suspect_group: int


def decide(result: Result, claim_state: State, now: float) -> End | Requeue:
    run, outcome = result.run, result.outcome
    ending, seconds, failure, output = outcome.ending, outcome.seconds, outcome.failure, outcome.output
    started = run.started or now
    # The token tells the claim's own process that this was recorded, and its children that they may start.
    token = None if result.is_takeover and claim_state != State.COMPLETED else run.token
    if claim_state == State.COMPLETED:
        ending, failure = Ending.SUCCEEDED, None
    elif outcome.called_complete and ending is Ending.SUCCEEDED:
        ending, failure = Ending.FAILED, _NOT_COMMITTED
    is_cancelled = claim_state == State.STOPPING and ending is not Ending.SUCCEEDED
    if is_cancelled and ending in (Ending.HANDED_BACK, Ending.POSTPONED):
        ending, failure = Ending.FAILED, _CANCELLED

    attempt, log = run.attempt, run.log
    if ending not in (Ending.SUCCEEDED, Ending.FAILED, Ending.LOST):
        attempt -= 1  # The others cost none.
    elif failure or output:
        error, traceback = (failure.summary, failure.traceback) if failure else (None, None)
        times = instant(started), instant(started + seconds)
        log = with_attempt(log, Attempt(attempt, *times, run.process, error, traceback, output))

    if ending is Ending.SUCCEEDED:
        state = State.SUCCEEDED
    elif is_cancelled:
        state = State.CANCELLED
    elif ending is Ending.TOO_LATE:
        state = State.MISSED
    elif again := _next_attempt(result, ending, failure, now):
        return Requeue(
            run.id,
            State.WAITING_LIMIT if run.buckets else State.QUEUED,
            attempt,
            started,
            run.process,
            token,
            log,
            *again,
        )
    else:
        state = State.FAILED
    return End(run.id, state, attempt, started, run.process, token, log, started + seconds)


def _next_attempt(
    result: Result, ending: Ending, failure: Failure | None, now: float
) -> tuple[float, float | None, int, int] | None:
    """Its `due`, `start_by`, `losses` and `suspect_group`, or None if there is to be none."""
    run, retry = result.run, result.options.retry
    if failure and failure.retry_after is not None:
        return now + failure.retry_after, None, 0, NO_GROUP
    if failure is None:
        start_by = run.start_by if ending is Ending.NOT_STARTED else None
        return now + result.delay if result.delay else run.due, start_by, run.losses, run.suspect_group
    wait = backoff(retry, run.attempt - run.attempts_before_retry, run.to_next)
    if wait is None or not failure.retriable:
        return None
    if ending is not Ending.LOST:
        return now + wait, None, 0, NO_GROUP
    # One crash is probably no fault of this run's, so it starts again at once.
    wait = (run.losses and backoff(retry, run.losses, run.to_next)) or 0
    return now + wait, None, run.losses + 1, result.suspect_group


def group_suspects(runs: list[RunRow], options: Options) -> Iterator[tuple[RunRow, int]]:
    """Split up one job's runs that died with one process, since one of them may be what killed it.

    A process runs one group at a time, so the next crash names the group. The groups shrink fast enough
    that each run has its last attempt alone.
    """
    attempts = options.retry.attempts if options.retry else 1
    suspects = {}
    for run in runs:
        left = attempts - (run.attempt - run.attempts_before_retry)
        if left > 0 and (run.losses or left <= _FEW_ATTEMPTS):
            suspects[run] = left
        else:
            yield run, NO_GROUP
    group, room = NO_GROUP, 0
    for run, left in sorted(suspects.items(), key=lambda suspect: (suspect[1], suspect[0].id)):
        if room == 0:
            group, room = run.id, math.ceil(min(len(suspects) / 2, len(suspects) ** (1 - 1 / left)))
        room -= 1
        yield run, group


def row_after(result: Result, change: End | Requeue) -> RunRow:
    kept = result.outcome.result if change.state is State.SUCCEEDED else None
    return replace(result.run, **as_dict(change), result=kept, progress=result.outcome.progress)
