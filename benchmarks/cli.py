"""Times the command line from start to exit, in fresh processes."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import row

APP = """
from duly import App
app = App("bench")

@app.job
def report(): ...

if __name__ == "__main__":
    with App.standalone():
        report.schedule_many([(n, f"{n % 60} {n % 24} * * *", None) for n in range(10_000)])
        report.enqueue_many([{}] * 100_000)
"""


def crontab(lines: int) -> str:
    """Every command differs, and most schedules do."""
    rng = random.Random(1)
    text = ["CRON_TZ=Europe/Paris"]
    for n in range(lines - 1):
        minute = rng.choice([rng.randrange(60), rng.randrange(60), f"*/{rng.choice([5, 10, 15])}"])
        hour = rng.choice([rng.randrange(24), rng.randrange(24), "*", "8-18"])
        days = rng.choice(["* * *", "* * MON-FRI", f"{rng.randint(1, 28)} * *", f"* * {rng.randrange(7)}"])
        text.append(f"{minute} {hour} {days} /opt/bin/sync --tenant {n} >> /var/log/sync.log 2>&1")
    return "\n".join(text) + "\n"


def timed(work: str, folder: str, *args: str, rounds: int = 3, most: float | None = None) -> dict:
    """The best of `rounds`. `most` is the time to stay under, in milliseconds."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "duly", *args], cwd=folder, capture_output=True, check=True)
        times.append((time.perf_counter() - began) * 1e3)
    return row(work, "ms", min(times), most=most)


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"small": crontab(10_000), "large": crontab(100_000), "jobs.py": APP}.items():
            Path(folder, name).write_text(text)
        subprocess.run([sys.executable, "jobs.py"], cwd=folder, check=True)
        return [
            timed("duly next", folder, "next", "0 9 * * MON-FRI", rounds=15, most=150),
            timed("duly next, in a zone", folder, "next", "30 2 * * * Europe/Paris", rounds=15, most=150),
            timed("duly check, a crontab of 10,000 lines", folder, "check", "small", most=1000),
            timed("duly check, a crontab of 100,000 lines", folder, "check", "large", rounds=1),
            timed("duly list, 100 of 10,000 schedules", folder, "list", "jobs.py", "-n", "100"),
            timed("duly list, all 10,000 schedules", folder, "list", "jobs.py"),
            timed("duly runs, the newest 100 of 100,000", folder, "runs", "jobs.py"),
        ]
