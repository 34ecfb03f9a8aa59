"""mypy and pyright both check `enqueue`'s keywords where they can, and neither rejects a right call."""

import json
import re
import subprocess
import sys

import pytest

# Exactly the lines that end with `# wrong` must be reported.
PROGRAM = """
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, assert_type
from uuid import UUID, uuid4

from sqlalchemy import URL

from duly import App, Job, Run, Tick
from duly.testing import make_tick

app, one = App("shop", database=URL.create("sqlite", database="shop.db")), uuid4()

@app.job
def plain(customer: UUID, note: str = "") -> int: return 1

@app.job("@daily", queue="mail")
async def tick_first(tick: Tick, customer: UUID) -> None: ...

@app.job
def resources_first(resources: str, customer: UUID) -> None: ...

@app.job
def both_first(tick: Tick, resources: str, *, customer: UUID) -> None: ...

@app.job
def both_reversed(resources: str, tick: Tick, customer: UUID) -> None: ...

@app.job
def only_tick(tick: Tick) -> None: ...

@app.job
def any_first(payload: Any, size: int) -> None: ...

@app.job
def any_after_tick(tick: Tick, payload: dict[str, Any]) -> None: ...

@app.job
async def tick_last(customer: UUID, tick: Tick) -> None: ...

@app.job
def tick_between(a: int, b: dict[str, Any], tick: Tick, c: int) -> None: ...

@app.job
def tick_by_name(customer: UUID, *, tick: Tick) -> None: ...

@app.job
def tick_alone_by_name(*, tick: Tick) -> None: ...

@app.job
def resources_last(tick: Tick, customer: UUID, resources: str) -> None: ...

@app.job
def resources_by_name(tick: Tick, customer: UUID, *, resources: str) -> None: ...

@app.job
def tick_after_resources(resources: str, customer: UUID, tick: Tick) -> None: ...

@app.job
def tick_seventh(a: int, b: int, c: int, d: int, e: int, f: int, tick: Tick) -> None: ...

@app.job
def tick_ninth(a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, tick: Tick) -> None: ...

settings: dict[str, Any] = {"url": "here"}

@app.job(kwargs=settings, queue="mail")
def declared(url: str, size: int) -> str: return url

@app.around
@contextmanager
def tenant(tick: Tick) -> Iterator[None]:
    assert_type(tick.meta, dict[str, Any])
    yield

@app.on_enqueue
def stamp() -> dict[str, str]: return {}

@app.on_enqueue
def stamp_name(job: str) -> dict[str, str] | None: return None

async def right() -> None:
    assert_type(plain.enqueue(customer=one), int)
    assert_type(plain(one), int)
    assert_type(await plain.using(delay=5).using(meta={"a": 1}).aenqueue(customer=one, note=""), int)
    assert_type(await plain.using(connection=object()).aruns(), list[Run])
    assert_type(tick_first.enqueue(customer=one), int)
    await tick_first(tick=make_tick(datetime.now(UTC)), customer=one)
    resources_first.enqueue(customer=one)
    both_first.enqueue(customer=one)
    both_reversed.enqueue(customer=one)
    only_tick.enqueue()
    any_first.enqueue(payload=1, size=2)
    assert_type(any_after_tick.enqueue(payload={}), int)
    assert_type(await tick_last.using(delay=5).aenqueue(customer=one), int)
    assert_type(tick_between.enqueue(a=1, b={}, c=3), int)
    tick_by_name.enqueue(customer=one)
    tick_alone_by_name.enqueue()
    resources_last.enqueue(customer=one)
    resources_by_name.enqueue(customer=one)
    tick_after_resources.enqueue(customer=one)
    tick_seventh.enqueue(a=1, b=2, c=3, d=4, e=5, f=6)
    tick_ninth.enqueue(a=1, b=2, c=3, d=4, e=5, f=6, g=7, h=8)
    declared.enqueue(size=1)
    assert_type(declared("there", 1), str)
    app.job("@daily", **settings)(declared.function).enqueue()
    enqueue_any(tick_first)

def enqueue_any(job: Job[..., Any]) -> int:
    return job.enqueue(anything=1)

async def wrong() -> None:
    plain.enqueue(customer=5)  # wrong
    plain.enqueue()  # wrong
    plain.enqueue(customer=one, notes="")  # wrong
    plain.using(delay=5).enqueue(customer=5)  # wrong
    await plain.aenqueue(customer=5)  # wrong
    tick_first.enqueue(customer=5)  # wrong
    await tick_first.using(delay=5).aenqueue()  # wrong
    resources_first.enqueue(customer=5)  # wrong
    both_first.enqueue(customer=5)  # wrong
    both_reversed.enqueue(customer=5)  # wrong
    only_tick.enqueue(customer=one)  # wrong
    any_first.enqueue(payload=1, size="2")  # wrong
    app.job(kwargs=settings, overlap="never")  # wrong
    app.around(stamp)  # wrong
"""


def mypy(folder):
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return {int(line) for line in re.findall(r"^program.py:(\d+): error", output, re.MULTILINE)}, output


def pyright(folder):
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, "program.py"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return {found["range"]["start"]["line"] + 1 for found in json.loads(output)["generalDiagnostics"]}, output


@pytest.mark.parametrize("check", [mypy, pyright])
def test_only_the_wrong_calls_are_reported(check, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    reported, output = check(tmp_path)
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert reported == wrong, output
