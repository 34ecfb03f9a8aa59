"""`Job`: a declared function, with the ways to enqueue it and to store schedules for it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from duly.app import requests
from duly.cron import CronError
from duly.errors import ConfigError
from duly.options import Duration, label, whole
from duly.records import Run
from duly.runtime.calling.handler import Handler
from duly.runtime.calling.meta import OnEnqueue, checked_meta, meta_to_store
from duly.runtime.calling.tick import Tick, receipt_of
from duly.runtime.jobs.receipt import StoredReceipt
from duly.schedule import Schedule, Spec
from duly.store.backends.database import Mode, Work
from duly.store.client import Client
from duly.store.conditions import JobConditions
from duly.store.lifecycle.requests import enqueue
from duly.store.lifecycle.rows import join_buckets
from duly.store.lifecycle.writer import Payload, Request
from duly.store.schedules.defining import store, unstore
from duly.store.views.runs import newest_runs

if TYPE_CHECKING:
    from duly.app.keywords import TypedEnqueue
else:
    TypedEnqueue = Generic

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Entry = tuple[str | int, Spec, Mapping[str, Any] | None]


@dataclass(frozen=True, slots=True)
class _Write(Generic[T]):
    """A checked request, which a method and its async twin send in their own ways."""

    work: Work[T]
    mode: Mode = Mode.WRITE


def _plain_request(handler: Handler) -> Request:
    return Request(handler.name, handler.options.queue, handler.options.priority)


def _is_plain(request: Request, handler: Handler) -> bool:
    """Whether its runs go straight into the queue, so that one statement stores them."""
    has_gate = (
        request.debounce or request.after or request.parent or any(x.by for x in handler.options.limits)
    )
    return not has_gate and request.unique is None and request.unique_for is None


class Enqueuer(TypedEnqueue[P]):
    """Enqueues a job with certain options. These calls work whether or not the app is running."""

    def __init__(
        self,
        client: Client,
        handler: Handler,
        on_enqueue: Sequence[OnEnqueue],
        request: Request,
        connection: object | None,
        meta: Mapping[str, Any],
        parent: Tick | None = None,
    ) -> None:
        assert handler.arguments is not None
        self._client = client
        self._handler = handler
        self._arguments = handler.arguments
        self._on_enqueue = on_enqueue
        self._request = request
        self._connection = connection
        self._meta = meta
        self._parent = parent
        self._is_plain = _is_plain(request, handler)

    def using(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        unique: str | None = None,
        unique_for: Duration | None = None,
        debounce: str | None = None,
        after: int | Iterable[int] | None = None,
        parent: Tick | None = None,
        queue: str | None = None,
        priority: int | None = None,
        meta: Mapping[str, Any] | None = None,
        connection: object | None = None,
    ) -> "Enqueuer[P]":
        """The same job with these options. With `connection`, writes join the caller's transaction."""
        request = requests.with_options(
            self._request,
            delay=delay,
            at=at,
            unique=unique,
            unique_for=unique_for,
            debounce=debounce,
            after=after,
            queue=queue,
            priority=priority,
        )
        if parent is not None:
            request = requests.with_parent(request, self._client.settings.app, parent)
        return Enqueuer(
            self._client,
            self._handler,
            self._on_enqueue,
            request,
            self._connection if connection is None else connection,
            self._meta if meta is None else {**self._meta, **checked_meta(meta, "`meta`")},
            self._parent if parent is None else parent,
        )

    def _send(self, write: _Write[T]) -> T:
        return self._client.write(write.work, self._connection, write.mode)

    async def _asend(self, write: _Write[T]) -> T:
        return await self._client.awrite(write.work, self._connection, write.mode)

    def _json_form(self, kwargs: object) -> dict[str, Any]:
        if not isinstance(kwargs, Mapping):
            raise ConfigError(f"the arguments of `{self._handler.name}` must be a dict, not {kwargs!r}")
        self._handler.check_fit(kwargs)
        return self._arguments.json_form(kwargs) if kwargs else {}

    def _stored(self, kwargs: object) -> str | None:
        return self._arguments.to_text(self._json_form(kwargs))

    def _gated_payloads(self, many: Iterable[Mapping[str, Any]], meta: str | None) -> list[Payload]:
        forms = [(form := self._json_form(kwargs), self._arguments.to_text(form)) for kwargs in many]
        requests.require_consistent(self._request, len(forms))
        buckets_of, payloads = JobConditions.declared_by(self._handler).buckets, []
        receipt, parent_key = (receipt_of(self._parent), self._parent.key) if self._parent else (None, "")
        for form, text in forms:
            buckets = buckets_of(form)
            suffix = (
                receipt.child_suffix(parent_key, self._handler.name, form)
                if isinstance(receipt, StoredReceipt)
                else None
            )
            payloads.append(
                Payload(text, meta, suffix, buckets[0] if buckets else None, join_buckets(buckets))
            )
        return payloads

    def _stored_meta(self) -> str | None:
        if not (self._on_enqueue or self._meta):
            return None
        return meta_to_store(self._handler.name, self._on_enqueue, self._meta)

    def _enqueue(self, many: Iterable[Mapping[str, Any]]) -> _Write[list[int]]:
        meta = self._stored_meta()
        if self._is_plain:
            payloads = [Payload(self._stored(kwargs), meta) for kwargs in many]
        else:
            payloads = self._gated_payloads(many, meta)
        if self._connection is not None:
            self._client.jobs_in_callers_transactions.add(self._handler.name)
        work = partial(enqueue, request=self._request, payloads=payloads)
        return _Write(work, Mode.ONE_WRITE if len(payloads) == 1 and self._is_plain else Mode.WRITE)

    def _full_name(self, schedule_id: str | int) -> str:
        text = str(schedule_id) if isinstance(schedule_id, int) else schedule_id
        return f"{self._handler.name}/{label('id', text, slash=True)}"

    def _schedule(self, many: Iterable[Entry]) -> _Write[None]:
        if self._request != _plain_request(self._handler) or self._meta:
            raise ConfigError("of the options of `using`, only `connection` applies to a stored schedule")
        entries, parse = {}, cache(Schedule)
        for entry in many:
            if not isinstance(entry, tuple | list) or len(entry) != 3:
                raise ConfigError(f"a schedule to store is `(id, spec, kwargs)`, not {entry!r:.200}")
            schedule_id, spec, kwargs = entry
            name = self._full_name(schedule_id)
            try:
                schedule = parse(spec) if isinstance(spec, str) else Schedule(spec)
                if schedule.calendar_is_code:
                    raise ConfigError(
                        "a function cannot be stored; give `open_on` a name, such as 'weekdays' or 'GB-ENG'"
                    )
                entries[name] = schedule, self._stored(kwargs or {})
            except (ConfigError, CronError) as error:
                raise type(error)(f"{error} (in schedule `{name}`)") from None
        return _Write(partial(store, job=self._handler, entries=entries))

    def _unschedule(self, schedule_id: str | int) -> _Write[bool]:
        return _Write(partial(unstore, job=self._handler, name=self._full_name(schedule_id)))

    if not TYPE_CHECKING:  # Their types are in keywords.pyi.

        def enqueue(self, /, **kwargs):
            """Store one run, and give its id."""
            return self._send(self._enqueue([kwargs]))[0]

        async def aenqueue(self, /, **kwargs):
            if self._connection is None and self._is_plain and self._client.can_share_commits:
                payload = Payload(self._stored(kwargs), self._stored_meta())
                return await self._client.aenqueue_one(self._request, payload)
            return (await self._asend(self._enqueue([kwargs])))[0]

    def enqueue_many(self, many: Iterable[Mapping[str, Any]]) -> list[int]:
        """Store a run for each dict of arguments, in one transaction."""
        return self._send(self._enqueue(many))

    async def aenqueue_many(self, many: Iterable[Mapping[str, Any]]) -> list[int]:
        return await self._asend(self._enqueue(many))

    def schedule(self, schedule_id: str | int, spec: Spec, /, **kwargs: Any) -> None:
        """Store a schedule as `job/id`, or replace it. It keeps its place if the timing is the same."""
        self._send(self._schedule([(schedule_id, spec, kwargs)]))

    async def aschedule(self, schedule_id: str | int, spec: Spec, /, **kwargs: Any) -> None:
        await self._asend(self._schedule([(schedule_id, spec, kwargs)]))

    def schedule_many(self, many: Iterable[Entry]) -> None:
        """Store each `(id, spec, kwargs)`, in one transaction."""
        self._send(self._schedule(many))

    async def aschedule_many(self, many: Iterable[Entry]) -> None:
        await self._asend(self._schedule(many))

    def unschedule(self, schedule_id: str | int) -> bool:
        """Remove a stored schedule, and say whether there was one. Ticks already due still run."""
        return self._send(self._unschedule(schedule_id))

    async def aunschedule(self, schedule_id: str | int) -> bool:
        return await self._asend(self._unschedule(schedule_id))

    def _runs(self, limit: int) -> Work[list[Run]]:
        name, limit = self._handler.name, whole("limit", limit, 1)
        return partial(newest_runs, name=name, state=None, limit=limit, before=None, lease=self._client.lease)

    def runs(self, limit: int = 100) -> list[Run]:
        """The job's runs, newest first. With a `connection`, also those that it has not committed yet."""
        if self._connection is None:
            return self._client.read(self._runs(limit), [])
        return self._send(_Write(self._runs(limit), Mode.READ))

    async def aruns(self, limit: int = 100) -> list[Run]:
        if self._connection is None:
            return await self._client.host.to_thread(partial(self.runs, limit))
        return await self._asend(_Write(self._runs(limit), Mode.READ))


class Job(Enqueuer[P], Generic[P, R]):
    """What `@app.job` gives. Calling it calls the function, here and now."""

    def __init__(self, client: Client, handler: Handler, on_enqueue: Sequence[OnEnqueue]) -> None:
        update_wrapper(self, handler.function, updated=())
        super().__init__(client, handler, on_enqueue, _plain_request(handler), None, {})
        self.name = handler.name
        self.function: Callable[P, R] = handler.function

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Job {self.name}>"
