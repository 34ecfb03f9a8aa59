"""What users install: the wheel's files, and its types."""

import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]

TYPED_PROGRAM = """
from datetime import UTC, datetime
from typing import assert_type

import duly
from duly import App, Cron, Job, Run, Schedule, Tick

app = App("shop")

@app.job("@daily", missed="all")
def bill(tick: Tick, amount: int = 0) -> str:
    assert_type(tick.since, datetime)
    return tick.key

@app.job
async def mail(to: str) -> int:
    return len(to)

@app.local(Schedule("@hourly"), jitter=5)
def warm(size: int = 1) -> bool:
    return True

async def use(tick: Tick) -> None:
    assert_type(bill(tick, amount=3), str)
    assert_type(await mail("a"), int)
    assert_type(warm(), bool)
    assert_type(await mail.using(delay=5).aenqueue(to="a"), int)
    assert_type(app.runs(state="failed"), list[Run])
    assert_type(Cron("@daily").next_after(datetime.now(UTC)), datetime | None)
    with duly.testing.Simulation(app) as sim:
        assert_type(sim.runs("bill"), list[Run])

    # Strict mode reports an `ignore` that is not needed.
    bill(tick, amount="3")  # type: ignore[arg-type]
    app.runs(state="broken")  # type: ignore[arg-type]
    app.local("@daily", overlap="never")  # type: ignore[arg-type]
    app.local("@daily", queue="mail")  # type: ignore[call-arg]
    Schedule.from_env("WHEN", if_closed="later")  # type: ignore[arg-type]
    Cron("@daily", dialect="quarts")  # type: ignore[arg-type]
    duly.Crontab  # type: ignore[attr-defined]
"""


def test_the_wheel_carries_every_file(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {".sql", ".html", ".css", ".js", ".typed"} < {path.suffix for path in files}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith("duly/")}
    assert packed == {path.relative_to(ROOT / "src").as_posix() for path in files}


def test_type_checkers_see_precise_types(tmp_path):
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
