"""`duly status`: a probe. It exits with 0 only if it has seen that the jobs are being run."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import click

from duly.cli.output import (
    Cell,
    as_dict,
    counted,
    json_option,
    print_json,
    print_table,
    say,
    state_cell,
    warn,
)
from duly.cli.target import Target, app_command
from duly.cli.times import relative, span
from duly.cli.viewing import nobody_runs, some_names
from duly.records import JobStats, JobStatus, ProcessInfo, Run

_MOST_FAILURES_EXPLAINED = 20
_LONGEST_ROLLOUT = 3600


@app_command("APP", "APP --json", only_looks=True)
@json_option
def status(target: Target, as_json: bool) -> int:
    """Show the processes and jobs, and whether all is well.

    It exits with 1 if no process is alive, a job is blocked, or a run has failed or was missed and no
    success has followed. A paused job is shown, and is no problem.
    """
    app, deployment = target.app, target.crontab and target.crontab.deployment
    processes, jobs, now = app.processes(), {job.job: job for job in app.job_status()}, app.now()
    # A job that has been retired has only its history left.
    stats = [stats for stats in app.stats() if stats.job in jobs or stats.running]
    standing_by = [*deployment.standing_by] if deployment else []
    problems = [*_problems(target, [*jobs.values()])]
    if as_json:
        print_json(
            {
                "problems": problems,
                "processes": [as_dict(p) | {"stands_by": p.id in standing_by} for p in processes],
                "jobs": [as_dict(job) | {"paused": _state(jobs.get(job.job)) == "paused"} for job in stats],
            }
        )
        return int(bool(problems))
    if processes:
        _print_processes(processes, standing_by, now)
        click.echo()
    _print_jobs(stats, jobs, now)
    for problem in problems:
        warn(problem)
    if not problems:
        paused = [name for name, job in jobs.items() if job.paused]
        say(f"No problems.{f' Paused: {some_names(paused)}.' if paused else ''}", err=True)
    return int(bool(problems))


def _problems(target: Target, jobs: list[JobStatus]) -> Iterator[str]:
    app, crontab = target.app, target.crontab
    deployment = crontab and crontab.deployment
    if app.database_label is None:
        yield _nothing_to_see(target)
    elif idle := nobody_runs(app):
        yield idle  # It blocks every job.
    else:
        if crontab and crontab.has_unread_changes:
            yield (
                f"{crontab.path} has changes that no running process has read; "
                "send duly SIGHUP, or run it with --watch"
            )
        if deployment and deployment.standing_by and deployment.seconds_in_force > _LONGEST_ROLLOUT:
            yield (
                f"{some_names([*deployment.standing_by])} still has another version than the one in force "
                f"for {span(deployment.seconds_in_force)}, from {deployment.in_force.source}; "
                "give it the same file or, if it is a different crontab, another --app-name"
            )
        names_by_reason = defaultdict(list)
        for job in jobs:
            if job.blocked:
                names_by_reason[job.blocked].append(f"`{job.job}`")
        for reason, names in names_by_reason.items():
            yield f"{some_names(names)} {'is' if len(names) == 1 else 'are'} blocked: {reason}"
    failed = [job for job in jobs if job.failed_run is not None and not job.paused]
    for job in failed[:_MOST_FAILURES_EXPLAINED]:
        run = app.get_run(job.failed_run or 0)
        if run.state != "missed" or not job.blocked:  # Otherwise it has just been said why.
            yield _explain_failure(run)
    if others := len(failed[_MOST_FAILURES_EXPLAINED:]):
        yield f"runs of {counted(others, 'more job')} have failed or were missed; see `runs --state failed`"


def _nothing_to_see(target: Target) -> str:
    if target.crontab and not target.app.database_is_named:
        return (
            "with no database, nothing shows whether this crontab is running; "
            "give the same --database to `run` and to `status`"
        )
    return (
        f"`{target.app.name}` has no jobs, and nothing shows whether its tasks are running; "
        "run it with --console, and probe /healthz"
    )


def _explain_failure(run: Run) -> str:
    if run.state == "missed":
        tick = run.at.isoformat(" ")
        return f"`{run.name}` missed its tick of {tick} and has not succeeded since; `trigger` runs it now"
    error = (run.error or "").partition("\n")[0][:200]
    return (
        f"`{run.name}` failed in run {run.id} and has not succeeded since ({error}); "
        "`show` has the details, `retry` runs it again, and `cancel` dismisses it"
    )


def _state(job: JobStatus | None) -> str:
    if job is None:
        return "removed"
    return "paused" if job.paused else "blocked" if job.blocked else "failing" if job.failed_run else "ok"


def _print_processes(processes: list[ProcessInfo], standing_by: list[str], now: datetime) -> None:
    rows: list[list[str | Cell]] = [
        [
            process.id,
            state_cell("stands by" if process.id in standing_by else "alive" if process.alive else "lost"),
            relative(process.started_at, now),
            relative(process.seen_at, now),
            f"{process.running} of {process.concurrency}",
            ", ".join(process.queues or ["all"]),
        ]
        for process in processes
    ]
    print_table(["process", "state", "started", "seen", "running", "queues"], rows)


def _print_jobs(stats: list[JobStats], jobs: dict[str, JobStatus], now: datetime) -> None:
    rows: list[list[str | Cell]] = [
        [
            job.job,
            state_cell(_state(jobs.get(job.job))),
            *map(str, (job.queued, job.running, job.failed)),
            *(relative(time, now) if time else "" for time in (job.oldest_due_at, job.last_success_at)),
        ]
        for job in stats
    ]
    print_table(["job", "state", "queued", "running", "failed", "oldest due", "last success"], rows)
