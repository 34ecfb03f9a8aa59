"""`duly check`: is the app valid, and what will it do?"""

from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

import click

from duly.cli.output import counted, json_option, print_json, print_table, say, warn
from duly.cli.target import Target, app_command, env_file_option, no_garbage_collection
from duly.cli.times import local_and_relative
from duly.cli.viewing import schedule_text, zone_of
from duly.crontab import Entry
from duly.errors import ConfigError
from duly.records import ScheduleInfo
from duly.schedule import Schedule
from duly.schedule.notes import coming_clock_changes, surprises


class _Checked(NamedTuple):
    info: ScheduleInfo
    entry: Entry | None  # if it is a crontab's line
    schedule: Schedule | None
    notes: list[str]


@app_command("APP", "APP --strict --json", "./crontab", "/etc/crontab", purpose="inspect")
@click.option("--strict", is_flag=True, help="Exit with 1 if there is any warning.")
@env_file_option
@json_option
@no_garbage_collection()
def check(target: Target, strict: bool, as_json: bool) -> int:
    """Validate and list the schedules, and run nothing.

    It touches no database, and warns of schedules that may not do what they seem to.
    """
    now = target.app.now()
    checked = _examine(target, now)
    warnings = [*target.crontab.warnings] if target.crontab else []
    for info, entry, _, notes in checked:
        warnings += [f"{entry.place if entry else info.name}: {note}" for note in notes]
    if not checked:
        warnings.append("nothing is declared, so nothing would run")
    if as_json:
        print_json([_json(item) for item in checked])
    else:
        _print(checked, now)
    for warning in warnings:
        warn(warning)
    if not as_json:
        say(f"{counted(len(checked), 'schedule')} checked, {counted(len(warnings), 'warning')}.", err=True)
    return int(strict and bool(warnings))


def _examine(target: Target, now: datetime) -> list[_Checked]:
    declared = {info.name: info for info in target.app.declarations()}
    if broken := [f"`{name}`: {info.blocked}" for name, info in declared.items() if info.blocked]:
        raise ConfigError("; ".join(broken))
    entries = target.crontab.entries if target.crontab else {}
    checked, notes = [], {}
    for name in entries or declared:
        info, entry = declared[name], entries.get(name)
        schedule = entry.schedule if entry else Schedule(info.schedule) if info.schedule else None
        if info.schedule not in notes:  # By text, since `*/7` gets a note and its equal as a list does not.
            notes[info.schedule] = (
                [*surprises(schedule), *coming_clock_changes(schedule, now)] if schedule else []
            )
        checked.append(_Checked(info, entry, schedule, notes[info.schedule]))
    return checked


def _print(checked: list[_Checked], now: datetime) -> None:
    meaning, when = cache(Schedule.describe), cache(partial(local_and_relative, now=now))
    rows = [
        [
            info.name,
            entry.when if entry else schedule_text(info),
            when(info.next_at, zone_of(info)) or ("ended" if schedule and schedule.enabled else ""),
            meaning(schedule) if schedule and schedule.enabled else "",
            (entry and entry.command.user) or "",
            entry.command.summary() if entry else "",
        ]
        for info, entry, schedule, _ in checked
    ]
    print_table(["name", "schedule", "next", "meaning", "user", "command"], rows)


def _json(item: _Checked) -> dict[str, object]:
    info, entry = item.info, item.entry
    found: dict[str, object] = {"name": info.name, "schedule": info.schedule, "next": info.next_at}
    optional: dict[str, object] = {"notes": item.notes}
    if entry:
        found["command"] = entry.command.text
        if not entry.schedule.enabled:
            found["schedule"] = entry.when
        optional |= {"user": entry.command.user, "stdin": entry.command.stdin}
    return found | {key: value for key, value in optional.items() if value}
