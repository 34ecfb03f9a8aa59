"""Makes `datetime.now()` and `time.time()` follow a virtual clock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from duly.errors import ConfigError
from duly.runtime.virtual import VirtualClock


@contextmanager
def frozen_to(clock: VirtualClock) -> Iterator[None]:
    try:
        import time_machine
    except ModuleNotFoundError:
        raise ConfigError("`freeze=True` needs time-machine: pip install time-machine") from None
    # By whole microseconds from 0: a float would be rounded, and a datetime would change the local zone.
    shown = 0
    with time_machine.travel(0, tick=False) as traveller:

        def follow() -> None:
            nonlocal shown
            step, shown = clock.microseconds - shown, clock.microseconds
            traveller.shift(timedelta(microseconds=step))

        follow()
        clock.on_move = follow
        yield
