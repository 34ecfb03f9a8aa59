"""`duly exec`: one task, job or crontab line, now."""

import json
from datetime import UTC
from typing import Any

import click

from duly.cli import logs
from duly.cli.target import Target, app_command, env_file_option
from duly.cli.times import read_time
from duly.cli.viewing import zone_of
from duly.errors import ConfigError
from duly.runtime.calling.logs import flush, log


@app_command(
    "APP invoice_run",
    "APP invoice_run --at 2027-02-01T02:00",
    """APP send_mail --kwargs '{"to": "ops@example.com"}'""",
    "./crontab backup",
    name="exec",
    purpose="inspect",
    runs_code=True,
)
@click.argument("name")
@click.option("--at", metavar="TIME", help="Run it for the tick at this time, in the schedule's zone.")
@click.option("--kwargs", "arguments", metavar="JSON", help="Arguments for a task or job, as an object.")
@env_file_option
@logs.format_option
@logs.level_option
def execute(
    target: Target, name: str, at: str | None, arguments: str | None, log_format: str, log_level: str
) -> int:
    """Run one task, job or crontab line now, in the foreground.

    It makes one attempt, with no database or daemon, and exits with its status. Nothing is recorded. It
    ignores a pause, and any run that is under way elsewhere.
    """
    app, crontab = target.app, target.crontab
    if crontab and arguments is not None:
        raise ConfigError("--kwargs is for a Python app, and this is a crontab")
    time = None
    if at is not None:
        zones = {info.name: zone_of(info) for info in app.declarations(upcoming=0)}
        time = read_time("--at", at, zones.get(name, UTC))
    logs.start_logging(log_format, log_level)
    if crontab:
        execution = crontab.execute(name, time)
    else:
        execution = app.execute(name, at=time, kwargs=_read_arguments(arguments))
    extra = {"job": name, "run_id": None, "duration": execution.seconds}
    if failure := execution.failure:
        message = "%s failed after %.3f s: %s"
        log.error(message, name, execution.seconds, failure.summary, failure=failure, extra=extra)
    else:
        log.info("%s succeeded in %.3f s", name, execution.seconds, extra=extra)
    flush()
    return execution.status


def _read_arguments(text: str | None) -> dict[str, Any]:
    try:
        arguments = json.loads("{}" if text is None else text)
    except ValueError as error:
        raise ConfigError(f"--kwargs is not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ConfigError("""--kwargs must be a JSON object, such as '{"to": "ops@example.com"}'""")
    return arguments
