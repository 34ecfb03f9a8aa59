"""The list of commands. Each is imported when it is used, so that `duly next` starts quickly."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from duly.errors import did_you_mean

# In the order that the help lists them.
_HOMES = {
    "next": "explain:explain",
    "check": "check:check",
    "run": "running:run",
    "exec": "executing:execute",
    "console": "running:console",
    "list": "viewing:list_schedules",
    "runs": "viewing:runs",
    "show": "viewing:show",
    "logs": "following:logs",
    "gaps": "viewing:gaps",
    "status": "status:status",
    "trigger": "actions:trigger",
    "pause": "actions:pause",
    "resume": "actions:resume",
    "backfill": "actions:backfill",
    "retry": "actions:retry",
    "cancel": "actions:cancel",
    "forget": "actions:forget",
    "migrate": "migrating:migrate",
    "completion": "root:completion",
}


class Command(click.Command):
    """A command whose help ends in `examples`: what follows its name, with `APP` for the app."""

    def __init__(self, *args: Any, examples: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                if ctx.obj is None:
                    formatter.write(f"  {ctx.command_path} {example.replace('APP', 'jobs.py')}\n")
                elif "crontab" not in example:
                    formatter.write(f"  {ctx.command_path}{f' {example}'.replace(' APP', '')}\n")


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        # A host program, such as Django's manage.py, does its own completion.
        return [name for name in _HOMES if ctx.obj is None or name != "completion"]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No command is named `{name}`{did_you_mean(name, _HOMES)}")
        module, _, attribute = _HOMES[name].partition(":")
        command: click.Command = getattr(import_module(f"duly.cli.{module}"), attribute)
        return command

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        if ctx.obj is None:
            formatter.write_text("APP is a .py file, module:attribute, a crontab file or a Celery app.")
        formatter.write_text(f"`{ctx.command_path} COMMAND --help` has options and examples.")
        formatter.write_text("Exit status: 0 done, 1 failed, 2 bad usage or input.")


@click.group("duly", cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="duly", message="duly %(version)s")
def root() -> None:
    """Cron for Python that enqueues each tick once and loses none."""


@click.command(
    cls=Command,
    examples=["bash >> ~/.bashrc", "zsh >> ~/.zshrc", "fish > ~/.config/fish/completions/duly.fish"],
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that gives a shell Tab completion."""
    from click.shell_completion import shell_complete

    shell_complete(root, {}, "duly", "_DULY_COMPLETE", f"{shell}_source")
