"""The publisher: writes the progress and output of the attempts that are under way."""

import asyncio
import json
from functools import partial

from duly.runtime.jobs.call import JobCall
from duly.runtime.jobs.context import Context
from duly.runtime.supervisor import Service
from duly.runtime.threads import post
from duly.store.lifecycle import live
from duly.store.lifecycle.live import Live

# Most attempts have ended by then, and need no write.
_GATHER_SECONDS = 0.7


class Publisher(Service):
    name = "publisher"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._changed: list[JobCall] = []
        self._is_told = False

    def note(self, call: JobCall) -> None:
        """From any thread."""
        self._changed.append(call)
        if not self._is_told:
            self._is_told = True
            post(self._loop, self.wake)

    async def step(self) -> None:
        if not self._context.clock.virtual:  # There, a wait would move the clock under a handler's thread.
            await asyncio.sleep(_GATHER_SECONDS)
        self._is_told = False
        count, rows = len(self._changed), []
        for call in dict.fromkeys(self._changed[:count]):
            if call.outcome is None and (notes := call.notes):
                notes.is_changed = False
                output = notes.output and json.dumps(notes.output)
                rows.append(Live(call.run.id, call.run.token or 0, notes.progress_json, output))
        if rows:
            await self._context.link.run(partial(live.write, rows=rows))
        del self._changed[:count]
