"""Several machines whose copies of a crontab differ, on one database and the virtual clock."""

import asyncio
from pathlib import Path

import pytest

from duly import App, ConfigError
from duly.crontab import Crontab
from duly.runtime.calling import logs
from tests.support.databases import sql
from tests.support.timing import HOUR, MINUTE, offset

KEPT = "@yearly kept\n"


class Machines:
    """Their commands are noted and not run. `sleep N` takes N virtual seconds, and `fail` then fails."""

    def __init__(self, cluster, folder):
        self.cluster, self._folder = cluster, folder
        self.ran = []

    def load(self, text, **options):
        folder = self._folder / f"machine{len([*self._folder.glob('machine*')])}"
        folder.mkdir()
        (folder / "crontab").write_text(f"CRON_TZ=UTC\n{text}")
        crontab = Crontab(folder / "crontab", database=self.cluster.url, grace=0, **options)
        crontab.shells.run = self._note
        return crontab

    async def _note(self, command, tick):
        self.ran.append((offset(tick.at) / MINUTE, command.text))
        if command.text.startswith("sleep"):
            await asyncio.sleep(int(command.text.split()[1]))
        assert "fail" not in command.text

    def start(self, text, **options):
        crontab = self.load(text, **options)
        self.cluster.start(crontab.app)
        return crontab

    def edit(self, crontab, text):
        Path(crontab.path).write_text(f"CRON_TZ=UTC\n{text}")
        self.cluster.run(crontab.reload())
        self.cluster.advance(0)


@pytest.fixture
def machines(cluster, tmp_path):
    return Machines(cluster, tmp_path)


def last_name(crontab):
    return [*crontab.entries][-1]


def troubles(crontab):
    return [job for job in crontab.app.job_status() if job.blocked or job.failed_run]


@pytest.mark.parametrize("options", ["", "# duly: name=job\n"], ids=["unnamed", "named"])
@pytest.mark.parametrize("how", ["restart", "reload"])
def test_one_form_of_a_line_runs_through_a_rollout_and_a_rollback(machines, cluster, options, how):
    old_text, new_text = (f"{KEPT}{options}* * * * * echo {word}" for word in ("old", "new"))
    first = machines.start(old_text)
    second = machines.start(old_text) if how == "reload" else None
    cluster.advance(1.5 * MINUTE)
    if second:
        machines.edit(second, new_text)
    second = second or machines.start(new_text)
    cluster.advance(2 * MINUTE)
    cluster.stop(first.app)
    machines.start(old_text)  # An old machine that restarts does not win.
    cluster.advance(2 * MINUTE)
    assert (troubles(second), len(second.app.deployment().standing_by)) == ([], 1)
    cluster.stop(second.app)
    cluster.advance(2 * MINUTE)
    words = ["old", "new", "new", "new", "new", "old", "old"]
    assert machines.ran == [(minute, f"echo {word}") for minute, word in enumerate(words, 1)]


def test_a_process_that_stands_by_does_not_claim_a_run_that_waits(machines, cluster):
    machines.start(f"{KEPT}# duly: name=job\n* * * * * echo old")
    new = machines.load(f"{KEPT}# duly: name=job\n* * * * * echo new")
    new.app._blueprint.concurrency = 0
    cluster.start(new.app)
    cluster.advance(1.9 * MINUTE)
    assert (machines.ran, [run.state for run in new.app.runs()]) == ([], ["queued"])


def test_a_changed_variable_makes_a_version_and_a_comment_does_not(machines, cluster):
    first = machines.start("A=1\n@hourly a\n@daily b")
    machines.start("A = '1'\n# note\n@daily   b\n@hourly a\n@reboot c")
    assert first.app.deployment().standing_by == {}
    machines.start("A=2\n@hourly a\n@daily b")
    assert len(first.app.deployment().standing_by) == 2


@pytest.mark.parametrize(
    "edited",
    [
        "* * * * * echo two",
        "*/2 * * * * echo one",
        "* * * * * nice echo one",
        "# duly: name=a\n*/2 * * * * echo one",
    ],
)
def test_an_edited_line_stays_paused(machines, cluster, caplog, edited):
    crontab = machines.start("* * * * * echo one")
    crontab.app.pause(last_name(crontab))
    machines.edit(crontab, edited)
    cluster.advance(4 * MINUTE - 1)
    assert machines.ran == []
    assert [(job.job, job.paused) for job in crontab.app.job_status()] == [(last_name(crontab), True)]
    assert "stays paused" in caplog.text
    crontab.app.resume(last_name(crontab))
    cluster.advance(1)
    assert len(machines.ran) == 1


def test_the_log_says_when_a_pause_may_have_been_lost_and_it_holds_if_the_line_returns(machines, caplog):
    crontab = machines.start("@hourly echo one")
    crontab.app.pause(name := last_name(crontab))
    machines.edit(crontab, "@daily other")
    logs.flush()
    assert f"{name} was paused" in caplog.text
    assert not crontab.app.get_schedule(last_name(crontab)).paused
    machines.edit(crontab, "@hourly echo one")
    assert crontab.app.get_schedule(name).paused


def test_lines_that_are_edited_together_keep_their_own_pauses(machines):
    crontab = machines.start("@hourly /old/x a\n@hourly /old/x b\n@daily /old/x c")
    crontab.app.pause([*crontab.entries][1])
    machines.edit(crontab, "@daily /new/x c\n@hourly /new/x a\n@hourly /new/x b")
    assert [job.job for job in crontab.app.job_status() if job.paused] == [last_name(crontab)]


def test_a_tick_during_the_restart_runs_once_in_the_new_form(machines, cluster):
    cluster.stop(machines.start("@hourly echo old").app)
    cluster.advance(1.5 * HOUR)
    machines.start("@hourly echo new")
    assert machines.ran == [(60, "echo new")]


@pytest.mark.parametrize(("overlap", "later"), [("skip", [4]), ("wait", [3, 4])])
def test_the_new_form_does_not_overlap_the_old(machines, cluster, overlap, later):
    machines.start(f"{KEPT}# duly: overlap={overlap}\n* * * * * sleep 150")
    cluster.advance(2.2 * MINUTE)
    new = machines.start(f"{KEPT}# duly: overlap={overlap}\n* * * * * sleep 1")
    cluster.advance(2 * MINUTE)
    assert machines.ran == [(1, "sleep 150"), *((minute, "sleep 1") for minute in later)]
    assert troubles(new) == []


def test_a_waiting_run_passes_to_the_new_form(machines, cluster):
    crontab = machines.start("# duly: retry=2\n@hourly echo fail")
    cluster.advance(HOUR + 1)
    machines.edit(crontab, "# duly: retry=2\n@hourly echo mended")
    cluster.advance(MINUTE)
    assert machines.ran == [(60, "echo fail"), (60, "echo mended")]


def test_a_removed_line_leaves_its_history_and_nothing_blocked(machines, cluster):
    crontab = machines.start(f"{KEPT}# duly: name=gone retry=3\n* * * * * sleep 20 fail")
    cluster.advance(MINUTE + 1)
    crontab.app.trigger("gone")
    machines.edit(crontab, KEPT)
    cluster.advance(2 * MINUTE)
    assert (len(machines.ran), troubles(crontab)) == (1, [])
    assert [run.state for run in crontab.app.runs("gone")] == ["cancelled", "cancelled"]
    assert crontab.app.forget("gone") == 2


def test_a_removed_lines_run_ends_if_its_process_dies(machines, cluster):
    crontab = machines.start(f"{KEPT}# duly: name=gone\n* * * * * sleep 999")
    cluster.advance(MINUTE + 1)
    machines.edit(crontab, KEPT)
    sql(cluster.url, "UPDATE duly_claims SET process = 'dead'")
    cluster.advance(MINUTE)
    assert [run.state for run in crontab.app.runs("gone")] == ["failed"]


def test_an_older_version_takes_over_from_a_dead_process_and_loses_no_tick(machines, cluster):
    new = machines.load(f"{KEPT}* * * * * echo new")
    machines.start(f"{KEPT}* * * * * echo old")
    cluster.start(new.app)
    cluster.advance(110)
    new.app._life.scheduler._worker._context.lease.renew = lambda: 1 / 0
    new.app._life.scheduler._supervisor.close()
    cluster.advance(80)
    assert machines.ran == [(1, "echo new"), (2, "echo old"), (3, "echo old")]


def test_another_file_with_the_same_name_is_refused(machines, cluster):
    web, db = (f"# duly: name=backup\n* * * * * echo {word}" for word in ("web", "db"))
    machines.start(web)
    with pytest.raises(ConfigError, match=r"machine0/crontab.*--app-name"):
        machines.start(f"{db}\n@reboot echo started")
    machines.start(db, app_name="db")
    cluster.advance(MINUTE)
    assert sorted(machines.ran) == [(1, "echo db"), (1, "echo web")]


def test_a_file_may_change_wholly_if_it_is_named_reloaded_or_alone(machines, cluster):
    first, second = machines.start("* * * * * a"), machines.start("* * * * * b", app_name="crontab")
    machines.edit(first, "* * * * * c")
    cluster.advance(MINUTE)
    cluster.stop(first.app)
    cluster.stop(second.app)
    machines.start("* * * * * d")
    cluster.advance(MINUTE)
    assert machines.ran == [(1, "c"), (2, "d")]


def test_the_jobs_of_a_program_with_the_same_app_name_are_left_alone(machines, cluster):
    app = App("crontab")
    app.job("* * * * *", name="report")(lambda: None)
    cluster.start(app)
    machines.edit(machines.start("@daily a"), "@hourly b")
    cluster.advance(2 * MINUTE)
    assert [run.state for run in app.runs("report")] == ["succeeded"] * 2


def test_no_command_or_variable_is_stored(machines, cluster):
    machines.start("KEY=hunter2\n@daily login hunter2")
    assert "hunter2" not in str(sql(cluster.url, "SELECT * FROM duly_versions"))
