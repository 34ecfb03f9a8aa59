"""`duly next`: what an expression means, and when it fires."""

import os
from datetime import UTC, datetime, tzinfo
from itertools import islice

import click

from duly.cli.output import Cell, json_option, print_json, print_table, say
from duly.cli.root import Command
from duly.cli.times import local, read_time, relative
from duly.cron import CronError
from duly.cron.notes import clock_change, surprises
from duly.cron.parser import DIALECTS, DialectName
from duly.schedule import Schedule


@click.command(
    "next",
    cls=Command,
    examples=[
        '"*/15 8-18 * * MON-FRI"',
        '"30 2 * * *" --tz Europe/Paris --from 2027-03-27',
        '"0 0 12 ? * 6L" --dialect quartz -n 3 --json',
    ],
)
@click.argument("words", metavar="EXPR", nargs=-1, required=True)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1, 100_000),
    default=5,
    metavar="N",
    help="How many times; 5 by default.",
)
@click.option("--tz", metavar="ZONE", help="The schedule's zone, such as Europe/Paris; UTC by default.")
@click.option("--from", "start", metavar="ISO", help="Start after this time instead of now.")
@click.option("--dialect", type=click.Choice(list(DIALECTS), case_sensitive=False), default="standard")
@json_option
def explain(
    words: tuple[str, ...], count: int, tz: str | None, start: str | None, dialect: DialectName, as_json: bool
) -> None:
    """Explain a schedule and list its next fire times.

    EXPR is a cron expression, a macro such as @daily, or an interval such as "@every 90m". Quote it.
    """
    try:
        schedule = Schedule(" ".join(words), tz=tz, dialect=dialect)
    except CronError:
        if not any(map(os.path.exists, words[1:])):
            raise
        raise CronError("the shell has turned `*` into file names; put the expression in quotes") from None
    now = datetime.now(UTC)
    after = now if start is None else read_time("--from", start, schedule.tz)
    times = list(islice(schedule.upcoming(after), count))
    cron = schedule.cron
    notes = surprises(cron) if cron else []
    changes = {time: note for time in times if cron and (note := clock_change(cron, time))}
    if as_json:
        remarks = {"notes": notes, "clock_changes": {time.isoformat(): changes[time] for time in changes}}
        extras = {key: value for key, value in remarks.items() if value}
        print_json({"description": schedule.describe(), "times": times, **extras})
        return
    say(schedule.describe(), "green")
    if times:
        click.echo()
        _print_times(times, schedule.tz, changes, now)
    if len(times) < count and schedule.enabled:
        notes.append("There are no later fire times.")
    if notes:
        click.echo()
    for note in notes:
        say(f"Note: {note}", "yellow")


def _print_times(times: list[datetime], zone: tzinfo, changes: dict[datetime, str], now: datetime) -> None:
    seconds = any(time.second for time in times)
    zones: dict[str, tzinfo | None] = {"UTC": UTC} if zone is UTC else {str(zone): zone, "UTC": UTC}
    if zone is UTC and now.astimezone().utcoffset() and 1 < times[0].year <= times[-1].year < 9999:
        zones["this machine"] = None
    rows: list[list[str | Cell]] = [
        [
            f"{time.astimezone(zone):%a}",
            *(local(time, shown, seconds=seconds) for shown in zones.values()),
            relative(time, now),
            Cell(changes.get(time, ""), "yellow"),
        ]
        for time in times
    ]
    print_table(["day", *zones, "when", "clock change"], rows)
