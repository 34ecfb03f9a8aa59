"""The commands that read: `list`, `runs`, `show` and `gaps`. None creates or migrates a database."""

import json
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import cache

import click

from duly.app import App
from duly.cli.output import (
    Cell,
    as_dict,
    json_option,
    print_json,
    print_table,
    say,
    state_cell,
)
from duly.cli.target import Target, app_command
from duly.cli.times import local, local_and_relative, relative, took
from duly.cron.zones import find_zone
from duly.errors import NotFound
from duly.options import LARGEST_NUMBER
from duly.records import STATES, Progress, Run, ScheduleInfo, State

_LIMIT = click.IntRange(1, LARGEST_NUMBER)


def zone_of(info: ScheduleInfo) -> tzinfo:
    return find_zone(info.timezone or "UTC").tzinfo


def schedule_text(info: ScheduleInfo) -> str:
    otherwise = "its stored schedules" if info.has_stored else "on demand"
    return (info.schedule or otherwise) + " (with a calendar)" * info.calendar


def some_names(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)


def nobody_runs(app: App) -> str | None:
    """A warning if the app has jobs and no live process, which often means the wrong database."""
    if app.database_label and not any(process.alive for process in app.processes()):
        return f"no process is running `{app.name}` on {app.database_label}"
    return None


def _zones(app: App) -> Callable[[str], tzinfo]:
    @cache
    def zone(name: str) -> tzinfo:
        try:
            return zone_of(app.get_schedule(name, upcoming=0))
        except NotFound:  # Its runs have outlived it.
            return UTC

    return zone


def progress_text(progress: Progress) -> str:
    total = "" if progress.total is None else f" of {progress.total:,.12g}"
    return f"{progress.done:,.12g}{total}" + (f": {progress.note}" if progress.note else "")


def _run_json(run: Run) -> dict[str, object]:
    return as_dict(run) | {"error": run.error, "duration": run.duration}


@app_command("APP", "APP --blocked", "APP --search tenant-42 --json", name="list", only_looks=True)
@click.option("--search", metavar="TEXT", help="Only names that contain this.")
@click.option("--prefix", metavar="TEXT", help="Only names that begin with this.")
@click.option("--blocked", is_flag=True, help="Only those that are blocked.")
@click.option("-n", "--limit", type=_LIMIT, default=LARGEST_NUMBER, metavar="N", help="At most this many.")
@click.option("--after", metavar="NAME", help="Start after this name, for the next page.")
@json_option
def list_schedules(
    target: Target,
    search: str | None,
    prefix: str | None,
    blocked: bool,
    limit: int,
    after: str | None,
    as_json: bool,
) -> None:
    """List the schedules, with their last and next runs."""
    app = target.app
    found, now = (
        app.schedules(search=search, prefix=prefix, blocked=blocked, after=after, limit=limit),
        app.now(),
    )
    if as_json:
        print_json([_schedule_json(info) for info in found])
        return
    rows: list[list[str | Cell]] = [
        [
            info.name,
            info.kind,
            state_cell(
                "paused" if info.paused else "blocked" if info.blocked else "ended" if info.ended else ""
            ),
            local_and_relative(info.next_at, zone_of(info), now),
            state_cell(last.state, f" {relative(last.started_at or last.created_at, now)}")
            if (last := info.last_run)
            else "",
            schedule_text(info),
        ]
        for info in found
    ]
    print_table(["name", "kind", "state", "next", "last run", "schedule"], rows)
    names_by_reason = defaultdict(list)
    for info in found:
        if info.blocked:
            names_by_reason[info.blocked].append(info.name)
    for reason, names in names_by_reason.items():
        click.echo()
        say(f"Blocked: {some_names(names)}: {reason}.", "red")
    if not found:
        say("No schedules.", err=True)


def _schedule_json(info: ScheduleInfo) -> dict[str, object]:
    entry = as_dict(info) | {"next": info.next_at, "last_run": info.last_run and _run_json(info.last_run)}
    del entry["upcoming"]
    return entry


@app_command("APP", "APP invoice_run -n 50", "APP --state failed --json", only_looks=True)
@click.argument("name", required=False)
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only runs in this state.")
@click.option(
    "-n", "--limit", type=_LIMIT, default=100, metavar="N", help="At most this many; 100 by default."
)
@click.option("--before", type=int, metavar="ID", help="Start below this run, for the next page.")
@json_option
def runs(
    target: Target, name: str | None, state: State | None, limit: int, before: int | None, as_json: bool
) -> None:
    """List the runs of every job, or of one, newest first."""
    app = target.app
    found, now, zone = app.runs(name, state, limit, before), app.now(), _zones(app)
    only_tasks = app.database_label is None
    if name is not None and not found:
        only_tasks = app.get_schedule(name).kind == "task"  # A misspelt name must not pass for no runs.
    if as_json:
        print_json([_run_json(run) for run in found])
        return
    rows: list[list[str | Cell]] = [
        [
            str(run.id),
            run.name,
            state_cell(run.state),
            local_and_relative(run.at, zone(run.name), now),
            took(run.duration),
            "" if run.origin == "tick" else run.origin,
            str(run.attempt) if run.attempt > 1 else "",
            (run.error or "").partition("\n")[0][:200],
        ]
        for run in found
    ]
    print_table(["id", "name", "state", "at", "took", "origin", "attempts", "error"], rows)
    if not found:
        remedy = "; a crontab's lines are jobs when --database is given" if target.crontab else ""
        why = f": tasks keep no history{remedy}" if only_tasks else f" in {app.database_label}"
        say(f"No runs{why}.", err=True)
    elif len(found) == limit:
        say(f"For older runs, add --before {found[-1].id}.", err=True)


@app_command("APP 1042", only_looks=True)
@click.argument("run_id", type=int)
@json_option
def show(target: Target, run_id: int, as_json: bool) -> None:
    """Show one run, with its attempts' errors and output."""
    app = target.app
    run, now = app.get_run(run_id), app.now()
    if as_json:
        print_json(_run_json(run))
        return
    zone = _zones(app)(run.name)
    say(f"Run {run.id} of {run.name}: {run.state}", state_cell(run.state).colour)
    facts = {
        "Origin": run.origin,
        "At": local_and_relative(run.at, zone, now),
        "Since": run.count and local_and_relative(run.since, zone, now),
        "Ticks": run.count,
        "Due": run.state == "queued" and local_and_relative(run.due_at, zone, now),
        "Waiting": run.waiting_for,
        "Stopping": run.stopping and "it has been cancelled, and its handler has not ended yet",
        "Cancelled": run.cancelled_because,
        "Parent": run.parent and f"run {run.parent}",
        "Progress": run.progress and progress_text(run.progress),
        "Result": run.result is not None and json.dumps(run.result, ensure_ascii=False),
        "Queue": run.queue,
        "Process": run.state == "running" and run.process,
        "Arguments": run.kwargs and json.dumps(dict(run.kwargs), ensure_ascii=False),
    }
    for label, value in facts.items():
        if value:
            say(f"{label + ':':11}{value}")
    for attempt in run.attempts:
        click.echo()
        began = local_and_relative(attempt.started_at, zone, now)
        where = f" on {attempt.process}" if attempt.process else ""
        heading = f"Attempt {attempt.number}: {began}, {took(attempt.duration)}{where}"
        say(heading, "red" if attempt.error else "green")
        # A command's traceback would be ours, and says nothing about the command.
        details = [attempt.output, attempt.error if target.crontab else attempt.traceback or attempt.error]
        for line in "\n".join(text.rstrip() for text in details if text).splitlines():
            say(f"  {line}")
    if run.state == "running" and run.output:
        click.echo()
        say(f"Attempt {run.attempt}, so far:")
        for line in run.output.splitlines():
            say(f"  {line}")


@app_command("APP invoice_run", only_looks=True)
@click.argument("name")
@json_option
def gaps(target: Target, name: str, as_json: bool) -> None:
    """List the periods of a job whose ticks no run has covered or will."""
    found, zone = target.app.gaps(name), _zones(target.app)(name)
    if as_json:
        print_json([{"since": since, "at": at} for since, at in found])
        return
    print_table(["after", "up to"], [[local(since, zone), local(at, zone)] for since, at in found])
    say("To run them, use `backfill` with --gaps." if found else f"{name} has no gaps.", err=True)
