"""`duly migrate`."""

import click

from duly.cli.output import say
from duly.cli.target import Target, app_command


@app_command("APP", "APP --sql > upgrade.sql")
@click.option("--sql", is_flag=True, help="Print the statements instead of running them.")
def migrate(target: Target, sql: bool) -> None:
    """Make duly's tables, or bring them up to date.

    An app does this itself when it starts, unless it has migrate=False.
    """
    statements = target.app.migrate(dry_run=sql)
    where = target.app.database_label or "the database"
    if not statements:
        say(f"The tables in {where} are up to date.", err=sql)
    elif sql:
        click.echo("".join(f"{statement};\n" for statement in ["BEGIN", *statements, "COMMIT"]), nl=False)
    else:
        say(f"Brought the tables in {where} up to date.")
