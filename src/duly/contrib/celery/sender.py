"""Sending one entry's task to the broker."""

from copy import copy
from uuid import NAMESPACE_URL, uuid5

from celery.beat import ScheduleEntry, Scheduler, SchedulingError
from kombu.connection import Connection
from kombu.exceptions import OperationalError

from duly.errors import GiveUp
from duly.options import LARGEST_NUMBER, Retry
from duly.runtime.calling.tick import Tick

UNTIL_SENT = Retry(attempts=LARGEST_NUMBER, delay=1, factor=2, cap=10)
# A fault that is not the broker's, such as an argument that cannot be serialised, may never clear.
_ATTEMPTS_FOR_OTHER_FAULTS = Retry().attempts
# By Celery's defaults, a silent Redis holds a send for ever, and RabbitMQ can drop one unnoticed.
_SAFE_TRANSPORT_OPTIONS: dict[str, dict[str, object]] = {
    "redis": {"socket_timeout": 30, "socket_connect_timeout": 5},
    "amqp": {"confirm_publish": True},
}


class BrokerUnavailable(Exception):
    """The send will be tried again."""


class Sender:
    def __init__(self, beat: Scheduler, entry: ScheduleEntry) -> None:
        self._beat = beat
        self._entry = entry

    def __call__(self, tick: Tick) -> None:
        self._beat.app.set_current()  # For this thread, where routers and signal handlers may read it.
        with self._connection() as connection:
            broker_errors = (OperationalError, *connection.connection_errors, *connection.channel_errors)
            try:
                # The pause also paces a backlog of sends while the broker is down.
                connection.ensure_connection(max_retries=len(connection.alt) or 1, interval_start=2)
                producer = self._beat.Producer(connection, auto_declare=False)
                self._beat.apply_async(self._entry_for(tick), producer, advance=False)
            except (SchedulingError, *broker_errors) as error:
                cause = error.__context__ if isinstance(error, SchedulingError) else error
                if isinstance(cause, broker_errors):
                    raise BrokerUnavailable(f"cannot send {self._entry.task}: {cause}") from None
                if tick.attempt >= _ATTEMPTS_FOR_OTHER_FAULTS:
                    raise GiveUp(str(error)) from cause
                raise

    def _connection(self) -> Connection:
        """A new one for each send, so that none outlives a restart of the broker."""
        connect = self._beat.app.connection_for_write
        plain = connect()
        safe = _SAFE_TRANSPORT_OPTIONS.get(plain.transport.driver_type, {})
        connection: Connection = connect(transport_options=safe | plain.transport_options)
        return connection

    def _entry_for(self, tick: Tick) -> ScheduleEntry:
        entry = copy(self._entry)
        headers = {**(entry.options.get("headers") or {}), "duly_tick": tick.at.isoformat()}
        # A UUID, because result backends and monitors assume that form and length.
        entry.options = {**entry.options, "headers": headers, "task_id": str(uuid5(NAMESPACE_URL, tick.key))}
        return entry
