"""The APP argument, which most commands share."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

import click
from click.shell_completion import CompletionItem

from duly.app import App
from duly.cli.importing import import_app, is_bound_in, split_app
from duly.cli.output import warn
from duly.cli.root import Command
from duly.crontab import Crontab
from duly.crontab.table import Purpose
from duly.errors import ConfigError


class CrontabOption(click.Option):
    """An option that is passed to `Crontab`, and means nothing for another kind of APP."""


_APP = click.Argument(["app"], shell_complete=lambda ctx, param, text: [CompletionItem(text, type="file")])
_DATABASE = click.Option(
    ["--database"], metavar="URL", help="sqlite:///FILE or postgresql://...; it overrides DULY_DATABASE_URL."
)
_READING = [
    CrontabOption(
        ["--system/--no-system"],
        default=None,
        help="Crontab: whether a user's name comes before each command.",
    ),
    CrontabOption(
        ["--spool/--no-spool"],
        default=None,
        help="Crontab: whether each file is named after the user that its commands run as.",
    ),
    CrontabOption(
        ["--seconds/--no-seconds"],
        default=None,
        help="Crontab: whether six or seven fields mean seconds first.",
    ),
    CrontabOption(
        ["--percent"],
        type=click.Choice(["stdin", "literal"]),
        help="Crontab: whether a bare % starts the command's input, as in cron, or is just a character.",
    ),
    CrontabOption(
        ["--app-name"],
        metavar="NAME",
        help="Crontab: its name in the database; the file's by default.",
    ),
]
env_file_option = click.option(
    "--env-file",
    "env_files",
    cls=CrontabOption,
    multiple=True,
    metavar="FILE",
    help="Crontab: a file of NAME=value lines for the commands. It may be repeated.",
)


@dataclass(frozen=True)
class Target:
    app: App
    crontab: Crontab | None = None


class AppCommand(Command):
    """Loads APP, or takes the app that `main` was given, and passes it to the callback as `target`."""

    def __init__(
        self, *args: Any, purpose: Purpose, runs_code: bool, only_looks: bool, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._purpose = purpose
        self._runs_code = runs_code
        self._only_looks = only_looks

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, help_option = super().get_params(ctx)
        every = [_APP, *own, _DATABASE, *_READING, help_option]
        if ctx.obj is None:
            return every
        return [param for param in every if param is not _APP and not isinstance(param, CrontabOption)]

    def invoke(self, ctx: click.Context) -> Any:
        options = {
            p: ctx.params.pop(p.name or "") for p in self.get_params(ctx) if isinstance(p, CrontabOption)
        }
        given = {option: value for option, value in options.items() if value not in (None, ())}
        if self._runs_code and os.getpid() == 1:
            from duly.cli.init import fork_under_init

            fork_under_init()
        # What the user's module prints as it loads must not end up in our tables or JSON.
        quiet = nullcontext() if self._runs_code else redirect_stdout(sys.stderr)
        text, target = ctx.params.pop("app", ""), None if ctx.obj is None else Target(ctx.obj)
        if ctx.params.get("watch") and (target or not _is_crontab(text)):
            from duly.cli import logs, watching

            if not watching.is_watched():
                logs.start_logging(ctx.params["log_format"], ctx.params["log_level"])
                return watching.restart_on_changes(sys.argv[0] if target else split_app(text)[0])

        def is_meant(app: App) -> bool | None:
            """The module may use an app while it is being imported, before we know which one it has."""
            return app is target.app if target else is_bound_in(text, app) or None

        with App.standalone(ctx.params.pop("database"), is_meant=is_meant):
            with quiet:
                ctx.params["target"] = target = target or self._load(text, given)
            if self._only_looks or ctx.params.get("dry_run"):
                target.app.refuse_old_tables()
            return super().invoke(ctx)

    def _load(self, text: str, given: dict[CrontabOption, Any]) -> Target:
        if _is_crontab(text):
            settings = {option.name or "": value for option, value in given.items()}
            with no_garbage_collection():
                crontab = Crontab("/dev/stdin" if text == "-" else text, purpose=self._purpose, **settings)
            if crontab.faults:
                warn(f"{crontab.faults[0]}. `check` lists every fault; this goes by the lines last read")
            return Target(crontab.app, crontab)
        app = import_app(text)
        if given:
            raise ConfigError(f"{next(iter(given)).opts[0]} is for crontab files, and `{text}` is Python")
        return Target(app)


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """For work that makes many objects and keeps them: the collector would search them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _is_crontab(path: str) -> bool:
    if os.path.isdir(path):
        return not os.path.exists(os.path.join(path, "__init__.py"))
    return path == "-" or (os.path.exists(path) and not path.endswith(".py"))


def app_command(
    *examples: str,
    name: str | None = None,
    purpose: Purpose = "operate",
    runs_code: bool = False,
    only_looks: bool = False,
) -> Callable[[Callable[..., Any]], AppCommand]:
    return click.command(
        name, cls=AppCommand, examples=examples, purpose=purpose, runs_code=runs_code, only_looks=only_looks
    )
