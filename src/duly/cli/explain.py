"""`duly next`: what an expression means, and when it fires."""

import os
from datetime import UTC, datetime, tzinfo
from itertools import islice

import click

from duly.cli.output import Cell, json_option, print_json, print_table, say
from duly.cli.root import Command
from duly.cli.times import local, read_time, relative
from duly.cron import CronError
from duly.cron.dialects import DIALECTS, DialectName
from duly.cron.parser import unquote
from duly.schedule import Schedule
from duly.schedule.calendars import SHIFTS
from duly.schedule.notes import clock_change, surprises


@click.command(
    "next",
    cls=Command,
    examples=[
        '"*/15 8-18 * * MON-FRI"',
        '"30 2 * * *" --tz Europe/Paris --from 2027-03-27',
        '"0 0 12 ? * 6L" --dialect quartz -n 3 --json',
        '"RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU" --start 2027-03-02T09:00 --times 10',
        '"0 18 L * *" --open-on GB-ENG --if-closed previous',
        "- < meeting.ics",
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
@click.option("--from", "since", metavar="ISO", help="List the times after this one instead of now.")
@click.option("--dialect", type=click.Choice(list(DIALECTS), case_sensitive=False), default="standard")
@click.option("--start", metavar="ISO", help="The schedule's first date or time.")
@click.option("--end", metavar="ISO", help="The schedule's last date or time.")
@click.option("--times", metavar="N", help="Keep only the first N ticks from its start.")
@click.option("--open-on", metavar="NAME", help="A calendar, such as weekdays, US, GB-ENG or NYSE.")
@click.option("--if-closed", type=click.Choice(list(SHIFTS)), help="What a tick on a closed day does.")
@json_option
def explain(
    words: tuple[str, ...],
    count: int,
    tz: str | None,
    since: str | None,
    dialect: DialectName,
    as_json: bool,
    **terms: str | None,
) -> None:
    """Explain a schedule and list its next fire times.

    EXPR is a cron expression, a macro such as @daily, an interval such as "@every 90m", or a recurrence
    rule. Quote it, or give - to read it from standard input.
    """
    text = (
        click.open_file("-", encoding="utf-8-sig", errors="replace").read()
        if words == ("-",)
        else " ".join(words)
    )
    written = [_as_word(name, value) for name, value in terms.items() if value is not None]
    try:
        schedule = Schedule(" ".join([unquote(text), *written]), tz=tz, dialect=dialect)
    except CronError:
        if not any(map(os.path.exists, words[1:])):
            raise
        raise CronError("the shell has turned `*` into file names; put the expression in quotes") from None
    now = datetime.now(UTC)
    after = now if since is None else read_time("--from", since, schedule.tz)
    times = list(islice(schedule.upcoming(after), count))
    notes = surprises(schedule)
    changes = {time: note for time in times if (note := clock_change(schedule, time))}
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


def _as_word(name: str, value: str) -> str:
    """An option as a schedule's text has it, where no value holds a space."""
    return f"{name}={('_' if name == 'open_on' else 'T').join(value.split())}"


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
