"""The progress and output of attempts that are under way. Writing them locks no run."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from duly.store.backends.transaction import Lock, Transaction, batches
from duly.values import Value


class Live(Value, frozen=True):
    run_id: int
    token: int
    progress: str | None  # JSON, as is the next
    output: str | None


def write(tx: Transaction, rows: Sequence[Live]) -> None:
    """A process that has lost a run must not replace what the next attempt has written."""
    claims = set(
        tx.run("SELECT run_id, token FROM duly_claims WHERE run_id IN :ids", ids=[r.run_id for r in rows])
    )
    tx.insert_each(
        """INSERT INTO duly_live (run_id, token, progress, output)
           VALUES (:run_id, :token, :progress, :output)
           ON CONFLICT (run_id) DO UPDATE
           SET token = excluded.token, progress = excluded.progress, output = excluded.output""",
        [row for row in rows if (row.run_id, row.token) in claims],
    )


def read(tx: Transaction, ids: Iterable[int]) -> dict[tuple[int, int | None], Live]:
    """By run and token."""
    select = "SELECT run_id, token, progress, output FROM duly_live WHERE run_id IN :ids"
    rows = [row for batch in batches(ids) for row in starmap(Live, tx.run(select, ids=batch))]
    return {(row.run_id, row.token): row for row in rows}


def prune(tx: Transaction) -> None:
    select = "SELECT run_id FROM duly_live WHERE run_id NOT IN (SELECT run_id FROM duly_claims)"
    if ids := [run_id for (run_id,) in tx.lock(select, Lock.SKIP_TO_DELETE)]:
        tx.run("DELETE FROM duly_live WHERE run_id IN :ids", ids=ids)
