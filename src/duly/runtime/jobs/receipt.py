"""What a handler can do with its claim: complete the run, and enqueue children."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from typing import Any

from duly.store.backends.transaction import Transaction
from duly.store.client import Client
from duly.store.lifecycle import notes, writer

_canonical = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class StoredReceipt:
    client: Client
    run_id: int
    token: int
    _places: dict[bytes, Iterator[int]] = field(default_factory=dict)  # for each kind of identical children

    def complete(self, connection: object | None) -> None:
        self.client.complete(self._complete, connection)

    async def acomplete(self, connection: object | None) -> None:
        await self.client.acomplete(self._complete, connection)

    def _complete(self, tx: Transaction) -> None:
        writer.complete(tx, self.run_id, self.token)
        if self._places:
            notes.about_runs(tx, [self.run_id])

    def child_suffix(self, parent_key: str, job: str, arguments: Mapping[str, Any]) -> str:
        """The end of a child's key. It is the same whenever its parent's work is repeated."""
        kind = blake2b(_canonical([parent_key, job, arguments]).encode(), digest_size=12).digest()
        return f"#{kind.hex()}-{next(self._places.setdefault(kind, count(1)))}"
