import io
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from duly.cli import main
from tests.support.servers import wait_until


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        """The one line that bad input gets."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working directory whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before, level = set(sys.modules), logging.getLogger("duly").level
    yield tmp_path
    logging.getLogger("duly").setLevel(level)
    for name in sys.modules.keys() - before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def duly(capsys, monkeypatch):
    """Runs a command in this process."""

    def call(*args, answer="", app=None):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args], app=app, prog_name="duly")
        return Result(ended.value.code, *capsys.readouterr())

    return call


class Running(subprocess.Popen):
    def __init__(self, args, python=("-m", "duly")):
        self._log = Path(f"log-{id(self)}").absolute()
        with self._log.open("w") as log:
            super().__init__([sys.executable, *python, *args], stdout=log, stderr=log, start_new_session=True)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text, times=1):
        wait_until(lambda: self.poll() is not None or self.log.count(text) >= times)
        assert self.log.count(text) >= times, self.log

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.wait(30)


@pytest.fixture
def start():
    """Starts `duly` as a process, and kills whatever of it is left after the test."""
    started = []

    def launch(*args, **options):
        started.append(Running(args, **options))
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(ProcessLookupError):
                    os.kill(member.pid, signal.SIGKILL)
            process.wait()
