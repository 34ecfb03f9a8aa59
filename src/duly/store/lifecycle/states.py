"""The states of a run, and the changes between them that are allowed."""

from enum import StrEnum, auto

from duly import records


class State(StrEnum):
    WAITING_TURN = auto()  # for another run of its schedule to end
    QUEUED = auto()  # in `duly_queue`, for its due time and a slot
    # These three are in `duly_claims`. They last until the handler has stopped.
    RUNNING = auto()
    STOPPING = auto()  # cancelled while running
    COMPLETED = auto()  # `tick.complete` has committed
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()
    MISSED = auto()


NEXT: dict[State, set[State]] = {
    State.WAITING_TURN: {State.QUEUED, State.CANCELLED},
    State.QUEUED: {State.QUEUED, State.RUNNING, State.CANCELLED},
    State.RUNNING: {
        State.QUEUED,
        State.STOPPING,
        State.COMPLETED,
        State.SUCCEEDED,
        State.FAILED,
        State.MISSED,
    },
    State.STOPPING: {State.CANCELLED, State.SUCCEEDED},
    State.COMPLETED: {State.SUCCEEDED},
    State.SUCCEEDED: set(),
    State.FAILED: {State.WAITING_TURN, State.QUEUED, State.CANCELLED},
    State.CANCELLED: {State.WAITING_TURN, State.QUEUED},
    State.MISSED: set(),
}

PUBLIC: dict[State, records.State] = {
    State.WAITING_TURN: "queued",
    State.QUEUED: "queued",
    State.RUNNING: "running",
    State.STOPPING: "running",
    State.COMPLETED: "succeeded",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.CANCELLED: "cancelled",
    State.MISSED: "missed",
}

CLAIMED = frozenset({State.RUNNING, State.STOPPING, State.COMPLETED})


def public(state: State) -> records.State:
    """A state that duly did not write counts as failed."""
    return PUBLIC.get(state, "failed")


def require_allowed(old: State, new: State) -> None:
    if new not in NEXT[old]:
        raise AssertionError(f"a run cannot go from {old} to {new}")
