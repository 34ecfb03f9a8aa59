"""`duly run` on a crontab, with real shells and real signals."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.crontab.processes import ended, pid_in
from tests.support.servers import wait_until

# Orphans come to this process, as they do to a container's first.
AS_INIT = """
import ctypes, os
from duly.cli import main
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
getpid, first = os.getpid, os.getpid()
os.getpid = lambda: 1 if getpid() == first else getpid()
main()
"""


def test_a_stop_lets_a_command_finish(start):
    Path("crontab").write_text(
        "# duly: name=backup\n@reboot echo begun; until [ -e go ]; do sleep 0.02; done; echo whole\n"
    )
    process = start("run", "crontab")
    process.wait_for("| begun")
    process.terminate()
    process.wait_for("stopping: waiting for 1 command: backup")
    Path("go").touch()
    assert process.wait(30) == 0
    assert "| whole" in process.log
    assert "succeeded" in process.log


def test_after_the_grace_a_group_gets_term_and_then_kill(start):
    Path("crontab").write_text(
        "@reboot trap 'sleep 1.5; echo wound down; exit' TERM; echo $$ > polite; sleep 600 & wait\n"
        "@reboot trap '' TERM; sleep 600 & echo $! > deaf; wait\n"
    )
    process = start("run", "crontab", "--grace", "0", "--kill-after", "2.5s")
    pids = pid_in("polite"), pid_in("deaf")
    assert process.stop() == 0
    assert "| wound down" in process.log
    assert "left behind" not in process.log
    assert wait_until(lambda: all(map(ended, pids)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_ends_the_commands_and_records_that(start, duly, sqlite_url, monkeypatch, number):
    monkeypatch.setenv("DULY_DATABASE_URL", sqlite_url)
    Path("crontab").write_text("# duly: name=a\n@yearly trap '' TERM; sleep 600 & echo $! > pid; wait\n")
    run_id = duly("trigger", "crontab", "a", "--json").json["id"]
    process = start("run", "crontab", "--kill-after", "0.1s")
    pid = pid_in("pid")
    process.send_signal(number)
    process.wait_for("stopping")
    assert "no live process is there" in duly("trigger", "crontab", "a").out
    assert process.stop(number) == 128 + number
    assert wait_until(lambda: ended(pid))
    assert "because the app stopped" in duly("show", "crontab", run_id, "--json").json["error"]
    assert "no process is running" in duly("status", "crontab").err


def test_commands_end_when_duly_is_killed(start):
    Path("crontab").write_text(
        "@reboot echo short\n"
        "@reboot trap 'touch warned; exit' TERM; echo $$ > polite; sleep 600 & wait\n"
        "@reboot trap '' TERM; sleep 600 & echo $! > deaf; wait\n"
        "@every 1s echo later\n"
    )
    process = start("run", "crontab", "--kill-after", "0.3s")
    pids = pid_in("polite"), pid_in("deaf")
    process.wait_for("| later")
    everyone = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    os.killpg(process.pid, signal.SIGKILL)
    assert wait_until(lambda: all(map(ended, [*pids, *everyone])))
    assert Path("warned").exists()


def test_sighup_reloads_and_keeps_the_old_lines_if_the_new_are_bad(start):
    crontab = Path("crontab")
    crontab.write_text("@reboot echo booted\n@every 1s echo old\n")
    process = start("run", "crontab")
    process.wait_for("| booted")
    crontab.write_text("0 25 * * * echo new\n")
    process.send_signal(signal.SIGHUP)
    process.wait_for("not reloaded")
    assert "crontab:1: invalid cron expression" in process.log
    process.wait_for("| old", process.log.count("| old") + 1)
    crontab.write_text("@reboot echo booted\n@every 1s echo new\n")
    process.send_signal(signal.SIGHUP)
    process.wait_for("1 added, 0 changed, 1 removed")
    process.wait_for("| new")
    assert process.stop() == 0
    assert process.log.count("| booted") == 1


def test_endless_output_takes_no_memory_and_holds_up_nothing(start):
    flood = "head -c 300000000 /dev/zero; touch flooded; yes"
    Path("crontab").write_text(f"@reboot {flood}\n@every 1s touch ticked\n")
    process = start("run", "crontab", "--log-level", "warning", "--grace", "0")
    wait_until(lambda: Path("flooded").exists())
    Path("ticked").unlink(missing_ok=True)
    wait_until(lambda: Path("ticked").exists())
    assert psutil.Process(process.pid).memory_info().rss < 100e6
    assert process.stop() == 0


def test_output_is_logged_as_text_whatever_its_bytes(start):
    Path("crontab").write_text("# duly: name=raw\n@reboot printf 'caf\\351 \\033[2J\\n' >&2; exit 3\n")
    process = start("run", "crontab")
    process.wait_for("CommandFailed: exit status 3")
    assert process.stop() == 0
    assert "raw | caf\ufffd \\x1b[2J" in process.log
    assert "Traceback" not in process.log


def test_as_the_first_process_it_collects_orphans_and_relays_signals(start):
    Path("crontab").write_text("@reboot sleep 600 & echo $! > pid\n")
    process = start("run", "crontab", python=("-c", AS_INIT))
    orphan = psutil.Process(pid_in("pid"))
    wait_until(lambda: orphan.ppid() == process.pid)
    os.kill(orphan.pid, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(orphan.pid))
    process.send_signal(signal.SIGHUP)
    process.wait_for("reloaded")
    assert process.stop() == 0
