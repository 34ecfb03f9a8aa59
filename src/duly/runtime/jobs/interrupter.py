"""The interrupter: stops the handlers of runs that were cancelled, or taken over by another process."""

from functools import partial

from duly.runtime.calling.executor import Executor, StopReason
from duly.runtime.jobs.context import Context
from duly.runtime.jobs.slots import Slots
from duly.runtime.supervisor import Service
from duly.store.backends.database import Mode
from duly.store.lifecycle.recording import claim_states
from duly.store.lifecycle.states import State


class Interrupter(Service):
    name = "interrupter"

    def __init__(self, context: Context, slots: Slots, executor: Executor) -> None:
        super().__init__()
        self._context = context
        self._slots = slots
        self._executor = executor

    async def step(self) -> None:
        if not (calls := list(self._slots.calls)):
            return
        states = await self._context.link.run(
            partial(claim_states, ids=[call.run.id for call in calls]), Mode.READ
        )
        for call in calls:  # One that has ended meanwhile takes no notice.
            state = states.get((call.run.id, call.run.token))
            if state is None:
                self._executor.stop(call, StopReason.TAKEN_OVER)
            elif state == State.STOPPING:
                self._executor.stop(call, StopReason.CANCELLED)
