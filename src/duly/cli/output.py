"""Printing: tables and colour on a terminal, plain text in a pipe, and JSON."""

import os
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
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
    "ok": "green",
    "failing": "red",
    "alive": "green",
    "stands by": "yellow",
    "lost": "red",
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
    """Empty columns are left out."""
    columns = [
        [Cell(heading.upper()), *map(_cell, values)] for heading, *values in zip(headings, *rows, strict=True)
    ]
    if columns := [column for column in columns if any(cell.text for cell in column[1:])]:
        (_print_on_terminal if sys.stdout.isatty() else _print_plain)(columns)


def _print_on_terminal(columns: list[list[Cell]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bright_blue")
    for heading, *_ in columns:
        table.add_column(heading.text, overflow="fold")
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*(Text(cell.text, cell.colour or "") for cell in row))
    Console().print(table)


def _print_plain(columns: list[list[Cell]]) -> None:
    """One whole line for each row, for `grep`. Rich would wrap them, and takes seconds over a long list."""
    widths = [min(max(len(cell.text) for cell in column), _WIDEST_PADDED) for column in columns]
    padded = (
        [cell.text.ljust(width) for cell in column] for column, width in zip(columns, widths, strict=True)
    )
    click.echo("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def _cell(value: str | Cell) -> Cell:
    if isinstance(value, str):
        return Cell(printable(value))
    return Cell(printable(value.text), value.colour if value.text else None)
