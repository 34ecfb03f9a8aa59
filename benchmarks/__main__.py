"""Runs the benchmarks, and writes their figures into docs/performance.md."""

from importlib import import_module

import click

from benchmarks import page

SUITES = ("engine", "rules", "tasks", "jobs", "arguments", "scale", "console", "cli", "soak")


@click.command(help=__doc__)
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
def main(suites: tuple[str, ...]) -> None:
    for suite in suites or SUITES:
        results = []
        for result in import_module(f"benchmarks.{suite}").measure():
            results.append(result)
            click.echo(" | ".join(filter(None, page.cells(result))))
        page.write_table(suite, results)
    page.draw_chart()


main()
