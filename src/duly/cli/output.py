"""Printing: tables and colour on a terminal, plain text in a pipe, and JSON."""

import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

import click

# One long cell must not widen every line.
_WIDEST_PADDED = 60
STATE_COLOURS = {
    "succeeded": "green",
    "failed": "red",
    "blocked": "red",
    "missed": "yellow",
    "cancelled": "yellow",
    "paused": "yellow",
    "running": "cyan",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def printable(text: str) -> str:
    """One line in which nothing can steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\t\xa0" else ascii(c)[1:-1] for c in text)


def paint(text: str, colour: str | None) -> str:
    """`click.echo` takes the colour off again in a pipe."""
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text


def say(text: str, colour: str | None = None, *, err: bool = False) -> None:
    click.echo(paint(printable(text), colour), err=err)


def complain(text: str) -> None:
    click.echo(f"{paint('error:', 'red')} {printable(text)}", err=True)


def warn(text: str) -> None:
    click.echo(f"{paint('warning:', 'yellow')} {printable(text)}", err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def state_cell(state: str, detail: str = "") -> Cell:
    return Cell(state + detail, STATE_COLOURS.get(state))


def as_dict(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def print_json(data: object) -> None:
    import json

    def plain(value: object) -> object:
        if isinstance(value, datetime):
            return value.isoformat()
        return dict(value) if isinstance(value, Mapping) else as_dict(value)

    click.echo(json.dumps(data, default=plain, indent=2 if sys.stdout.isatty() else None))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | Cell]]) -> None:
    """Empty columns are left out. Those that a terminal has no room for go below their row, labelled."""
    columns = [
        [Cell(heading.upper(), "bright_blue"), *map(_cell, values)]
        for heading, *values in zip(headings, *rows, strict=True)
    ]
    columns = [column for column in columns if any(cell.text for cell in column[1:])]
    widths = [max(len(cell.text) for cell in column) for column in columns]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    fitting = max(1, sum(used - 2 <= room for used in accumulate(width + 2 for width in widths)))
    paddings = [min(width, _WIDEST_PADDED) for width in widths[:fitting]]
    labels = [paint(f"{column[0].text.lower()}:", "bright_black") for column in columns[fitting:]]
    lines = []
    for number, row in enumerate(zip(*columns, strict=True)):
        padded = (paint(*cell) + " " * (n - len(cell.text)) for cell, n in zip(row, paddings, strict=False))
        lines.append("  ".join(padded).rstrip())
        below = zip(labels, row[fitting:], strict=True)
        lines += [f"    {label} {paint(*cell)}" for label, cell in below if number and cell.text]
    if lines:
        click.echo("\n".join(lines))


def _cell(value: str | Cell) -> Cell:
    if isinstance(value, str):
        return Cell(printable(value))
    return Cell(printable(value.text), value.colour if value.text else None)
