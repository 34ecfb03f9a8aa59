"""Real shells, on the virtual clock."""

import os
import pwd
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from duly.crontab import CrontabError
from duly.testing import Simulation
from tests.crontab.processes import ended
from tests.support.servers import wait_until

START = datetime(2027, 1, 1, tzinfo=UTC)
MINUTE = 60


def runs_of(crontab, seconds=MINUTE):
    with Simulation(crontab.app, START) as simulation:
        simulation.advance(seconds + 30)
        return simulation.runs()


def output_of(crontab):
    [run] = runs_of(crontab)
    assert run.state == "succeeded", run.error
    return run.attempts[0].output


def test_lines_fire_in_their_zone(load):
    runs = runs_of(load("CRON_TZ=Asia/Tokyo\n0 12 * * * true\n@reboot true"), 2 * 86400)
    assert [run.at - START for run in runs] == [timedelta(hours=hours) for hours in (0, 3, 27)]


def test_the_environment(load, monkeypatch, tmp_path):
    monkeypatch.setenv("INHERITED", "kept")
    monkeypatch.setenv("SHELL", "/bin/false")
    crontab = load('A="$HOME \' x"\n* * * * * echo "$INHERITED,$A,$SHELL,$(pwd -P)"')
    assert output_of(crontab) == f"kept,$HOME ' x,/bin/sh,{tmp_path.resolve()}\n"


def test_shell_and_home(load):
    assert output_of(load("SHELL=/bin/bash\nHOME=/\n* * * * * echo ${BASH_VERSION:+bash} $PWD")) == "bash /\n"


def test_input(load):
    assert output_of(load("* * * * * cat%one%two", percent="stdin")) == "one\ntwo\n"
    assert output_of(load("* * * * * cat; printf none")) == "none"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("* * * * * exit 3", "CommandFailed: exit status 3"),
        ("* * * * * kill -9 $$", "killed by signal 9"),
        (
            "SHELL=/no/shell\n* * * * * true",
            "could not start: [Errno 2] No such file or directory: '/no/shell'",
        ),
    ],
)
def test_a_failure(load, text, error):
    [run] = runs_of(load(text))
    assert (run.state, run.attempt) == ("failed", 1)
    assert error in run.error


def test_with_a_database_lines_are_jobs_that_keep_the_end_of_their_output(load, url):
    crontab = load(
        "# duly: name=count\n0 * * * * seq 9000; printf '\\0\\377'; exit 1\n@reboot true", database=url
    )
    assert [info.kind for info in crontab.app.declarations()] == ["task", "job"]
    with Simulation(crontab.app, START, database=url) as simulation:
        simulation.advance(90 * MINUTE)
    [run] = crontab.app.runs("count")
    assert (run.state, run.attempt) == ("failed", 1)
    assert "\n8999\n9000\n" in run.attempts[0].output
    assert len(run.attempts[0].output) < 17_000


@pytest.mark.parametrize("database", [None, "sqlite:///unused.db"])
def test_ticks_are_skipped_during_a_run_and_an_interrupted_one_is_not_rerun(load, database):
    crontab = load("@every 1h echo ran >> log; sleep 600", database=database, grace=0)
    with Simulation(crontab.app, START) as simulation:
        simulation.advance(60 * MINUTE)
        wait_until(Path("log").exists)
        simulation.jump(60 * MINUTE)
        simulation.advance(0.1)
        simulation.outage(MINUTE)
        simulation.advance(MINUTE)
    assert Path("log").read_text() == "ran\n"


def test_a_timeout_ends_the_whole_group(load):
    crontab = load(
        "# duly: timeout=0.5s\n@reboot trap '' TERM; sleep 600 & echo $!; touch up; wait", kill_after=0.1
    )
    with Simulation(crontab.app, START) as simulation:
        wait_until(Path("up").exists)
        [run] = wait_until(lambda: simulation.advance(1) or simulation.runs())
        assert "timed out after 0.5 s" in run.error
        assert wait_until(lambda: ended(int(run.attempts[0].output)))


def test_a_grandchild_that_holds_the_pipe_does_not_hold_the_run(load, caplog):
    caplog.set_level("INFO", "duly")
    crontab = load("* * * * * (until [ -e go ]; do sleep 0.02; done; echo late; exec sleep 600) & echo $$ $!")
    with Simulation(crontab.app, START) as simulation:
        simulation.advance(2.5 * MINUTE)
        runs = simulation.runs()
        assert [run.state for run in runs] == ["succeeded"] * 2
        shells, grandchildren = zip(*(map(int, run.attempts[0].output.split()) for run in runs), strict=True)
        assert not any(map(psutil.pid_exists, shells))
        assert not any(map(ended, grandchildren))
        Path("go").touch()
        wait_until(lambda: caplog.text.count("| late") == 2)
    assert wait_until(lambda: all(map(ended, grandchildren)))


def test_a_reload_changes_only_what_differs(load):
    crontab = load("# duly: name=a\n* * * * * echo one\n* * * * * echo gone\n")
    with Simulation(crontab.app, START) as simulation:
        simulation.advance(1.5 * MINUTE)
        Path("crontab").write_text("WORD=two\n# duly: name=a\n* * * * * echo $WORD\n")
        simulation.run(crontab.reload())
        simulation.advance(MINUTE)
        Path("crontab").unlink()
        simulation.run(crontab.reload())
        simulation.advance(MINUTE)
        assert [run.attempts[0].output for run in simulation.runs("a")] == ["one\n", "two\n", "two\n"]
        assert len(simulation.runs()) == 4


def test_a_command_runs_as_its_user_or_not_at_all(load, monkeypatch):
    monkeypatch.setenv("SECRET", "ours")
    nobody = pwd.getpwnam("nobody")
    text = '* * * * * nobody echo "$(id -u) $(id -G) $LOGNAME $HOME ${SECRET-unset}"'
    if os.geteuid() == 0:
        expected = f"{nobody.pw_uid} {nobody.pw_gid} nobody {nobody.pw_dir} unset\n"
        assert output_of(load(text, system=True)) == expected
    monkeypatch.setattr(os, "geteuid", lambda: nobody.pw_uid - 1)
    with pytest.raises(CrontabError, match="crontab:1: only root can run a command as `nobody`"):
        load(text, system=True)
    [run] = runs_of(load(text, system=True, to_run=False))
    assert "only root" in run.error


def test_a_user_needs_no_privilege_to_be_themselves(load):
    name = pwd.getpwuid(os.geteuid()).pw_name
    assert output_of(load(f"* * * * * {name} id -un", system=True)) == f"{name}\n"
