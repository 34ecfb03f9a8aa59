"""What all of a worker's services work with."""

from collections.abc import Mapping
from dataclasses import dataclass

from duly.runtime.calling.handler import Handler
from duly.runtime.clock import Clock, Timer
from duly.runtime.jobs.lease import Lease
from duly.runtime.jobs.link import Link
from duly.runtime.reporter import Reporter
from duly.store.processes import Member
from duly.versions import Version


@dataclass
class Context:
    member: Member
    link: Link
    lease: Lease
    clock: Clock
    timer: Timer
    reporter: Reporter
    jobs: Mapping[str, Handler]  # The worker replaces it; nobody changes it in place.
    version: Version | None = None  # of those jobs, and replaced together with them


class Backoff:
    """Longer and longer waits for rows that another transaction has locked. Nothing tells when it ends."""

    def __init__(self) -> None:
        self._times = 0

    def next_wait(self) -> float:
        self._times = min(self._times + 1, 5)
        return 0.02 * self._times**2

    def reset(self) -> None:
        self._times = 0
