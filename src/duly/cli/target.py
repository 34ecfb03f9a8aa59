"""The APP argument, which most commands share."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

import click
from click.shell_completion import CompletionItem

from duly.app import App
from duly.cli.importing import import_app, is_bound_in
from duly.cli.root import Command
from duly.crontab import Crontab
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
        ["--seconds/--no-seconds"], default=None, help="Crontab: whether six fields mean seconds first."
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


@dataclass(frozen=True)
class Target:
    app: App
    crontab: Crontab | None = None


class AppCommand(Command):
    """Loads APP, or takes the app that `main` was given, and passes it to the callback as `target`."""

    def __init__(self, *args: Any, runs_app: bool = False, only_looks: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._runs_app = runs_app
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
        given = {option: value for option, value in options.items() if value is not None}
        if self._runs_app and os.getpid() == 1:
            from duly.cli.init import fork_under_init

            fork_under_init()
        # What the user's module prints as it loads must not end up in our tables or JSON.
        quiet = nullcontext() if self._runs_app else redirect_stdout(sys.stderr)
        text, target = ctx.params.pop("app", ""), None if ctx.obj is None else Target(ctx.obj)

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
        if _is_crontab(path := "/dev/stdin" if text == "-" else text):
            settings = {option.name or "": value for option, value in given.items()}
            crontab = Crontab(path, to_run=self._runs_app, **settings)
            return Target(crontab.app, crontab)
        app = import_app(text)
        if given:
            raise ConfigError(f"{next(iter(given)).opts[0]} is for crontab files, and `{text}` is Python")
        return Target(app)


def _is_crontab(path: str) -> bool:
    if os.path.isdir(path):
        return not os.path.exists(os.path.join(path, "__init__.py"))
    return os.path.exists(path) and not path.endswith(".py")


def app_command(
    *examples: str, name: str | None = None, runs_app: bool = False, only_looks: bool = False
) -> Callable[[Callable[..., Any]], AppCommand]:
    return click.command(name, cls=AppCommand, examples=examples, runs_app=runs_app, only_looks=only_looks)
