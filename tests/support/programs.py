"""Real processes, with their output in files."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress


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


class Programs(ExitStack):
    """Starts programs in one folder. Whatever is left of them at the end is killed, and its output shown."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._started = 0

    def start(self, *command, **variables):
        log, self._started = self.folder / f"program{self._started}.log", self._started + 1
        program = Program([str(word) for word in command], self.folder, log, variables)
        self.callback(lambda: print(*program.process.args, "\n", program.output[-6000:]))
        self.callback(program.kill)
        return program

    def python(self, *arguments, **variables):
        return self.start(sys.executable, *arguments, **variables)

    def write(self, name, code):
        (self.folder / name).write_text(textwrap.dedent(code))

    def run(self, code, **variables):
        """Gives the output of a script that has to end well."""
        self.write("script.py", code)
        program = self.python("script.py", **variables)
        assert program.wait() == 0
        return program.output
