"""Checks across an app's jobs: of what they come `after`, and of the limits that they share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from duly.errors import ConfigError, did_you_mean
from duly.runtime.calling.handler import Handler


class Pipelines:
    """A job may name one that is declared later, so some faults only show when the app starts."""

    def __init__(self, jobs: Mapping[str, Handler]) -> None:
        self._jobs = jobs
        self._waiters: defaultdict[str, dict[str, Handler]] = defaultdict(dict)  # by the awaited job's name
        self._limited: defaultdict[str, dict[str, Handler]] = defaultdict(dict)  # by the limit's name

    def add(self, job: Handler, *, is_running: bool) -> None:
        """Call this before `job` is put among the jobs."""
        self._check_limits(job)
        if cycle := self._way_back(job):
            raise ConfigError(f"`after` makes a cycle: {' -> '.join(cycle)}")
        for name in job.options.after:
            if is_running or (name in self._jobs and not self._jobs[name].may_take_schedule):
                self._check_awaited(job, name)
        for limit in job.options.limits:
            self._limited[limit.name][job.name] = job
        for name in job.options.after:
            self._waiters[name][job.name] = job
        self._pass_on_schedules(job)

    def remove(self, job: Handler, *, is_running: bool) -> None:
        for waiter in self._waiters.get(job.name, ()) if is_running else ():
            raise ConfigError(f"`{waiter}` comes after `{job.name}`, so remove it first")
        for limit in job.options.limits:
            del self._limited[limit.name][job.name]
        for name in job.options.after:
            del self._waiters[name][job.name]

    def require_whole(self) -> None:
        for name, waiters in self._waiters.items():
            for waiter in waiters.values():
                self._check_awaited(waiter, name)

    def _check_awaited(self, job: Handler, name: str) -> None:
        if name not in self._jobs:
            hint = did_you_mean(name, self._jobs)
            raise ConfigError(f"`{job.name}` comes after `{name}`, but no job has that name{hint}")
        if self._jobs[name].schedule is None:
            raise ConfigError(
                f"`{job.name}` comes after `{name}`, which has no schedule and so covers no periods; "
                "to wait for certain runs, enqueue with `using(after=run_ids)`"
            )

    def _check_limits(self, job: Handler) -> None:
        for limit in job.options.limits:
            other = next(iter(self._limited[limit.name].values()), job)
            for rival in (*job.options.limits, *other.options.limits):
                if rival.name == limit.name and rival != limit:
                    raise ConfigError(
                        f"there are two definitions of the limit `{limit.name}`: {rival} and {limit}"
                    )

    def _way_back(self, job: Handler) -> list[str] | None:
        if job.name in job.options.after:
            return [job.name, job.name]
        ways = {job.name: [job.name]}  # to each job that waits for it, however indirectly
        for waiter, awaited in self._all_waiters(job.name):
            ways[waiter.name] = [waiter.name, *ways[awaited]]
            if waiter.name in job.options.after:
                return [job.name, *ways[waiter.name]]
        return None

    def _all_waiters(self, name: str) -> Iterator[tuple[Handler, str]]:
        """Each once, with a job that it waits for, which has been given earlier."""
        seen, names = {name}, [name]
        for awaited in names:
            for waiter in self._waiters.get(awaited, {}).values():
                if waiter.name not in seen:
                    seen.add(waiter.name)
                    names.append(waiter.name)
                    yield waiter, awaited

    def _pass_on_schedules(self, job: Handler) -> None:
        if job.may_take_schedule and (first := self._jobs.get(job.options.after[0])) and first.schedule:
            job.take_schedule(first.schedule)
        givers = [job]
        for giver in givers:
            for waiter in self._waiters.get(giver.name, {}).values():
                if giver.schedule and waiter.may_take_schedule and waiter.options.after[0] == giver.name:
                    waiter.take_schedule(giver.schedule)
                    givers.append(waiter)
