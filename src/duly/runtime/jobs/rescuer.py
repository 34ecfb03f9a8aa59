"""The rescuer: takes over the runs of processes that have died."""

from functools import partial

from duly.runtime.jobs.context import Context
from duly.runtime.supervisor import Service
from duly.store.lifecycle.recording import note_locked
from duly.store.processes import take_over


class Rescuer(Service):
    name = "rescuer"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self.some_are_left = False

    async def step(self) -> None:
        context = self._context
        watched = context.lease.status.has_watched_a_lease
        recorded, self.some_are_left = await context.link.run(
            partial(take_over, member=context.member, jobs=context.jobs, has_watched_a_lease=watched)
        )
        context.reporter.recorded(recorded)
        if recorded.locked:  # The watchdog reports them.
            await context.link.run(partial(note_locked, results=recorded.locked))
