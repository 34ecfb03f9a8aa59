"""Looking for work, and claiming it."""

import random
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from duly.store.database import Tx
from duly.store.rows import RunRow, in_state
from duly.store.ticks import BATCH, MINE

MOST_LANES = 64
_READ_BY_CLAIM = ", ".join(RunRow._fields[: RunRow._fields.index("spec")])
DECLARED = "(SELECT 1 FROM duly_declared d WHERE d.process = :process AND d.job = r.job) = 1"

# Steps from lane to lane in the index, however long each one is.
LANES = """
WITH RECURSIVE lanes (lane) AS (
    SELECT (SELECT lane FROM duly_runs WHERE app = :app AND state = 'queued' ORDER BY lane LIMIT 1)
    UNION ALL
    SELECT (SELECT r.lane FROM duly_runs r WHERE r.app = :app AND r.state = 'queued' AND r.lane > lanes.lane
            ORDER BY r.lane LIMIT 1)
    FROM lanes WHERE lane IS NOT NULL
)"""

_SURVEY = f"""{LANES}
SELECT 'lane', lane, CAST(NULL AS float8) FROM lanes WHERE lane IS NOT NULL
UNION ALL SELECT 'due', NULL, (SELECT wake FROM duly_schedules s
                               WHERE app = :app AND wake IS NOT NULL AND {MINE} ORDER BY wake LIMIT 1)
UNION ALL SELECT 'due', NULL, (SELECT due FROM duly_runs r
                               WHERE app = :app AND state = 'delayed' AND {DECLARED} ORDER BY due LIMIT 1)
UNION ALL SELECT 'cancel', NULL, id FROM duly_runs WHERE {in_state("cancelling")} AND process = :process
"""


class Survey(NamedTuple):
    lanes: list[str]  # those with runs that can start now
    next_due: float | None  # the soonest tick or delayed run
    cancelling: frozenset[int]  # the runs of this process that an operator has cancelled


def survey(tx: Tx, process: str) -> Survey:
    rows = tx(_SURVEY, process=process)
    times = [time for kind, _, time in rows if kind == "due" and isinstance(time, int | float)]
    lanes = [lane for kind, lane, _ in rows if kind == "lane"]
    cancelling = frozenset(int(run_id) for kind, _, run_id in rows if kind == "cancel")
    return Survey(lanes, min(times, default=None), cancelling)


def promote(tx: Tx, process: str) -> int:
    """Queue a batch of the delayed runs that have come due."""
    return len(
        tx(
            f"""UPDATE duly_runs SET state = 'queued' WHERE id {{in}} ({{array}}(
                    SELECT id FROM duly_runs r
                    WHERE app = :app AND state = 'delayed' AND due <= :now AND {DECLARED}
                    ORDER BY due LIMIT {BATCH} {{skip_locked}}))
                RETURNING id""",
            process=process,
            now=tx.now,
        )
    )


@lru_cache(maxsize=MOST_LANES)
def _claim_statement(lanes: int) -> str:
    heads = " UNION ALL ".join(
        f"""SELECT * FROM (SELECT id, priority, due FROM duly_runs r
                           WHERE app = :app AND state = 'queued' AND lane = :lane{n} AND {DECLARED}
                           ORDER BY priority DESC, due, id LIMIT :room{n} {{skip_locked}}) lane{n}"""
        for n in range(lanes)
    )
    return f"""
        UPDATE duly_runs SET state = 'running', process = :process, token = :token, attempt = attempt + 1,
                             started = :now
        WHERE id {{in}} ({{array}}(
            SELECT id FROM ({heads}) heads ORDER BY priority DESC, due, id LIMIT :free))
        RETURNING {_READ_BY_CLAIM},
            CASE WHEN name <> job THEN (SELECT spec FROM duly_schedules s WHERE s.id = schedule_id) END"""


def claim(tx: Tx, process: str, token: int, room: Mapping[str, int], free: int) -> list[RunRow]:
    """Take up to `free` runs, best first, and at most `room[lane]` from a lane."""
    lanes = list(room) if len(room) <= MOST_LANES else random.sample(list(room), MOST_LANES)
    parameters: dict[str, object] = {}
    for n, lane in enumerate(lanes):
        parameters |= {f"lane{n}": lane, f"room{n}": room[lane]}
    rows = tx(_claim_statement(len(lanes)), process=process, token=token, free=free, now=tx.now, **parameters)
    try:
        rows.sort(key=lambda row: (-row[0], row[1], row[2]))
    except TypeError:
        rows.sort(key=lambda row: row[2])  # A damaged row; it fails by itself when it starts.
    known = ("running", process, token, tx.now, None)
    return [RunRow._make(row + known) for row in rows]
