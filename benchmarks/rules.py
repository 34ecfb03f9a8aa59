"""Times recurrence rules: look-ups beside python-dateutil, and stored text beside cron expressions."""

import random
import re
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from dateutil.rrule import rrulestr

from benchmarks.harness import medians, row, trial
from duly import Schedule

NOW = datetime(2027, 5, 12, 10, 30, tzinfo=UTC)
WEEK, DECADE = timedelta(days=7), timedelta(days=3652)
ROUNDS = 15
STORED = 100_000
ZONES = ["UTC", "Europe/Paris", "America/New_York", "Asia/Tokyo", "Australia/Sydney"]
DAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]


def look_up(
    work: str, target: float | None, rule: str, age: timedelta, *, zone: str = "UTC", cache: bool = False
) -> dict:
    """Both parse once. Start times differ, and are in the rule's zone, which dateutil compares fastest."""
    start = (NOW - age).astimezone(ZoneInfo(zone) if zone != "UTC" else UTC)
    times = [(NOW + timedelta(minutes=7 * n)).astimezone(start.tzinfo) for n in range(200)]
    ours, theirs = Schedule(rule, start=start).next_after, rrulestr(rule, dtstart=start, cache=cache).after
    assert ours(NOW) == theirs(NOW)
    best = {"duly": float("inf"), "dateutil": float("inf")}
    for _ in range(ROUNDS):
        for name, call, starts in (
            ("duly", ours, times),
            ("dateutil", theirs, times[:: 40 if age > WEEK else 1]),
        ):
            began = time.perf_counter()
            for t in starts:
                call(t)
            best[name] = min(best[name], (time.perf_counter() - began) / len(starts) * 1e6)
    return row(work, "µs", best, target)


def random_rule(rng: random.Random) -> Schedule:
    """What customers ask for: each has its own start, and some have an end or a day off."""
    start = (NOW - DECADE * rng.random() / 2).replace(
        second=0, microsecond=0, tzinfo=ZoneInfo(rng.choice(ZONES))
    )
    weekdays = ",".join(rng.sample(DAYS, rng.randint(1, 3)))
    rule = rng.choice(
        [
            "DAILY",
            "WEEKLY",
            f"WEEKLY;BYDAY={weekdays}",
            f"WEEKLY;BYDAY={weekdays};BYHOUR={rng.randrange(24)};BYMINUTE={rng.randrange(60)}",
            f"MONTHLY;BYMONTHDAY={rng.randint(1, 28)}",
            f"MONTHLY;BYDAY={rng.choice([1, 2, 3, -1])}{rng.choice(DAYS)}",
            "MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
            "YEARLY",
            "HOURLY",
        ]
    )
    until = f";UNTIL={NOW + DECADE * rng.uniform(0.5, 1):%Y%m%dT%H%M%SZ}"
    ending = rng.choice(["", "", "", "", until, f";COUNT={rng.randint(10, 100)}"])
    day_off = f" EXDATE:{start + WEEK:%Y%m%dT%H%M%S}" * (rng.random() < 0.1)
    return Schedule(f"RRULE:FREQ={rule};INTERVAL={rng.choice([1, 1, 2, 3])}{ending}{day_off}", start=start)


def random_cron(rng: random.Random) -> Schedule:
    weekdays = ",".join(map(str, sorted(rng.sample(range(7), rng.randint(1, 3)))))
    hour = rng.randrange(24)
    rest = rng.choice(
        [
            f"{hour} * * *",
            f"{hour} * * {rng.randrange(7)}",
            f"{hour} * * {weekdays}",
            f"{hour} * * {weekdays}",
            f"{hour} {rng.randint(1, 28)} * *",
            f"{hour} * * {rng.randrange(7)}#{rng.randint(1, 3)}",
            f"{hour} LW * *",
            f"{hour} {rng.randint(1, 28)} {rng.randint(1, 12)} *",
            f"*/{rng.randint(1, 3)} * * *",
        ]
    )
    return Schedule(f"{rng.randrange(60)} {rest}", tz=rng.choice(ZONES))


def tick_stored(kind: str) -> dict:
    """The processor time for what a tick asks of a stored schedule. No text comes twice."""
    rng = random.Random(1)
    texts: dict[str, None] = {}
    while len(texts) < STORED:
        text = str(random_cron(rng) if kind == "cron" else random_rule(rng))
        if kind != "endless" or not re.search("COUNT|UNTIL|EXDATE", text):
            texts[text] = None
    began = time.process_time()
    for text in texts:
        schedule = Schedule(text)
        tick = schedule.next_after(NOW) or NOW
        schedule.count(schedule.prev_before(tick) or NOW, tick)
    return {"tick": (time.process_time() - began) / STORED * 1e6}


def beside_cron() -> list[dict]:
    cost = medians({kind: partial(trial, tick_stored, kind=kind) for kind in ("cron", "endless", "mixed")})[
        "tick"
    ]
    return [
        row(f"a tick of each of {STORED:,} cron expressions", "µs", cost["cron"]),
        row(
            "the same for rules with no end or exception",
            "times as long",
            cost["endless"] / cost["cron"],
            most=3,
        ),
        row(
            "the same when two rules in five have one", "times as long", cost["mixed"] / cost["cron"], most=3
        ),
    ]


def measure() -> list[dict]:
    last_weekday = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1"
    return [
        look_up("next_after, a daily rule from last week", 2, "FREQ=DAILY", WEEK),
        look_up("next_after, a weekly rule from last week", 2, "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", WEEK),
        look_up("next_after, a monthly rule from last week", 2, "FREQ=MONTHLY;BYDAY=2TU", WEEK),
        look_up("next_after, a daily rule ten years old", 100, "FREQ=DAILY", DECADE),
        look_up("the same in Europe/Paris", None, "FREQ=DAILY", DECADE, zone="Europe/Paris"),
        look_up("the same with COUNT=5000", None, "FREQ=DAILY;COUNT=5000", DECADE),
        look_up("the month's last weekday, ten years old", None, last_weekday, DECADE),
        look_up(
            "every 7 minutes, from last week", None, "FREQ=MINUTELY;INTERVAL=7", WEEK + timedelta(seconds=60)
        ),
        look_up(
            "a daily rule from last week, which dateutil has listed", None, "FREQ=DAILY", WEEK, cache=True
        ),
        look_up(
            "a daily rule ten years old, which dateutil has listed", None, "FREQ=DAILY", DECADE, cache=True
        ),
        *beside_cron(),
    ]
