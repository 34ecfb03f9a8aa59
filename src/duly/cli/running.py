"""`duly run` and `duly console`: the commands that go on until they are stopped."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from types import ModuleType

import click

from duly.app import App
from duly.cli import logs
from duly.cli.crontab_signals import CrontabSignals
from duly.cli.output import counted
from duly.cli.target import CrontabOption, Target, app_command, env_file_option
from duly.cli.times import local_and_relative
from duly.cli.viewing import zone_of
from duly.crontab.options import read_seconds
from duly.errors import ConfigError
from duly.runtime.calling.logs import log

_MOST_ANNOUNCED = 20


@app_command(
    "APP",
    "APP --console 8000",
    "APP --database postgresql://db/app --log-format json",
    "./crontab --percent literal",
    purpose="run",
    runs_code=True,
)
@click.option("--watch", is_flag=True, help="Restart the app, or reload the crontab, when its files change.")
@click.option("--console", "address", metavar="[HOST:]PORT", help="Also serve the web console.")
@logs.format_option
@logs.level_option
@click.option(
    "--grace",
    cls=CrontabOption,
    type=read_seconds,
    metavar="TIME",
    help="Crontab: how long a stop waits for commands before it sends TERM; no limit by default.",
)
@click.option(
    "--kill-after",
    cls=CrontabOption,
    type=read_seconds,
    metavar="TIME",
    help="Crontab: how long a command has between TERM and KILL; 1s by default.",
)
@env_file_option
def run(target: Target, watch: bool, address: str | None, log_format: str, log_level: str) -> int:
    """Run the schedules until Ctrl-C or SIGTERM.

    Each run is logged on standard error. SIGHUP reloads a crontab.
    """
    app, crontab = target.app, target.crontab
    if watch and crontab and crontab.is_pipe:
        raise ConfigError("--watch needs a file, and a pipe cannot be read twice")
    signals = crontab and CrontabSignals(crontab, watch=watch)
    web = None if address is None else _console()
    logs.start_logging(log_format, log_level)

    @asynccontextmanager
    async def beside() -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if web:
                await stack.enter_async_context(web.serving(app, address))
            if signals:
                await stack.enter_async_context(signals.serving())
            _announce(app)
            yield

    app.run(beside=beside, on_signal=signals.on_stop_signal if signals else None)
    return signals.status if signals else 0


def _announce(app: App) -> None:
    declared, now = app.declarations(), app.now()
    jobs = sum(info.kind == "job" for info in declared)
    where = f", stored in {label}" if (label := app.database_label) else ""
    log.info(
        "starting %s: %s and %s%s",
        app.name,
        counted(len(declared) - jobs, "task"),
        counted(jobs, "job"),
        where,
    )
    if not declared:
        log.warning("nothing is declared, so nothing will run")
    for info in declared[:_MOST_ANNOUNCED]:
        if info.next_at:
            upcoming = local_and_relative(info.next_at, zone_of(info), now)
            log.info("%s: `%s`, next at %s", info.name, info.schedule, upcoming)


@app_command("APP", "APP --bind 9000", only_looks=True)
@click.option(
    "--bind", "--port", "address", metavar="[HOST:]PORT", default="8000", help="127.0.0.1:8000 by default."
)
@logs.format_option
@logs.level_option
def console(target: Target, address: str, log_format: str, log_level: str) -> None:
    """Serve the web console, and run nothing.

    Any address but loopback needs DULY_CONSOLE_TOKEN.
    """
    web = _console()
    logs.start_logging(log_format, log_level)
    web.serve(target.app, address)


def _console() -> ModuleType:
    try:
        return import_module("duly.console")
    except ImportError as error:
        raise ConfigError(str(error)) from None
