"""The `duly` command."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from duly.cli.output import complain
from duly.cli.root import root
from duly.cron import CronError
from duly.errors import ConfigError, DatabaseError, NotFound

if TYPE_CHECKING:
    from duly.app import App

__all__ = ["main"]

FAILED, BAD_INPUT = 1, 2


def main(
    args: Sequence[str] | None = None, *, app: "App | None" = None, prog_name: str | None = None
) -> NoReturn:
    """Run one command and exit. With `app`, the commands act on it and take no APP argument."""
    try:
        status = root.main(args, prog_name, obj=app, standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = BAD_INPUT
    except click.UsageError as error:
        where = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        message = " ".join(error.format_message().split())
        complain(message + "." * (message[-1] not in ".?)") + where)
        status = BAD_INPUT
    except (CronError, ConfigError, NotFound) as error:
        for fault in getattr(error, "faults", [error]):
            complain(str(fault))
        status = BAD_INPUT
    except (DatabaseError, click.ClickException) as error:
        complain(" ".join(str(error).split()))
        status = FAILED
    except click.Abort:
        complain("interrupted")
        status = FAILED
    except Exception as error:  # Such as from the app's `lifespan`.
        from duly.cli.tracebacks import users_traceback

        if not (text := users_traceback(error)):
            raise
        click.echo(text, err=True)
        status = FAILED
    sys.exit(status or 0)
