"""`duly check`: is the app valid, and what will it do?"""

from datetime import datetime
from functools import cache

import click

from duly.cli.output import counted, json_option, print_json, print_table, say, warn
from duly.cli.target import Target, app_command
from duly.cli.times import local_and_relative
from duly.cli.viewing import schedule_text, zone_of
from duly.cron.notes import coming_clock_changes, surprises
from duly.crontab import Entry
from duly.errors import ConfigError
from duly.records import ScheduleInfo
from duly.schedule import Schedule


@app_command("APP", "APP --strict --json", "./crontab", "--system /etc/crontab")
@click.option("--strict", is_flag=True, help="Exit with 1 if there is any warning.")
@json_option
def check(target: Target, strict: bool, as_json: bool) -> int:
    """Validate and list the schedules, and run nothing.

    It touches no database, and warns of schedules that may not do what they seem to.
    """
    app, crontab = target.app, target.crontab
    declared, now = app.declarations(), app.now()
    if broken := [f"`{info.name}`: {info.blocked}" for info in declared if info.blocked]:
        raise ConfigError("; ".join(broken))
    entries = crontab.entries if crontab else {}
    if crontab:
        by_name = {info.name: info for info in declared}
        declared = [by_name[name] for name in entries]
    notes = cache(lambda text: _notes(text, now))
    if as_json:
        print_json([_json(info, entries.get(info.name), notes(info.schedule)) for info in declared])
    else:
        meaning = cache(lambda text: Schedule(text).describe() if text else "")
        rows = [
            [
                info.name,
                schedule_text(info) if entry is None else entry.when,
                local_and_relative(info.next_at, zone_of(info), now),
                meaning(info.schedule) if entry is None or info.next_at else "",
                (entry and entry.command.user) or "",
                entry.command.summary() if entry else "",
            ]
            for info in declared
            for entry in [entries.get(info.name)]
        ]
        print_table(["name", "schedule", "next", "meaning", "user", "command"], rows)
    warnings = [*crontab.warnings] if crontab else []
    for info in declared:
        subject = entries[info.name].place if crontab else info.name
        warnings += [f"{subject}: {note}" for note in notes(info.schedule)]
    if not declared:
        warnings.append("nothing is declared, so nothing would run")
    for warning in warnings:
        warn(warning)
    if not as_json:
        say(f"{counted(len(declared), 'schedule')} checked, {counted(len(warnings), 'warning')}.", err=True)
    return int(strict and bool(warnings))


def _notes(text: str | None, now: datetime) -> list[str]:
    cron = Schedule(text).cron if text else None
    return [*surprises(cron), *coming_clock_changes(cron, now)] if cron else []


def _json(info: ScheduleInfo, entry: Entry | None, notes: list[str]) -> dict[str, object]:
    found: dict[str, object] = {"name": info.name, "schedule": info.schedule, "next": info.next_at}
    optional: dict[str, object] = {"notes": notes}
    if entry:
        found["command"] = entry.command.text
        if not entry.schedule.enabled:
            found["schedule"] = entry.when
        optional |= {"user": entry.command.user, "stdin": entry.command.stdin}
    return found | {key: value for key, value in optional.items() if value}
