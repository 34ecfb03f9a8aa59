"""Recording how attempts ended. Every write is safe to repeat, and refused once its claim has lapsed."""

from dataclasses import dataclass, field
from typing import Literal

from duly.errors import LeaseLost
from duly.policy import backoff, instant, spread
from duly.records import Attempt
from duly.store.database import Tx
from duly.store.rows import CLAIMED_STATES, DAMAGE, RunRow, logged
from duly.store.runs import Declared, lane_of

# "lost": its process died. "returned": cut short by a clean stop. "unstarted": the handler was not called.
Outcome = Literal["succeeded", "failed", "lost", "returned", "unstarted", "missed"]
_ROLLED_BACK = "the transaction that called tick.complete() was not committed"


@dataclass(slots=True)
class Result:
    run: RunRow
    job: Declared
    outcome: Outcome
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None
    output: str | None = None
    completing: bool = False  # the handler called `tick.complete`
    retriable: bool = True
    exception: BaseException | None = None  # for the log
    delay: float = 0.0  # before a returned run may start again


@dataclass
class Recorded:
    done: list[tuple[Result, "Change"]] = field(default_factory=list)
    refused: list[Result] = field(default_factory=list)  # the run has moved on
    deferred: list[Result] = field(default_factory=list)  # another transaction has its row locked
    more_work: bool = False


@dataclass(slots=True)
class Change:
    """The new state of a run. None leaves a column as it is."""

    state: str
    log: str | None = None
    due: float | None = None
    attempt: int | None = None
    lane: str | None = None
    start_by: float | None = None

    def applied_to(self, result: Result) -> RunRow:
        run = result.run
        ended = (run.started or 0) + result.seconds
        return run._replace(
            state=self.state,
            log=self.log or run.log,
            due=run.due if self.due is None else self.due,
            attempt=run.attempt if self.attempt is None else self.attempt,
            finished=None if self.state in ("queued", "delayed") else ended,
        )


_SUCCEEDED = Change("succeeded")


def _decide(result: Result, found: str, now: float) -> Change:
    """`found` is the run's state in the database."""
    run, outcome, error = result.run, result.outcome, result.error
    traceback = result.traceback
    if found == "completed":
        outcome, error, traceback = "succeeded", None, None
    elif outcome == "succeeded" and result.completing:
        outcome, error = "failed", _ROLLED_BACK
    log = None
    if error or result.output:
        began = run.started or now
        ended = instant(began + result.seconds)
        log = logged(
            run.log, Attempt(run.attempt, instant(began), ended, run.process, error, traceback, result.output)
        )
    if found == "cancelling":
        return Change("cancelled", log)
    if outcome == "succeeded":
        return Change("succeeded", log)
    if outcome == "missed":
        return Change("missed", attempt=run.attempt - 1)
    if outcome in ("returned", "unstarted"):
        lane = lane_of(result.job, run.lane.partition("/")[0])
        start_by = run.start_by if outcome == "unstarted" else None
        if result.delay:
            return Change("delayed", due=now + result.delay, attempt=run.attempt - 1)
        return Change("queued", attempt=run.attempt - 1, lane=lane, start_by=start_by)
    failures = run.attempt - run.forgiven
    wait = backoff(result.job.options.retry, failures, run.gap) if result.retriable else None
    if wait is None:
        return Change("failed", log)
    if outcome == "lost":
        # At once the first time. After that apart, in case one of the runs is what kills the process.
        wait = 0 if failures == 1 else spread(f"{run.id}/{run.attempt}", wait)
    return Change("delayed" if wait else "queued", log, due=now + wait)


_UPDATE = """
UPDATE duly_runs SET
    state = CASE WHEN duly_runs.state = 'cancelling' THEN 'cancelled'
                 ELSE COALESCE(r.new_state, 'succeeded') END,
    finished = CASE WHEN r.new_state IN ('queued', 'delayed') THEN NULL ELSE started + r.micros / 1e6 END,
    log = COALESCE(r.new_log, log), due = COALESCE(r.new_due, due),
    attempt = COALESCE(r.new_attempt, attempt), lane = COALESCE(r.new_lane, lane),
    start_by = r.new_start_by, stopping = 0, token = token * :sign
FROM {rows: id bigint, claim bigint, micros float8, new_state text, new_log text, new_due float8,
            new_attempt int, new_lane text, new_start_by float8} r
WHERE duly_runs.id {equals: r.id} AND token = r.claim
AND state || '' IN ('running', 'completed', 'cancelling')
RETURNING duly_runs.id, state
"""


def record(tx: Tx, results: list[Result], *, takeover: bool = False) -> Recorded:
    """Write the results that can be written without waiting for a lock."""
    recorded = Recorded()
    results = _with_schedules_locked(tx, results, recorded)
    # A plain success is the same whatever state the run is in, so it is written without reading first.
    doubtful = [r.run.id for r in results if r.outcome != "succeeded" or r.completing or r.output]
    unlocked = tx.bulk("SELECT id, state FROM duly_runs WHERE id {in} ({ids}) {skip_locked}", doubtful)
    states: dict[int, str | None] = dict.fromkeys(doubtful) | dict(unlocked)

    rows: list[tuple[object, ...]] = []
    changes: list[tuple[Result, Change]] = []
    absent = []
    for result in results:
        run = result.run
        row = (run.id, run.token, int(result.seconds * 1e6))
        if run.id not in states:
            change = _SUCCEEDED
            rows.append(row)
        elif (state := states[run.id]) is not None:
            try:
                change = _decide(result, state, tx.now)
            except DAMAGE:
                change = Change("failed")
            rows.append(
                (*row, change.state, change.log, change.due, change.attempt, change.lane, change.start_by)
            )
        else:
            absent.append(result)
            continue
        changes.append((result, change))
    written: dict[int, str] = dict(tx.bulk(_UPDATE, rows, sign=-1 if takeover else 1))

    turns, unwritten = [], []
    for result, change in changes:
        state = written.get(result.run.id)
        if state is None:
            unwritten.append((result, change))
            continue
        recorded.done.append((result, change if state == change.state else Change(state)))
        if state in ("queued", "delayed"):
            recorded.more_work = True
        elif result.run.turn:
            turns.append(result.run.schedule_id)
            if state == "missed":
                _pass_on_period(tx, result.run)
    _explain(tx, absent, unwritten, recorded)
    recorded.more_work |= free_turns(tx, turns)
    if recorded.more_work:
        tx.announce()
    return recorded


def _with_schedules_locked(tx: Tx, results: list[Result], recorded: Recorded) -> list[Result]:
    """Schedules are always locked before their runs, so that no two transactions wait for each other."""
    wanted = {result.run.schedule_id for result in results if result.run.turn}
    if tx.database.one_writer or not wanted:
        return results
    wanted -= {
        i for (i,) in tx.bulk("SELECT id FROM duly_schedules WHERE id {in} ({ids}) {skip_locked}", wanted)
    }
    taken = {i for (i,) in tx.bulk("SELECT id FROM duly_schedules WHERE id {in} ({ids})", wanted)}
    recorded.deferred += [result for result in results if result.run.schedule_id in taken]
    return [result for result in results if result.run.schedule_id not in taken]


def _explain(
    tx: Tx, absent: list[Result], unwritten: list[tuple[Result, Change]], recorded: Recorded
) -> None:
    """Sort out the results that did not reach their row."""
    ids = [result.run.id for result in absent] + [result.run.id for result, _ in unwritten]
    found = {i: (token, state) for i, token, state in tx.bulk(
        "SELECT id, token, state FROM duly_runs WHERE id {in} ({ids})", ids
    )}  # fmt: skip
    for result in absent:
        (recorded.deferred if result.run.id in found else recorded.refused).append(result)
    for result, change in unwritten:
        token, state = found.get(result.run.id, (None, None))
        if token == result.run.token and state not in CLAIMED_STATES:  # Written, but the reply was lost.
            recorded.done.append((result, Change(state) if state in ("succeeded", "cancelled") else change))
            recorded.more_work = True
        else:
            recorded.refused.append(result)


def _pass_on_period(tx: Tx, dropped: RunRow) -> None:
    """The next run's period begins where the dropped one's did, so that the periods still tile."""
    parameters = {"schedule": dropped.schedule_id, "at": dropped.tick_at, "since": dropped.since}
    tx("UPDATE duly_schedules SET since = :since WHERE id = :schedule AND since = :at", **parameters)
    tx(
        """UPDATE duly_runs SET since = :since, ticks = ticks + :ticks
           WHERE schedule_id = :schedule AND id > :id AND origin = 'tick' AND since = :at
           AND state || '' <> 'missed'""",
        id=dropped.id,
        ticks=dropped.ticks,
        **parameters,
    )


def free_turns(tx: Tx, schedule_ids: list[int | None]) -> bool:
    """Whether anything was waiting for one of them."""
    freed = tx.bulk(
        """UPDATE duly_schedules SET busy = 0, wake = CASE WHEN waiting = 1 THEN :now ELSE wake END
           WHERE id {in} ({ids}) RETURNING waiting""",
        schedule_ids,
        now=tx.now,
    )
    return (1,) in freed


def complete(tx: Tx, run_id: int, token: int) -> None:
    """Mark a run done, inside its handler's transaction."""
    if not tx(
        """UPDATE duly_runs SET state = 'completed', finished = {now}
           WHERE id = :id AND token = :token AND state || '' IN ('running', 'completed') RETURNING id""",
        id=run_id,
        token=token,
    ):
        raise LeaseLost(f"run {run_id} was taken over or cancelled; roll this transaction back")
