"""`duly run --watch`."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from duly.cli.watching import Changes
from tests.crontab.processes import ended
from tests.support.servers import wait_until

APP = """
from duly import App
from shop.words import WORD
app = App("shop")
app.local("@yearly", name="say", at_start=True)(lambda: print("says", WORD))
"""


@pytest.fixture
def words(folder):
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("shop/jobs.py").write_text(APP)
    Path("shop/words.py").write_text("WORD = 'one'")
    return Path("shop/words.py")


@pytest.mark.parametrize("target", ["shop/jobs.py", "shop.jobs:app"])
def test_an_app_restarts_after_each_edit_even_a_broken_one(start, words, target):
    process = start("run", target, "--watch")
    process.wait_for("says one")
    words.write_text("WORD = (")
    process.wait_for("starts again when a file changes")
    assert "SyntaxError" in process.log
    words.write_text("WORD = 'two'")
    process.wait_for("says two")
    [child] = psutil.Process(process.pid).children()
    assert process.stop(signal.SIGINT) == 0
    assert ended(child.pid)
    assert process.log.count("stopped") == 2


def test_the_app_does_not_outlive_its_watcher(start, words):
    process = start("run", "shop/jobs.py", "--watch")
    process.wait_for("says one")
    [child] = psutil.Process(process.pid).children()
    process.stop(signal.SIGKILL)
    assert wait_until(lambda: ended(child.pid))


def test_a_crontab_reloads_when_it_or_its_env_file_is_replaced(start):
    Path("env").write_text("A=one")
    Path("first").write_text("@reboot echo booted\n@every 1s echo old $A\n")
    Path("second").write_text("@reboot echo booted\n@every 1s echo new $A\n")
    os.symlink("first", "crontab")
    process = start("run", "crontab", "--watch", "--env-file", "env")
    process.wait_for("| booted")
    os.symlink("second", "link")
    os.replace("link", "crontab")  # As Kubernetes updates a ConfigMap.
    process.wait_for("| new one")
    Path("env").write_text("A=two")
    process.wait_for("| new two")
    assert process.stop() == 0
    assert (process.log.count("| booted"), process.log.count("reloaded")) == (1, 2)


def test_a_change_counts_once_the_file_is_still():
    file = Path("file")
    file.write_text("whole")
    changes = Changes(lambda: ["file"])
    file.write_text("")
    assert changes.look() is None
    file.write_text("whole again")
    assert [changes.look() for _ in range(3)] == [None, "file", None]
