"""Times the expression engine beside its peers.

Every contestant gets the same expressions and start times, and gives datetimes. Rounds are
interleaved and the best is kept, so that a busy machine slows nobody more than the others.
"""

import random
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import combinations, count, cycle, islice
from zoneinfo import ZoneInfo

import croniter
import croniter_rs
from apscheduler.triggers.cron import CronTrigger
from cronsim import CronSim

from benchmarks.harness import row
from duly import Cron, Schedule

EVERYDAY = [
    "* * * * *",
    "*/5 * * * *",
    "0 * * * *",
    "15 */6 * * *",
    "30 2 * * *",
    "0 9 * * MON-FRI",
    "*/15 8-18 * * MON-FRI",
    "0 0 * * SUN",
    "0 6,18 * * *",
    "0 0 1 * *",
]
# Rare and awkward, to show that the speed does not come from the mix above.
UNUSUAL = [
    "0 0 29 2 *",
    "0 12 L * *",
    "0 9 * * 2#3",
    "7 3 1,15 * 5",
    "0 0 1 1,4,7,10 *",
    "3-59/7 1,13 * 6-8 *",
]
OTHER_ZONES = ["America/Santiago", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Kolkata"]

ROUNDS = 25
SLOW_ROUNDS = 2  # For the pure-Python peers, which take a hundred times as long.
STEPS = 200

_random = random.Random(1)
STARTS = [
    datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=_random.uniform(0, 8 * 365 * 86400))
    for _ in range(200)
]

# A contestant does some work and says how many operations that was.
Contestant = Callable[[], int]


def race(work: str, target: float | None, contestants: dict[str, Contestant]) -> dict:
    best = dict.fromkeys(contestants, float("inf"))
    for round_ in range(ROUNDS):
        for name, contestant in contestants.items():
            if round_ < SLOW_ROUNDS or name in ("duly", "croniter-rs"):
                began = time.perf_counter()
                operations = contestant()
                best[name] = min(best[name], (time.perf_counter() - began) / operations * 1e6)
    return row(work, "µs", best, target)


def from_each_start(calls: list, starts: list[datetime] = STARTS) -> Contestant:
    def run() -> int:
        for call in calls:
            for start in starts:
                call(start)
        return len(calls) * len(starts)

    return run


def croniters(module, texts: list[str], method: str, starts: list[datetime] = STARTS) -> Contestant:
    """One parsed object, reused, with positional arguments: its fastest call that gives a datetime."""
    calls = [getattr(module.croniter(text, starts[0]), method) for text in texts]

    def run() -> int:
        for call in calls:
            for start in starts:
                call(datetime, start)
        return len(calls) * len(starts)

    return run


def search(
    work: str, target: float | None, texts: list[str], zones: list[str], *, back: bool = False
) -> dict:
    ours, theirs = ("prev_before", "get_prev") if back else ("next_after", "get_next")
    local = [start.astimezone(ZoneInfo(zones[n % len(zones)])) for n, start in enumerate(STARTS[:40])]
    contestants = {
        "duly": from_each_start([getattr(Cron(text, tz=zone), ours) for text in texts for zone in zones]),
        "croniter-rs": croniters(croniter_rs, texts, theirs),  # Always in UTC: it ignores zones.
        "croniter": croniters(croniter, texts, theirs, local),
        # cronsim cannot be given a new start, so it parses each time.
        "cronsim": from_each_start(
            [lambda t, text=text: next(CronSim(text, t, reverse=back)) for text in texts], local
        ),
    }
    if not back and texts is EVERYDAY:  # APScheduler has no backward search, `L` or `#`.
        triggers = [CronTrigger.from_crontab(text, zones[0]) for text in texts]
        contestants["APScheduler"] = from_each_start(
            [lambda t, trigger=trigger: trigger.get_next_fire_time(None, t) for trigger in triggers], local
        )
    return race(work, target, contestants)


def iterating(work: str, target: float | None, texts: list[str], zone: str) -> dict:
    def taking(iterate: Callable, starts: list[datetime]) -> Contestant:
        def run() -> int:
            for text in texts:
                for start in starts:
                    deque(islice(iterate(text, start), STEPS), maxlen=0)
            return len(texts) * len(starts) * STEPS

        return run

    local = [STARTS[0].astimezone(ZoneInfo(zone))]
    return race(
        work,
        target,
        {
            "duly": taking(lambda text, t: Cron(text, tz=zone).upcoming(t), STARTS[:3]),
            # `all_next` is faster than `get_next_n` or a loop over `get_next`.
            "croniter-rs": taking(
                lambda text, t: croniter_rs.croniter(text, t).all_next(datetime), STARTS[:3]
            ),
            "croniter": taking(lambda text, t: croniter.croniter(text, t).all_next(datetime), local),
            "cronsim": taking(CronSim, local),
        },
    )


def one_shot() -> dict:
    def asking(ask: Callable, starts: list[datetime]) -> Contestant:
        def run() -> int:
            for text in EVERYDAY:
                for start in starts:
                    ask(text, start)
            return len(EVERYDAY) * len(starts)

        return run

    few = STARTS[:20]
    return race(
        "Cron(text).next_after(t), text seen before",
        4,
        {
            "duly": asking(lambda text, t: Cron(text).next_after(t), STARTS),
            "croniter-rs": asking(lambda text, t: croniter_rs.croniter(text, t).get_next(datetime), STARTS),
            "croniter": asking(lambda text, t: croniter.croniter(text, t).get_next(datetime), few),
            "cronsim": asking(lambda text, t: next(CronSim(text, t)), few),
            "APScheduler": asking(
                lambda text, t: CronTrigger.from_crontab(text, UTC).get_next_fire_time(None, t), few
            ),
        },
    )


def everyday_texts() -> list[str]:
    """All different, though their fields recur, as they do in a real table."""
    minutes = [*map(str, range(60)), "*", "*/5", "*/10", "*/15", "0,30"]
    hours = [*map(str, range(24)), "*", "*/2", "*/6", "8-18", "9-17", "6,18"]
    days = ["* * *", "* * MON-FRI", "* * 1-5", "* * 0", "* * SAT", "1 * *", "15 * *", "1,15 * *", "1 1 *"]
    texts = [f"{minute} {hour} {day}" for minute in minutes for hour in hours for day in days]
    return [text for text in texts if text not in EVERYDAY]


def novel_texts() -> list[str]:
    """With minute and day fields that seldom recur, so that their tables have to be built."""
    minutes = [f"{a},{b},{c}" for a, b, c in combinations(range(60), 3)]
    days = cycle(f"{a},{b},{c}" for a, b, c in combinations(range(1, 32), 3))
    return [f"{minute} 6 {next(days)} * *" for minute in minutes]


def parsing(work: str, target: float | None, texts: list[str]) -> dict:
    texts = random.Random(2).sample(texts, ROUNDS * 600)  # No contestant gets a text twice.

    def reading(parse: Callable) -> Contestant:
        offsets = count(0, 600)

        def run() -> int:
            offset = next(offsets)
            for text in texts[offset : offset + 600]:
                parse(text)
            return 600

        return run

    start = STARTS[0]
    return race(
        work,
        target,
        {
            "duly": reading(lambda text: Cron(text)),
            "croniter-rs": reading(lambda text: croniter_rs.croniter(text, start)),
            "croniter": reading(lambda text: croniter.croniter(text, start)),
            "cronsim": reading(lambda text: CronSim(text, start)),
            "APScheduler": reading(lambda text: CronTrigger.from_crontab(text, UTC)),
        },
    )


def counting(work: str, texts: list[str], span: timedelta) -> dict:
    schedules = [Schedule(text, tz="Europe/Paris") for text in texts]
    calls = [lambda t, schedule=schedule: schedule.count(t, t + span) for schedule in schedules]
    return race(work, None, {"duly": from_each_start(calls, STARTS[:40])})


def importing() -> dict:
    def milliseconds(statement: str) -> float:
        script = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5)) * 1e3

    statements = {"duly": "from duly import Cron", "croniter": "from croniter import croniter"}
    return row("importing", "ms", {name: milliseconds(text) for name, text in statements.items()}, 1)


def measure() -> list[dict]:
    return [
        search("next_after", 2, EVERYDAY, ["UTC"]),
        search("prev_before", 2, EVERYDAY, ["UTC"], back=True),
        iterating("iterating", 3, EVERYDAY, "UTC"),
        one_shot(),
        parsing("parsing a new expression", 1, everyday_texts()),
        search("next_after in Europe/Paris", 1.3, EVERYDAY, ["Europe/Paris"]),
        search("prev_before in Europe/Paris", None, EVERYDAY, ["Europe/Paris"], back=True),
        iterating("iterating in Europe/Paris", None, EVERYDAY, "Europe/Paris"),
        search("next_after in four other zones", None, EVERYDAY, OTHER_ZONES),
        search("next_after, unusual expressions", None, UNUSUAL, ["UTC"]),
        search("next_after, unusual expressions in four other zones", None, UNUSUAL, OTHER_ZONES),
        parsing("parsing, with fields never seen before", None, novel_texts()),
        counting("count over an hour in Europe/Paris", EVERYDAY, timedelta(hours=1)),
        counting("count over a year of seconds in Europe/Paris", ["* * * * * *"], timedelta(days=365)),
        importing(),
    ]
