"""`manage.py duly ...`: the `duly` command, for the project's app."""

import os
import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from duly.cli import main
from duly.contrib.django.project import app


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run, inspect and operate the project's tasks and jobs."

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has acted on these two already, and every other word is duly's.
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        main(parser.parse_known_args(argv[2:])[1], app=app, prog_name=f"{os.path.basename(argv[0])} duly")

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        try:
            with (
                redirect_stdout(options.get("stdout") or sys.stdout),
                redirect_stderr(options.get("stderr") or sys.stderr),
            ):
                main(args, app=app, prog_name="duly")
        except SystemExit as end:
            if end.code:
                raise CommandError(f"`duly` ended with status {end.code}", returncode=end.code) from None
