"""The manual's samples run, its excerpts are true, its links lead somewhere and its reference is whole.

A page's `python` blocks run in order, as one module, in an empty folder. Then its `test_*` functions are
called. A comment on the line before a block changes that:

    <!-- from: path -->    the block is not run, and must be an excerpt of that file of the repository
    <!-- file: name -->    the block is added to that file in the folder, which is then treated like the page
"""

import dataclasses
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

import duly
from duly import records
from duly.options import JobOptions, TaskOptions
from duly.testing import Simulation

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"^(?:<!-- (?P<how>from|file): (?P<path>\S+) -->\n)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
LINK = re.compile(r'\]\(([^)\s]+)\)|\b(?:src|href)="([^"]+)"')
RUNNER = """
import importlib, sys
for module in map(importlib.import_module, sys.argv[1:]):
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            test()
"""


class Block(NamedTuple):
    line: int  # of its first line of code, from 0
    language: str
    code: str
    how: str | None
    path: str | None


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start("code"))
        yield Block(line, found["language"], textwrap.dedent(found["code"]), found["how"], found["path"])


def modules(page):
    """The page's samples by file. Prose becomes blank lines, so a traceback gives the page's line numbers."""
    files = {}
    for block in blocks(page):
        if block.language == "python" and block.how != "from":
            name = block.path or "page.py"
            code = files.get(name, "")
            files[name] = code + "\n" * (block.line - code.count("\n")) + block.code
    return files


def anchors(page):
    """As GitHub makes them."""
    found = []
    for heading in re.findall(r"^#+ (.+)$", FENCE.sub("", read(page)), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)|[^\w\- ]", "", heading).lower().replace(" ", "-")
        found.append(words)
    return {f"{words}-{n}" if (n := found[:i].count(words)) else words for i, words in enumerate(found)}


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@each(filter(modules, PAGES))
def test_samples_run(page, tmp_path):
    files = modules(page)
    for name, code in files.items():
        (tmp_path / name).write_text(code, encoding="utf-8")
    command = [sys.executable, "-c", RUNNER, *(name.removesuffix(".py") for name in files)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    # duly logs a handler's exception and goes on, so the exit status would not show it.
    unexpected = [
        error for error in re.findall(r"failed on attempt.*", done.stderr) if "on purpose" not in error
    ]
    assert not unexpected, done.stderr


@each(page for page in PAGES if any(block.how == "from" for block in blocks(page)))
def test_excerpts_are_verbatim(page):
    for block in blocks(page):
        if block.how == "from":
            assert block.code in read(ROOT / block.path), f"line {block.line} is not from {block.path}"


@each([*PAGES, *ROOT.glob("CHANGELOG.md")])
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    broken = []
    for link in map("".join, LINK.findall(prose)):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(link)
    assert broken == []


def reference(heading=None):
    """The code in api.md, or in its section with that heading."""
    text = read(ROOT / "docs/api.md")
    if heading:
        text = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)[1]
    return "\n".join(re.findall(r"`([^`\n]+)`", text))


def absent(names, text):
    return sorted(name for name in names if not re.search(rf"\b{name}\b", text))


def test_the_reference_has_every_public_name():
    assert absent(duly.__all__, reference()) == []


@pytest.mark.parametrize(
    ("kind", "heading"),
    [
        (duly.App, "App"),
        (duly.Job, "Job"),
        (duly.Tick, "Tick"),
        (duly.Cron, "Cron and Schedule"),
        (duly.Schedule, "Cron and Schedule"),
        (Simulation, "Simulation"),
    ],
)
def test_the_reference_has_every_member_with_its_parameters(kind, heading):
    section = reference(heading)
    members = {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}
    assert absent(members, section) == []
    for name, member in members.items():
        if inspect.isfunction(member) or inspect.ismethod(member):
            shown = re.search(rf"\b{name}\((.*)\)", section)
            if shown or name[1:] not in members:  # An async twin need only be named.
                assert shown, f"{name} has no signature"
                assert absent(inspect.signature(member).parameters.keys() - {"self"}, shown[1]) == [], name


def test_the_reference_has_every_field_of_every_record():
    kinds = filter(dataclasses.is_dataclass, vars(records).values())
    assert (
        absent({field.name for kind in kinds for field in dataclasses.fields(kind)}, reference("Records"))
        == []
    )


def test_every_option_is_in_a_table():
    manual = read(ROOT / "docs/tasks.md") + read(ROOT / "docs/jobs.md")
    rows = " ".join(re.findall(r"^\| (`.*?`) \|", manual, re.MULTILINE))
    assert absent(TaskOptions.__optional_keys__ | JobOptions.__optional_keys__, rows) == []
