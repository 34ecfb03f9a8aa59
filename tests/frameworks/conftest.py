import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest


class Program:
    """A process in a group of its own, whose output goes to a file."""

    def __init__(self, command, folder, log, variables):
        self._log = log
        with open(log, "a") as output:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"} | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def find(self, pattern):
        return re.findall(pattern, self.output)

    def wait(self):
        return self.process.wait(60)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    """Starts a program in `tmp_path`. Whatever is left of it at the end is killed, and its output shown."""
    programs = []

    def start(*command, **variables):
        log = tmp_path / f"program{len(programs)}.log"
        programs.append(Program([str(word) for word in command], tmp_path, log, variables))
        return programs[-1]

    yield start
    for program in programs:
        program.kill()
        print(*program.process.args, "\n", program.output[-6000:])


@pytest.fixture
def python(start):
    return lambda *arguments, **variables: start(sys.executable, *arguments, **variables)


@pytest.fixture
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples"
