"""Handlers for child processes, which must be importable."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from duly import GiveUp


def report(tick, path):
    Path(path).write_text(f"{os.getpid()} {tick.key}")
    tick.keep_output("written")


def fail(how):
    if how == "signal":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exit":
        os._exit(3)
    raise (GiveUp if how == "give up" else KeyError)("gone")


def hang_with_a_grandchild(path):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    grandchild = subprocess.Popen(["sleep", "600"])
    Path(path).write_text(f"{os.getpid()} {grandchild.pid}")
    time.sleep(600)


def exits(status):
    sys.exit(status)


def exits_on_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    time.sleep(600)
