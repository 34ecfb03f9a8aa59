"""The runs that this process is working on."""

from collections import Counter
from collections.abc import Mapping

from duly.runtime.clock import Clock
from duly.runtime.jobs.call import JobCall
from duly.runtime.jobs.sharing import Capacity
from duly.store.lifecycle.rows import NO_GROUP


class Slots:
    def __init__(self, concurrency: int, clock: Clock) -> None:
        self._concurrency = concurrency
        self._clock = clock
        self._by_job: Counter[str] = Counter()
        self._suspects: set[JobCall] = set()
        self.calls: set[JobCall] = set()
        self.last_claim = clock.monotonic()

    @property
    def free(self) -> int:
        return self._concurrency - len(self.calls)

    def capacity(self, limits: Mapping[str, int]) -> Capacity:
        self._by_job = +self._by_job  # Without the jobs that hold none.
        group = next((call.run.suspect_group for call in self._suspects), NO_GROUP)
        return Capacity(self.free, dict(self._by_job), limits, group)

    def take(self, calls: list[JobCall]) -> None:
        self.calls.update(calls)
        self._by_job.update([call.run.job for call in calls])
        self._suspects.update([call for call in calls if call.run.suspect_group != NO_GROUP])
        self.last_claim = self._clock.monotonic()

    def release(self, call: JobCall) -> None:
        self.calls.remove(call)
        self._by_job[call.run.job] -= 1
        self._suspects.discard(call)
