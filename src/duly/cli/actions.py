"""The operator's actions."""

import math
import sys
from datetime import datetime
from itertools import pairwise

import click

from duly.app import App
from duly.cli.output import counted, json_option, print_json, printable, say, warn
from duly.cli.target import Target, app_command
from duly.cli.times import local, local_and_relative, read_time
from duly.cli.viewing import nobody_runs, zone_of
from duly.errors import ConfigError
from duly.records import ScheduleInfo

# Runs in one transaction: few enough that live ticks are not kept waiting for the database.
_BACKFILL_BATCH = 5000

_name_argument = click.argument("name")
_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def _report(as_json: bool, sentence: str, **facts: object) -> None:
    if as_json:
        print_json(facts)
    else:
        say(sentence)


def _schedule(target: Target, name: str) -> ScheduleInfo:
    info = target.app.get_schedule(name)
    if target.crontab and target.app.database_label is None:
        raise ConfigError(
            "with no database, a crontab's lines are known only to the process that runs them; "
            "give the same --database to `run` and to this command"
        )
    return info


def _warn_if_idle(app: App) -> None:
    if idle := nobody_runs(app):
        warn(f"{idle}, so nothing runs until one starts")


def _warn_if_unserved(app: App, name: str) -> bool:
    """A process may be alive and yet not run this job, because it is stopping or has other code or queues."""
    job = name.partition("/")[0]
    reason = nobody_runs(app) or next((one.unserved for one in app.job_status() if one.job == job), None)
    if reason:
        warn(f"`{name}` cannot start yet: {reason}")
    return reason is not None


def _report_queued(app: App, run_id: int, as_json: bool, done: str) -> None:
    run = app.get_run(run_id)
    is_unserved = _warn_if_unserved(app, run.name)
    sentence = f"{done}, but no live process is there to run it." if is_unserved else f"{done}."
    facts = {"state": run.state, "served": not is_unserved, "waiting_for": run.waiting_for}
    _report(as_json, sentence, id=run_id, name=run.name, **facts)


def _confirm(question: str) -> None:
    try:
        agreed = click.confirm(printable(question), err=True)
    except click.Abort:
        click.echo(err=True)
        raise click.ClickException(
            "there was no answer, so nothing was done; --yes skips the question"
        ) from None
    if not agreed:
        raise click.ClickException("nothing was done")


@app_command("APP invoice_run")
@_name_argument
@json_option
def trigger(target: Target, name: str, as_json: bool) -> None:
    """Run a job once now, without moving its schedule."""
    run_id = target.app.trigger(_schedule(target, name).name)
    _report_queued(target.app, run_id, as_json, f"Enqueued run {run_id} of {name}")


@app_command("APP invoice_run", "APP report/tenant-42")
@_name_argument
@json_option
def pause(target: Target, name: str, as_json: bool) -> None:
    """Stop enqueueing a schedule's ticks.

    Runs that are already enqueued go on. Pausing a job pauses its stored schedules.
    """
    target.app.pause(_schedule(target, name).name)
    _report(as_json, f"Paused {name}.", name=name, paused=True)
    _warn_if_idle(target.app)


@app_command("APP invoice_run", "APP invoice_run --reset")
@_name_argument
@click.option("--reset", is_flag=True, help="Also rewind a schedule that a wrong clock left in the future.")
@click.option(
    "--skip", is_flag=True, help='With missed="all": give the ticks of the pause no runs of their own.'
)
@json_option
def resume(target: Target, name: str, reset: bool, skip: bool, as_json: bool) -> None:
    """Go on with a paused schedule.

    The next run's period covers the pause. With missed="all", each of its ticks gets a run.
    """
    app = target.app
    app.resume(_schedule(target, name).name, reset, skip=skip)
    info = app.get_schedule(name)
    then = f"; its next tick is at {local_and_relative(info.next_at, zone_of(info), app.now())}"
    _report(
        as_json, f"Resumed {name}{then if info.next_at else ''}.", name=name, paused=False, next=info.next_at
    )
    _warn_if_unserved(app, name)


@app_command("APP invoice_run 2026-01-01 2026-07-01", "APP sync 2026-12-24T18:00 --yes", "APP sync --gaps")
@_name_argument
@click.argument("start", required=False)
@click.argument("end", required=False)
@click.option("--gaps", is_flag=True, help="Only the ticks in gaps. START may then be left out.")
@click.option("--dry-run", is_flag=True, help="Only count the runs.")
@_yes_option
@json_option
def backfill(
    target: Target,
    name: str,
    start: str | None,
    end: str | None,
    gaps: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Enqueue one more run for each past tick in a period.

    The period is after START, up to and including END or now. Both are ISO 8601, and in the schedule's
    zone unless they have an offset.
    """
    app, zone = target.app, zone_of(_schedule(target, name))
    now = app.now()
    if start is None and not gaps:
        raise click.UsageError("Give START, or --gaps")
    first = (
        read_time("START", start, zone) if start else min((since for since, _ in app.gaps(name)), default=now)
    )
    last = now if end is None else read_time("END", end, zone)
    count = app.backfill(name, first, last, dry_run=True, gaps=gaps)
    last = min(last, now)
    period = f"after {local(first, zone)}, up to {local(last, zone)}"
    if count and not dry_run:
        if not yes:
            which = (
                f"the ticks in its gaps {period}" if gaps else f"its ticks {period}, even any that have run"
            )
            _confirm(f"Enqueue {counted(count, 'run')} of {name}, for {which}?")
        count = (
            app.backfill(name, first, last, gaps=True)
            if gaps
            else _backfill_in_batches(app, name, first, last, count)
        )
        _warn_if_unserved(app, name)
    sentence = f"{'Would enqueue' if dry_run else 'Enqueued'} {counted(count, 'run')} of {name}, {period}."
    _report(as_json, sentence, name=name, runs=count, start=first, end=last, dry_run=dry_run)


def _backfill_in_batches(app: App, name: str, first: datetime, last: datetime, count: int) -> int:
    from rich.console import Console
    from rich.progress import Progress

    batches, done = math.ceil(count / _BACKFILL_BATCH), 0
    edges = [*(first + (last - first) * n / batches for n in range(batches)), last]
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Enqueueing", total=count)
        for start, end in pairwise(edges):
            try:
                done += app.backfill(name, start, end)
            except BaseException:
                if done:
                    warn(f"stopped after {counted(done, 'run')}; for the rest, START at {start.isoformat()}")
                raise
            progress.update(bar, completed=done)
    return done


@app_command("APP 1042", "APP --failed report")
@click.argument("run_id", type=int, required=False)
@click.option("--failed", metavar="NAME", help="Instead of one run, all the failed runs of this job.")
@json_option
def retry(target: Target, run_id: int | None, failed: str | None, as_json: bool) -> None:
    """Give a failed or cancelled run its attempts again.

    A run that is waiting for a later time, or for other runs or jobs, starts now.
    """
    if failed is not None and run_id is None:
        return _retry_all(target.app, _schedule(target, failed).name, as_json)
    if failed is not None or run_id is None:
        raise click.UsageError("Give either RUN_ID or --failed NAME")
    name = target.app.get_run(run_id).name
    if target.crontab and name not in {info.name for info in target.app.declarations(upcoming=0)}:
        raise ConfigError(
            f"run {run_id} is of `{name}`, a line that has been edited or removed; `trigger` its new form"
        )
    target.app.retry(run_id)
    _report_queued(target.app, run_id, as_json, f"Run {run_id} of {name} is queued again")


def _retry_all(app: App, name: str, as_json: bool) -> None:
    found: list[int] = []
    while page := app.runs(name, "failed", limit=1000, before=found[-1] if found else None):
        found += [run.id for run in page]
    retried = []
    for run_id in reversed(found):
        try:
            app.retry(run_id)
            retried.append(run_id)
        except ConfigError as error:  # It has a `unique` twin, or somebody else got there first.
            warn(str(error))
    _report(as_json, f"Queued {counted(len(retried), 'run')} of {name} again.", name=name, ids=retried)
    _warn_if_unserved(app, name)


@app_command("APP 1042")
@click.argument("run_id", type=int)
@json_option
def cancel(target: Target, run_id: int, as_json: bool) -> None:
    """Cancel a waiting or running run, or dismiss a failed one."""
    target.app.cancel(run_id)
    run = target.app.get_run(run_id)
    outcome = "has been told to stop" if run.state == "running" else f"is {run.state}"
    _report(as_json, f"Run {run_id} of {run.name} {outcome}.", id=run_id, name=run.name, state=run.state)


@app_command("APP old_report")
@_name_argument
@_yes_option
@json_option
def forget(target: Target, name: str, yes: bool, as_json: bool) -> None:
    """Delete a job that has left the code, with its history."""
    if not yes:
        _confirm(f"Delete {name} with its stored schedules and all its runs?")
    count = target.app.forget(name)
    _report(as_json, f"Forgot {name} and its {counted(count, 'run')}.", name=name, runs=count)
