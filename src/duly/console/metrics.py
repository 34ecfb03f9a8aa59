"""Prometheus metrics: counters of what this process did, and gauges of the whole cluster."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.responses import Response

from duly.app import App
from duly.console.visit import Visit
from duly.errors import DatabaseError
from duly.records import JobStats, Run

# Not `job`, which Prometheus keeps for the scrape's own name and would rename to `exported_job`.
_LABELS = ("duly_job",)
_OUTCOMES = {"succeeded": "succeeded", "queued": "retried", "failed": "failed", "cancelled": "cancelled"}
_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 14400)
MOST_TASKS = 1000


def _gauge(name: str, meaning: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=_LABELS)
    for job, value in values.items():
        family.add_metric([job], value)
    return family


class Metrics(Collector):
    """Counts from when it is built. As a context manager, it stops on leaving."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._runs = Counter(
            "duly_runs", "Attempts that ended in this process.", (*_LABELS, "outcome"), registry=None
        )
        self._missed = Counter(
            "duly_missed_ticks", "Ticks that this process dropped.", _LABELS, registry=None
        )
        self._duration = Histogram(
            "duly_run_duration_seconds", "How long attempts took.", _LABELS, registry=None, buckets=_SECONDS
        )
        self._lateness = Histogram(
            "duly_run_lateness_seconds",
            "From a run's scheduled time to the start of its first attempt.",
            _LABELS,
            registry=None,
            buckets=_SECONDS,
        )
        self._task_successes: dict[str, float] = {}
        self._registry = CollectorRegistry()  # Not the global one: a program may have several apps.
        self._registry.register(self)
        app.on_run(self._count_attempt)
        app.on_missed(self._count_missed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._app.remove_hook(self._count_attempt)
        self._app.remove_hook(self._count_missed)

    async def _count_attempt(self, run: Run) -> None:
        self._runs.labels(run.job, _OUTCOMES[run.state]).inc()
        if run.duration is not None:
            self._duration.labels(run.job).observe(run.duration)
        if run.attempt == 1 and run.started_at and run.origin != "backfill":
            self._lateness.labels(run.job).observe(max((run.started_at - run.at).total_seconds(), 0))
        if run.kind == "task" and run.state == "succeeded" and run.finished_at:
            self._task_successes[run.job] = run.finished_at.timestamp()

    async def _count_missed(self, run: Run) -> None:
        self._missed.labels(run.job).inc(run.count)

    def collect(self) -> Iterator[Metric]:
        app, live = self._app, None
        jobs: list[JobStats] = []
        with suppress(DatabaseError):  # The rest is needed most while the database is down.
            jobs, live = app.stats(), sum(process.alive for process in app.processes())
        yield GaugeMetricFamily("duly_database_up", "Whether the database answered.", live is not None)
        yield GaugeMetricFamily("duly_healthy", "Whether /healthz passes.", app.health().ok)
        if live is not None and jobs:
            yield GaugeMetricFamily("duly_processes", "Processes with a live lease.", live)

        blocked: dict[str, float] = {job.job: job.blocked for job in jobs}
        for task in app.schedules(kind="task", limit=MOST_TASKS, upcoming=0):
            blocked[task.name] = bool(task.blocked)
        yield _gauge("duly_blocked_schedules", "Schedules that are blocked.", blocked)
        yield from self._job_gauges(jobs)

        for name in blocked:  # `increase` misses the first event of a series that did not start at zero.
            self._missed.labels(name)
            for outcome in _OUTCOMES.values():
                self._runs.labels(name, outcome)
        for counter in (self._runs, self._missed, self._duration, self._lateness):
            for family in counter.collect():
                family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
                yield family

    def _job_gauges(self, jobs: list[JobStats]) -> Iterator[Metric]:
        now = self._app.now()
        yield _gauge("duly_queue_depth", "Runs that wait for a slot.", {job.job: job.queued for job in jobs})
        yield _gauge(
            "duly_queue_age_seconds",
            "How long the oldest of those has been due.",
            {job.job: max((now - (job.oldest_due_at or now)).total_seconds(), 0) for job in jobs},
        )
        yield _gauge("duly_running_runs", "Runs under way.", {job.job: job.running for job in jobs})
        yield _gauge(
            "duly_failed_runs", "Runs that are out of attempts.", {job.job: job.failed for job in jobs}
        )
        yield _gauge(
            "duly_last_success_timestamp_seconds",
            "When it last succeeded.",
            self._task_successes
            | {job.job: job.last_success_at.timestamp() for job in jobs if job.last_success_at},
        )

    def scrape(self, visit: Visit) -> Response:
        encode, content_type = choose_encoder(visit.request.headers.get("accept", ""))
        return Response(encode(self._registry), headers={"Content-Type": content_type})
