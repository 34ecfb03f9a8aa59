"""Services, and the supervisor that keeps them going and knows what is wrong with them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from duly.errors import DatabaseError, DatabaseUnavailable
from duly.runtime.calling.logs import log
from duly.runtime.threads import settle

_AFTER_OUTAGE = 0.25
_AFTER_ERROR = 1.0
_AFTER_CANCELLATION = 0.01


class Service(ABC):
    """One duty, done a step at a time on the event loop. A step that fails is tried again."""

    name: str

    def __init__(self) -> None:
        self.woken = asyncio.Event()
        self.wake = self.woken.set
        self.is_in_step = False

    @abstractmethod
    async def step(self) -> None: ...


class Supervisor:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[Service, asyncio.Task[None]] = {}
        self._outages: dict[str, str] = {}  # by what is failing
        self._errors: dict[str, str] = {}
        self._at_start: tuple[Callable[[], bool], asyncio.Future[None]] | None = None
        self.on_database_error: Callable[[], None] = lambda: None
        self.database = "the database"

    @property
    def is_cut_off(self) -> bool:
        return bool(self._outages)

    def problems(self) -> list[str]:
        """From any thread."""
        cut_off = [f"the scheduler is cut off: {cause}" for cause in [*self._outages.copy().values()][-1:]]
        return [*cut_off, *dict.fromkeys(self._errors.copy().values())]

    async def until(self, is_ready: Callable[[], bool]) -> None:
        """Wait until that is true after a step, or the database is away. Other failures raise."""
        self._at_start = is_ready, self._loop.create_future()
        try:
            await self._at_start[1]
        finally:
            self._at_start = None

    def start(self, service: Service) -> None:
        self._tasks[service] = task = asyncio.Task(
            self._serve(service), loop=self._loop, name=f"duly {service.name}"
        )
        task.add_done_callback(partial(self._after_task, service))

    def stop(self, *services: Service) -> None:
        for service in services:
            if task := self._tasks.pop(service, None):
                task.cancel()
                self._outages.pop(service.name, None)
                self._errors.pop(service.name, None)

    def close(self) -> None:
        self.stop(*self._tasks)

    def _after_task(self, service: Service, task: asyncio.Task[None]) -> None:
        """Some programs cancel every task on the loop. If the loop is then closed, this timer never fires."""
        self._loop.call_later(_AFTER_CANCELLATION, self._start_again, service, task)

    def _start_again(self, service: Service, ended: asyncio.Task[None]) -> None:
        if self._tasks.get(service) is ended:
            self.start(service)
            service.wake()

    async def _serve(self, service: Service) -> None:
        while await service.woken.wait():
            service.woken.clear()
            service.is_in_step = True
            try:
                await service.step()
            except Exception as error:
                self.note_failure(service.name, error)
                if isinstance(error, DatabaseError):
                    self.on_database_error()
                wait = _AFTER_OUTAGE if isinstance(error, DatabaseUnavailable) else _AFTER_ERROR
            else:
                if self._outages or self._errors or self._at_start:
                    self.note_success(service.name)
                continue
            finally:
                service.is_in_step = False
            await asyncio.sleep(wait)
            service.wake()

    def note_failure(self, name: str, error: BaseException) -> None:
        """Each kind of trouble is logged when it begins, and not again while it lasts."""
        if self._at_start:
            settle(self._at_start[1], None, None if isinstance(error, DatabaseUnavailable) else error)
            if not isinstance(error, DatabaseUnavailable):
                self._errors[name] = str(error)
                return
        if isinstance(error, DatabaseUnavailable):
            if not self._outages:
                log.error("%s; waiting for the database", str(error))
            self._outages[name] = str(error)
            return
        problem = str(error) if isinstance(error, DatabaseError) else f"duly's {name} has failed: {error!r}"
        if problem in self._errors.values():
            pass
        elif isinstance(error, DatabaseError):
            log.error("%s", problem)
        else:
            log.bug(error, "%s; it will be tried again", problem)
        self._errors[name] = problem

    def note_success(self, name: str) -> None:
        if self._at_start and self._at_start[0]():
            settle(self._at_start[1], None, None)
        self._errors.pop(name, None)
        if self._outages.pop(name, None) and not self._outages:
            log.warning("%s is back", self.database)
