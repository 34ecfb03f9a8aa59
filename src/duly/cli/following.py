"""`duly logs`."""

import time

import click

from duly.app import App
from duly.cli.output import say
from duly.cli.target import Target, app_command
from duly.errors import ConfigError
from duly.records import Run
from duly.runtime.calling.notes import added_to

_POLL_SECONDS = 0.5
_UNFINISHED = ("queued", "running")


@app_command("APP invoice_run", "APP 1042 -f", only_looks=True)
@click.argument("which", metavar="NAME|RUN_ID")
@click.option(
    "-f", "--follow", is_flag=True, help="Go on printing until the run ends; with NAME, for later runs too."
)
def logs(target: Target, which: str, follow: bool) -> None:
    """Print what a run has logged, or the latest run of a job."""
    app, printer = target.app, _Printer()
    name = (
        None if which.isdecimal() and which not in {i.name for i in app.declarations(upcoming=0)} else which
    )
    if name and app.get_schedule(name, upcoming=0).kind == "task":
        raise ConfigError(f"`{name}` is a task, and only jobs keep their output")
    run = _latest_started(app, name) if name else app.get_run(int(which))
    if run:
        printer.show(run)
    if not (follow or printer.has_printed):
        say(f"Run {run.id} has no output." if run else f"No run of {name} has started.", err=True)
    while follow and (name or (run and run.state in _UNFINISHED)):
        time.sleep(_POLL_SECONDS)
        if name and not (run and run.state in _UNFINISHED):
            later = [r for r in app.runs(name) if r.attempt and r.id > (run.id if run else 0)]
            run = later[-1] if later else run
        if run:
            printer.show(run := app.get_run(run.id))


def _latest_started(app: App, name: str) -> Run | None:
    states = ("running", "succeeded", "failed", "cancelled")
    runs = [*app.runs(name), *(run for state in states for run in app.runs(name, state, limit=1))]  # type: ignore[arg-type]
    return max((run for run in runs if run.attempt), key=lambda run: run.id, default=None)


class _Printer:
    """Prints each part of a run's output once, however often it is shown the run."""

    def __init__(self) -> None:
        self._printed: dict[tuple[int, int], str] = {}  # by run and attempt
        self._ended: set[tuple[int, int]] = set()
        self.has_printed = False

    def show(self, run: Run) -> None:
        self._printed = {key: text for key, text in self._printed.items() if key[0] == run.id}
        for attempt in run.attempts:
            if (run.id, attempt.number) not in self._ended:
                self._ended.add((run.id, attempt.number))
                self._print(run, attempt.number, attempt.output or "")
                if attempt.error:
                    say(
                        f"Run {run.id}, attempt {attempt.number}, ended with: {attempt.error}",
                        "red",
                        err=True,
                    )
        if run.state == "running" and run.output:
            self._print(run, run.attempt, run.output)

    def _print(self, run: Run, attempt: int, output: str) -> None:
        before = self._printed.get((run.id, attempt), "")
        if text := added_to(before, output) if output else "":
            if not before:
                say(f"Run {run.id} of {run.name}, attempt {attempt}:", err=True)
            for line in text.removeprefix("\n" * bool(before and before[-1] != "\n")).splitlines():
                say(line)
            self._printed[run.id, attempt], self.has_printed = output, True
