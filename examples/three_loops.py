"""Three schedules on one event loop, with one shutdown event and no `App`.

    pip install holidays
    python examples/three_loops.py [CONFIG.toml]

The file may set `reconciliation_schedule` to any schedule, or to "disabled".
"""

import asyncio
import logging
import signal
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path

import holidays

from duly import CronError, Schedule, Tick, run_scheduled_loop

log = logging.getLogger("three_loops")


async def settle(tick: Tick) -> None:
    log.info("settling the trades of %s", tick.local_time.date())


async def reconcile(tick: Tick) -> None:
    log.info("checking the entries after %s, up to %s", tick.since, tick.at)


async def report(tick: Tick) -> None:
    log.info("reporting on the day up to %s", tick.at)


async def serve(config: Mapping[str, str], shutdown: asyncio.Event) -> None:
    # All three are read first, so that a bad one is an error before anything has run.
    settlement = Schedule(
        "0 0 16 * * Mon-Fri (Europe/London)", open_on=holidays.UK(subdiv="ENG").is_working_day
    )
    reconciliation = Schedule(config.get("reconciliation_schedule", "*/15 * * * *"))
    daily = Schedule.from_env("MMLP_CRON_SCHEDULE", legacy_hour="MMLP_CRON_HOUR_UTC", default="0 0 6 * * *")

    async with asyncio.TaskGroup() as loops:
        for name, schedule, job in (
            ("settlement", settlement, settle),
            ("reconciliation", reconciliation, reconcile),
            ("report", daily, report),
        ):
            log.info("%s: %s", name, schedule.describe())
            loops.create_task(run_scheduled_loop(name, schedule, shutdown, job))


async def main(config: Mapping[str, str]) -> None:
    shutdown = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, shutdown.set)
    await serve(config, shutdown)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        asyncio.run(main(tomllib.loads(Path(sys.argv[1]).read_text()) if sys.argv[1:] else {}))
    except CronError as error:
        sys.exit(str(error))
