"""The states of a run, and the changes between them that are allowed."""

from enum import StrEnum, auto

from duly import records


class State(StrEnum):
    # These are behind a gate.
    WAITING_PARENT = auto()  # for its parent to succeed
    WAITING_DEBOUNCE = auto()  # for the calls with its key to stop
    WAITING_RUNS = auto()  # for the runs that it comes after
    WAITING_TURN = auto()  # for another run of its schedule to end
    WAITING_JOBS = auto()  # for the jobs that it comes after; it keeps its schedule's turn
    WAITING_GAP = auto()  # for a gap in one of those jobs to be mended; it has given up the turn
    WAITING_LIMIT = auto()  # in the line of a bucket
    QUEUED = auto()  # in `duly_queue`, for its due time and a slot
    # These three are in `duly_claims`. They last until the handler has stopped.
    RUNNING = auto()
    STOPPING = auto()  # cancelled while running
    COMPLETED = auto()  # `tick.complete` has committed
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()
    MISSED = auto()


CLAIMED = frozenset({State.RUNNING, State.STOPPING, State.COMPLETED})
BEHIND_A_GATE = frozenset(state for state in State if state.startswith("waiting_"))
WAITING = BEHIND_A_GATE | {State.QUEUED}
READY = frozenset({State.WAITING_LIMIT, State.QUEUED})  # past all gates but its limits

NEXT: dict[State, frozenset[State]] = {
    State.WAITING_PARENT: READY | {State.WAITING_RUNS, State.CANCELLED},
    State.WAITING_DEBOUNCE: READY | {State.CANCELLED},
    State.WAITING_RUNS: READY | {State.CANCELLED},
    State.WAITING_TURN: READY | {State.WAITING_JOBS, State.CANCELLED},
    State.WAITING_JOBS: READY | {State.WAITING_GAP, State.CANCELLED},
    State.WAITING_GAP: READY | {State.WAITING_TURN, State.WAITING_JOBS, State.CANCELLED},
    State.WAITING_LIMIT: READY | {State.WAITING_DEBOUNCE, State.CANCELLED},
    State.QUEUED: READY | {State.WAITING_DEBOUNCE, State.RUNNING, State.CANCELLED},
    State.RUNNING: READY | {State.STOPPING, State.COMPLETED, State.SUCCEEDED, State.FAILED, State.MISSED},
    State.STOPPING: frozenset({State.CANCELLED, State.SUCCEEDED}),
    State.COMPLETED: frozenset({State.SUCCEEDED}),
    State.SUCCEEDED: frozenset(),
    State.FAILED: READY | {State.WAITING_DEBOUNCE, State.WAITING_TURN, State.CANCELLED},
    State.CANCELLED: READY | {State.WAITING_PARENT, State.WAITING_DEBOUNCE, State.WAITING_TURN},
    State.MISSED: frozenset(),
}

PUBLIC: dict[State, records.State] = {
    **{state: "queued" for state in State if state in WAITING},
    State.RUNNING: "running",
    State.STOPPING: "running",
    State.COMPLETED: "succeeded",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.CANCELLED: "cancelled",
    State.MISSED: "missed",
}


def public(state: State) -> records.State:
    """A state that duly did not write counts as failed."""
    return PUBLIC.get(state, "failed")


def require_allowed(old: State, new: State) -> None:
    if new not in NEXT[old]:
        raise AssertionError(f"a run cannot go from {old} to {new}")
