"""Upgrading the tables: by itself or by command, killed halfway, and under a process of the old release."""

import signal
import subprocess
import sys
import tarfile
from contextlib import closing
from io import BytesIO

import pytest

from duly import App, DatabaseError
from tests.releases.record import FOLDER, declare, view
from tests.releases.test_releases import as_far_as, restore
from tests.support.databases import connect, sql
from tests.support.servers import ended, wait_until

FIRST = FOLDER / "0.1.0"
FIRST_COMMIT = "105a846"
SHOP = """
    import os
    from duly import App

    app = App("shop", database=os.environ["URL"], migrate=False)
    app.job(name="mail")(lambda to: None)
"""


def layout(url):
    if url.startswith("sqlite"):
        return sql(url, "SELECT name, sql FROM sqlite_master WHERE name LIKE 'duly%' ORDER BY name")
    return sql(
        url,
        """SELECT table_name || '.' || column_name, concat_ws(' ', ordinal_position, data_type, is_nullable,
                  column_default, collation_name, generation_expression, is_identity)
           FROM information_schema.columns WHERE table_name LIKE 'duly%'
           UNION ALL SELECT relname, concat_ws(' ', reloptions, pg_get_indexdef(oid, 0, true))
           FROM pg_class WHERE relname LIKE 'duly%' ORDER BY 1""",
    )


def empty(url):
    if url.startswith("sqlite"):
        return url + ".other"
    sql(url, "DROP SCHEMA public CASCADE")
    return url


def runs_are_as(then, url):
    with App.standalone(url):
        return as_far_as(then["runs"], view(declare(mended=True)[0])["runs"]) == then["runs"]


def duly(programs, url, *words):
    programs.write("shop.py", SHOP)
    program = programs.python("-m", "duly", words[0], "shop.py", *words[1:], URL=url)
    return program.wait(), program.output


def test_migrated_tables_are_like_new_ones(url):
    restore(FIRST, url)
    App("shop", database=url).migrate()
    migrated = layout(url)
    App("shop", database=(url := empty(url))).migrate()
    assert migrated == layout(url)
    assert len(migrated) > 15


@pytest.mark.parametrize("tables", ["none", "old"])
def test_with_migrate_false_the_error_names_the_command(url, tables):
    if tables == "old":
        restore(FIRST, url)
    before = layout(url)
    app = App("shop", database=url, migrate=False)
    job = app.job(name="job")(lambda: None)
    for use in (job.enqueue, app.runs, app.start):
        with pytest.raises(DatabaseError, match="duly migrate"):
            use()
    assert layout(url) == before
    assert app.migrate()
    assert app.migrate() == []
    with app:
        assert ended(app, job.enqueue()).state == "succeeded"


def test_the_printed_statements_do_what_the_command_does(url, programs):
    then = restore(FIRST, url)
    before = layout(url)
    status, script = duly(programs, url, "migrate", "--sql")
    assert (status, layout(url)) == (0, before)
    with closing(connect(url, autocommit=True)) as db:
        db.executescript(script) if url.startswith("sqlite") else db.execute(script)
    assert "up to date" in duly(programs, url, "migrate")[1]
    assert runs_are_as(then, url)


@pytest.mark.parametrize("command", ["list", "runs", "status"])
def test_commands_that_only_look_do_not_migrate(url, programs, command):
    restore(FIRST, url)
    before = layout(url)
    programs.write("shop.py", SHOP.replace(", migrate=False", ""))
    program = programs.python("-m", "duly", command, "shop.py", URL=url)
    assert program.wait() != 0
    assert "duly migrate" in program.output
    assert layout(url) == before


@pytest.mark.parametrize("statement", ["INSERT INTO duly_queue", "INSERT INTO duly_schema"])
def test_a_migration_that_is_killed_changes_nothing(url, programs, statement):
    then = restore(FIRST, url)
    before = layout(url)
    code = f"""
        import os, sys
        from duly import App

        def die_halfway(frame, event, _):
            if frame.f_code.co_name == "run_as_written" and frame.f_locals["sql"].startswith({statement!r}):
                os.kill(os.getpid(), 9)

        sys.settrace(die_halfway)
        App("shop", database={url!r}).migrate()
    """
    programs.write("dying.py", code)
    assert programs.python("dying.py").wait() == -signal.SIGKILL
    assert layout(url) == before
    assert runs_are_as(then, url)


def test_processes_that_start_together_migrate_once(url, programs):
    then = restore(FIRST, url)
    code = f"from duly import App; print('ran', bool(App('shop', database={url!r}).migrate()))"
    started = [programs.python("-c", code) for _ in range(4)]
    assert [program.wait() for program in started] == [0] * 4
    assert sum("ran True" in program.output for program in started) == 1
    assert runs_are_as(then, url)


def test_a_user_with_the_documented_rights_needs_no_more(postgres_url):
    App("shop", database=postgres_url).migrate()
    user = f"billing_{postgres_url[-8:]}"
    sql(postgres_url, f"CREATE ROLE {user} LOGIN; GRANT USAGE ON SCHEMA duly TO {user}")
    sql(postgres_url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA duly TO {user}")
    app = App("shop", database=postgres_url.replace("postgres@", f"{user}@"), migrate=False)
    job = app.job("@daily", name="job")(lambda: None)
    with app:
        assert ended(app, app.trigger(job.name)).state == "succeeded"


@pytest.fixture
def old_source(tmp_path):
    archive = subprocess.run(
        ["git", "archive", FIRST_COMMIT, "src"], cwd=FOLDER.parents[1], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout does not have the history of 0.1.0")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "old", filter="data")
    return str(tmp_path / "old/src")


OLD_PROCESS = """
    import itertools, os, sys, time
    from duly import App

    app = App("shop", database=sys.argv[1], lease=1.5)

    @app.job
    def stuck():
        print("began")
        time.sleep(60)

    @app.job("* * * * * *", missed="all")
    def beat(tick):
        pass

    @app.job
    def note(number):
        pass

    stuck.enqueue()
    app.start()
    for number in itertools.count():
        try:
            note.enqueue(number=number)
            os.write(1, f"stored {number}.\\n".encode())
        except Exception:
            print("refused")
        time.sleep(0.01)
"""


def test_a_process_of_the_old_release_loses_nothing_and_gives_way(url, programs, old_source):
    programs.write("old.py", OLD_PROCESS)
    old = programs.start(sys.executable, "old.py", url, PYTHONPATH=old_source)
    wait_until(lambda: old.find("began") and len(old.find("stored")) > 120)
    assert sql(url, "SELECT MAX(version) FROM duly_schema") == [(1,)]

    app = App("shop", database=url, lease=1.5)
    app.job(name="stuck")(lambda: None)
    app.job("* * * * * *", name="beat", missed="all")(lambda: None)
    app.job(name="note")(lambda number: None)
    with app:
        wait_until(lambda: app.runs("stuck")[0].state == "succeeded")
        wait_until(lambda: not (app.runs("note", "queued") or app.runs("note", "running")))
        assert old.process.poll() is None
        assert old.find("refused")
    stored = {int(number) for number in old.find(r"stored (\d+)\.")}
    notes = app.runs("note", "succeeded", limit=10_000)
    assert stored == {run.kwargs["number"] for run in notes}
    ticks = [run.at.timestamp() for run in reversed(app.runs("beat"))]
    assert ticks == [ticks[0] + second for second in range(len(ticks))]
    assert app.runs("stuck")[0].attempt == 2
