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
    [run] = runs_of(load(text, system=True, purpose="inspect"))
    assert "only root" in run.error


def test_a_user_needs_no_privilege_to_be_themselves(load):
    name = pwd.getpwuid(os.geteuid()).pw_name
    assert output_of(load(f"* * * * * {name} id -un", system=True)) == f"{name}\n"


@pytest.mark.parametrize("database", [None, "sqlite:///unused.db"])
def test_a_command_is_told_of_its_tick(load, database):
    line = '0 * * * * echo "$DULY_NAME $DULY_SINCE $DULY_TICK $DULY_ATTEMPT [$DULY_RUN_ID]"; exit 1'
    [run] = runs_of(load(f"CRON_TZ=UTC\n# duly: name=a retry=2\n{line}", database=database), 60 * MINUTE)
    run_id = run.id if database else ""
    assert run.attempts[1].output == f"a 2027-01-01T00:00:00+00:00 2027-01-01T01:00:00+00:00 2 [{run_id}]\n"


def test_dulys_secrets_reach_a_command_only_if_they_are_given_to_it(load, monkeypatch, sqlite_url):
    for name in ("DULY_CONSOLE_TOKEN", "DULY_ALERTS", "A", "B", "C"):
        monkeypatch.setenv(name, "duly's")
    monkeypatch.setenv("DULY_DATABASE_URL", sqlite_url)
    Path("env").write_text("B=env\nC=env\nDULY_ALERTS=env")
    line = '* * * * * echo "[$DULY_DATABASE_URL$DULY_CONSOLE_TOKEN] $DULY_ALERTS $A $B $C"'
    assert output_of(load(f"C=file\n{line}", env_files=["env"])) == "[] env duly's env file\n"


@pytest.mark.parametrize(
    ("options", "hours_late", "state"),
    [
        ("", 2.9, "succeeded"),
        ("", 3.1, "missed"),
        ("timeout=1h retry=2", 9, "missed"),
        ("max_delay=none", 20, "succeeded"),
        ("max_delay=10h", 9, "succeeded"),
        ("max_delay=1h", 2, "missed"),
        ("missed=latest", 9, "succeeded"),
        ("overlap=skip", 9, "succeeded"),
    ],
)
def test_after_downtime_an_old_tick_is_reported_and_not_run(load, sqlite_url, options, hours_late, state):
    crontab = load(f"CRON_TZ=UTC\n# duly: {options}\n0 3 * * * true", database=sqlite_url)
    with Simulation(crontab.app, START) as simulation:
        simulation.outage(timedelta(hours=3 + hours_late))
        simulation.advance(MINUTE)
        assert [(run.at.hour, run.state) for run in simulation.runs()] == [(3, state)]


def test_with_no_database_an_old_tick_is_dropped_after_a_suspend(load, caplog):
    with Simulation(load("CRON_TZ=UTC\n0 3 * * * true").app, START) as simulation:
        simulation.jump(timedelta(hours=12))
        simulation.advance(MINUTE)
        assert simulation.runs() == []
    assert "missed a tick" in caplog.text


@pytest.mark.parametrize(("level", "lines"), [("WARNING", 20), ("INFO", 31)])
def test_a_failure_shows_its_last_output_once_at_any_level(load, caplog, level, lines):
    caplog.set_level(level, "duly")
    runs_of(load("* * * * * seq 30; exit 1\n* * * * * echo fine"))
    assert (caplog.text.count(" | "), caplog.text.count("| 30\n")) == (lines, 1)


def test_with_no_database_the_log_says_that_an_edit_ends_a_pause(load, caplog):
    crontab = load("@hourly echo one")
    with Simulation(crontab.app, START) as simulation:
        crontab.app.pause(*crontab.entries)
        Path("crontab").write_text("@hourly echo two")
        simulation.run(crontab.reload())
    assert "that line is not paused" in caplog.text
