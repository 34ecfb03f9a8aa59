"""Children belong to one claim of their parent. They start if it succeeds, and are deleted if not."""

from collections.abc import Collection

from duly.errors import LeaseLost
from duly.store.backends.transaction import Lock, Transaction
from duly.store.lifecycle import notes, writer
from duly.store.lifecycle.rows import read_runs
from duly.store.lifecycle.states import State
from duly.store.lifecycle.writer import Parent
from duly.values import Value

_MOST_AT_ONCE = 2000


class _Parent(Value, frozen=True):
    parent_id: int
    count: int


def hold_claim(tx: Transaction, parent: Parent) -> None:
    """Keep the parent's attempt from ending until its new children have been committed."""
    found = tx.lock(
        "SELECT state FROM duly_claims WHERE run_id = :id AND token = :token",
        Lock.KEEP,
        id=parent.run_id,
        token=parent.token,
    )
    if not found:
        raise LeaseLost(f"this attempt at run {parent.run_id} has ended, so it can have no more children")
    if found[0][0] == State.COMPLETED:
        notes.about_runs(tx, [parent.run_id or 0])


def start_or_delete(tx: Transaction, parent_ids: Collection[int]) -> None:
    """The caller has locked the parents."""
    share = max(_MOST_AT_ONCE // max(len(parent_ids), 1), 100)
    children = tx.select_each(
        """SELECT id, parent_id, parent_token FROM duly_runs WHERE parent_id = :parent_id
           AND parent_token IS NOT NULL ORDER BY parent_token, id LIMIT :count""",
        [_Parent(parent_id, share) for parent_id in parent_ids],
    )
    # Read after the children, so that the claim of each of those is seen.
    parents = read_runs(tx, {parent_id for _, parent_id, _ in children})
    starting, doomed = {}, {}
    for child_id, parent_id, token in children:
        parent = parents.get(parent_id)
        state = parent.state if parent and parent.token == token else None
        if state in (State.COMPLETED, State.SUCCEEDED):
            starting[child_id] = parent_id
        elif state not in (State.RUNNING, State.STOPPING):
            doomed[child_id] = parent_id
    done = {*writer.start_children(tx, [*starting]), *_delete(tx, doomed)}
    decided = starting | doomed
    notes.about_runs(tx, [decided[child_id] for child_id in done])  # It may have more.
    notes.about_runs(tx, [decided[child_id] for child_id in decided.keys() - done], tx.now + notes.SOON)


def _delete(tx: Transaction, doomed: dict[int, int]) -> list[int]:
    if not doomed:
        return []
    found = tx.lock("SELECT id FROM duly_runs WHERE id IN :ids", Lock.SKIP_TO_DELETE, ids=[*doomed])
    ids = [child_id for (child_id,) in found]
    waits = tx.run("SELECT run_id, awaited_id FROM duly_waits WHERE awaited_id IN :ids", ids=ids)
    of_parents = [writer.Wait(*wait) for wait in waits if doomed[wait[1]] == wait[0]]
    tx.delete_each("DELETE FROM duly_waits WHERE run_id = :run_id AND awaited_id = :awaited_id", of_parents)
    notes.about_runs(tx, [child_id for waiter, child_id in waits if doomed[child_id] != waiter])
    writer.delete_unqueued(tx, ids)
    return ids
