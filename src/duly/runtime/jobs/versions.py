"""For an app whose jobs come in versions: notices when this process has to stand by or to take over."""

from functools import partial

from duly.runtime.calling.logs import log
from duly.runtime.jobs.context import Context
from duly.runtime.jobs.declarer import Declarer
from duly.store.backends.database import Mode
from duly.store.backends.transaction import Transaction
from duly.store.schedules import versions
from duly.store.schedules.handing_over import HandedOver, end_stranded_runs, stranded_runs
from duly.store.schedules.versions import Candidate
from duly.versions import PAUSE_IS_LOST, Version


class VersionDeclarer(Declarer):
    """It is woken often, so it only reads, unless it finds something to change."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stands_by = False
        self._has_news = False

    def update(self) -> None:
        self._has_news = True
        super().update()

    def look(self) -> None:
        self.wake()

    async def step(self) -> None:
        context, version = self._context, self._context.version
        if version is None or not context.lease.status.period:
            return
        has_news, self._has_news = self._has_news, False
        try:
            if not self._is_withdrawing:
                await (self._take_part(version) if has_news else self._check(version))
            elif has_news:
                await super().step()
                self.is_up_to_date = False
                await context.link.run(partial(versions.withdraw, process=context.member.id))
        except BaseException:
            self._has_news |= has_news
            raise
        self.is_up_to_date = not self._has_news

    async def _check(self, version: Version) -> None:
        def read(tx: Transaction) -> tuple[bool, bool, bool]:
            is_active = versions.is_active(tx, self._context.member.id, version)
            should_be = versions.should_be_active(tx, self._candidate(version))
            return is_active, should_be, is_active and bool(stranded_runs(tx))

        is_active, should_be, has_stranded_runs = await self._context.link.run(read, Mode.READ)
        if has_stranded_runs:
            await self._context.link.run(end_stranded_runs)
        has_been_replaced = not is_active and not self._stands_by
        if is_active != should_be or has_been_replaced:
            self.update()

    def _candidate(self, version: Version) -> Candidate:
        return Candidate(self._context.member.id, version, self._context.lease.status.has_watched_a_lease)

    async def _take_part(self, version: Version) -> None:
        context, candidate = self._context, self._candidate(version)
        declared = context.lease.status.period, context.jobs
        elected, standing = await context.link.run(
            partial(
                versions.take_part,
                candidate=candidate,
                jobs=context.jobs,
                must_declare=declared != self._declared,
            )
        )
        if not self._is_withdrawing:
            self._declared = declared
        if standing.stands_by_for and not self._stands_by:
            message = "process %s has a newer version, so this one stands by and runs no shared line of %s"
            log.warning(message, standing.stands_by_for, version.source)
        elif self._stands_by and not standing.stands_by_for:
            log.warning("this process no longer stands by: its version of %s is in force", version.source)
        self._stands_by = standing.stands_by_for is not None
        if standing.handed_over:
            _log_handover(standing.handed_over)
        self._report(elected)


def _log_handover(handed_over: HandedOver) -> None:
    for old, new, is_paused in handed_over.edited:
        if is_paused:
            log.warning(
                "%s is taken for the new form of %s, so it stays paused", new, old, extra={"job": new}
            )
        else:
            log.info("%s is taken for the new form of %s, and goes on from it", new, old, extra={"job": new})
    for name, cancelled in handed_over.retired:
        if cancelled:
            message = "%s has been removed, so its waiting runs are cancelled: %d"
            log.warning(message, name, cancelled, extra={"job": name})
    for name in handed_over.left_paused:
        log.warning(PAUSE_IS_LOST, name, extra={"job": name})
