"""The watchdog: logs each job that is blocked, once for as long as the reason stays the same."""

from duly.runtime.calling.logs import log
from duly.runtime.jobs.context import Context
from duly.runtime.jobs.slots import Slots
from duly.runtime.supervisor import Service
from duly.store.backends.database import Mode
from duly.store.backends.transaction import Transaction
from duly.store.views.cluster import blocked_jobs, jobs_in_the_future, read_cluster


class Watchdog(Service):
    name = "watchdog"

    def __init__(self, context: Context, slots: Slots) -> None:
        super().__init__()
        self._context = context
        self._slots = slots
        self._blocked: dict[str, str] = {}
        self._latest_time: float | None = None  # that the database has given
        self._some_are_ahead = False
        self._warned_after_claim: float | None = None

    async def step(self) -> None:
        self._warn_if_full()
        now, blocked, ahead = await self._context.link.run(self._look, Mode.READ)
        for job, reason in sorted((blocked | ahead).items() - self._blocked.items()):
            self._context.reporter.blocked(job, reason)
        self._blocked, self._latest_time, self._some_are_ahead = blocked | ahead, now, bool(ahead)

    def _look(self, tx: Transaction) -> tuple[float, dict[str, str], dict[str, str]]:
        context = self._context
        may_be_ahead = self._some_are_ahead or self._latest_time is None or tx.now < self._latest_time
        blocked = blocked_jobs(tx, context.jobs, read_cluster(tx, context.member.lease))
        return tx.now, blocked, jobs_in_the_future(tx) if may_be_ahead else {}

    def _warn_if_full(self) -> None:
        slots, seconds = self._slots, self._context.clock.monotonic() - self._slots.last_claim
        is_news = self._warned_after_claim != slots.last_claim
        if slots.calls and not slots.free and seconds > self._context.member.lease and is_news:
            self._warned_after_claim = slots.last_claim
            jobs = ", ".join(sorted({call.run.job for call in slots.calls})[:5])
            log.warning("every slot of this process has been taken for %.0f s, by runs of %s", seconds, jobs)
