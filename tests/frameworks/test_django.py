"""The Django example, driven through `manage.py`, with the `probe` app installed beside it."""

import json
from uuid import uuid4

import pytest

from tests.frameworks.django_project import entry_for, observer
from tests.support.databases import sql
from tests.support.servers import wait_until


def settled(app):
    """The runs that were enqueued, once none is unfinished."""
    runs = [run for run in app.runs(limit=1000) if run.origin == "enqueue"]
    return all(run.state not in ("queued", "running") for run in runs) and runs


def test_jobs_are_found_enqueued_in_transactions_and_run_with_the_orm(project, url):
    project.configure(entry_for(url))
    project.shell("""
from shop.orders import place_order
place_order(500)
with transaction.atomic():
    place_order(600)
    transaction.set_rollback(True)
for job in (in_thread, in_child, outside_atomic, iterate):
    job.enqueue()
acreate.enqueue_many([{"cents": 700}] * 3)
""")
    worker = project.start("duly", "run")
    runs = wait_until(lambda: settled(observer(url)), 60)
    assert worker.stop() == 0

    [failed] = [run for run in runs if run.state != "succeeded"]
    assert failed.name == "outside_atomic"
    assert "inside transaction.atomic()" in failed.error
    assert sql(url, "SELECT cents FROM shop_order ORDER BY 1") == [(2,), (2,), (500,), *[(700,)] * 3]
    assert sql(url, "SELECT count(*) FROM shop_invoice") == [(1,)]
    assert len(json.loads(project.manage("duly", "runs", "invoice", "--json"))) == 1


def test_transactions_on_sqlite_wait_for_dulys_writes(project, sqlite_url):
    project.configure(entry_for(sqlite_url))
    project.shell("read_then_write.enqueue_many([{}] * 40)")
    project.start("duly", "run")
    runs = wait_until(lambda: settled(observer(sqlite_url)), 60)
    assert {run.state for run in runs} == {"succeeded"}
    assert sql(sqlite_url, "SELECT count(DISTINCT cents) FROM shop_order") == [(40,)]


def test_no_handler_or_hook_meets_a_stale_connection(project, postgres_url, tmp_path):
    project.configure(entry_for(postgres_url, CONN_MAX_AGE=None))
    with open(tmp_path / "probe/jobs.py", "a") as jobs:
        print("app.on_run(lambda run: Order.objects.create(cents=0))", file=jobs)
    project.shell("")
    project.start("duly", "run")
    app = observer(postgres_url)
    jobs = [app.job(name=name)(lambda cents: None) for name in ("create", "acreate")]
    for orders in (4, 8, 12):
        for job in jobs:
            job.enqueue(cents=1)
        wait_until(lambda orders=orders: sql(postgres_url, "SELECT count(*) FROM shop_order") == [(orders,)])
        sql(
            postgres_url,
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle' "
            "AND datname = current_database() AND application_name <> 'duly' AND pid <> pg_backend_pid()",
        )
    assert {run.state for run in settled(app)} == {"succeeded"}


@pytest.mark.parametrize("options", [[], ["--parallel=2"]], ids=["serial", "parallel"])
def test_a_projects_own_tests_use_the_test_database(project, url, options):
    project.configure(entry_for(url))
    assert "Ran 16 tests" in project.manage("test", "shop", "probe.cases", "--noinput", *options)
    assert observer(url).runs() == []


def test_the_commands_work_from_manage_py_and_call_command(project, sqlite_url):
    project.configure(entry_for(sqlite_url))
    listed = json.loads(project.manage("duly", "check", "--settings", "project.settings", "--json"))
    assert {"invoice", "count_orders", "create"} <= {entry["name"] for entry in listed}
    assert "manage.py duly" in project.manage("help", "duly")
    assert "did you mean `invoice`" in project.manage("duly", "pause", "invoce", status=2)
    project.shell("""
import io, json, pytest
from django.core.management import CommandError
call_command("duly", "trigger", "count_orders")
call_command("duly", "runs", "--json", stdout=(output := io.StringIO()))
assert [run["name"] for run in json.loads(output.getvalue())] == ["count_orders"]
with pytest.raises(CommandError):
    call_command("duly", "pause", "nothing")
""")


@pytest.fixture
def other_backend(tmp_path):
    (tmp_path / "otherdb").mkdir()
    (tmp_path / "otherdb/base.py").write_text(
        "from django.db.backends.sqlite3 import base\n"
        "class DatabaseWrapper(base.DatabaseWrapper):\n"
        "    vendor = 'other'\n"
    )
    return {"ENGINE": "otherdb", "NAME": str(tmp_path / "other.db"), "PASSWORD": "hunter2"}


def test_another_backend_gets_a_clear_message(project, other_backend):
    project.configure(other_backend)
    for output in (project.manage("check", status=1), project.manage("duly", "run", status=2)):
        assert "PostgreSQL or an SQLite file, but DATABASES['default'] uses otherdb" in output
        assert "Traceback" not in output
        assert "hunter2" not in output


def test_jobs_can_live_under_another_alias(project, other_backend, sqlite_url):
    databases = {"jobs": entry_for(sqlite_url)}
    project.configure(other_backend, DATABASES=databases, DULY={"NAME": "shop", "DATABASE": "jobs"})
    project.shell("with transaction.atomic(): create.enqueue(cents=1)")
    assert len(observer(sqlite_url).runs()) == 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"concurrency": 4}, "did you mean `CONCURRENCY`"),
        ({"AUTHORIZE": True}, "`AUTHORIZE` must be a function"),
        ({"LEASE": "soon"}, "must be seconds"),
        ({"DATABASE": "postgresql://me:hunter2@127.0.0.1/x"}, "must be an alias in DATABASES: default"),
    ],
)
def test_a_bad_setting_is_named(project, sqlite_url, setting, message):
    project.configure(entry_for(sqlite_url), DULY=setting)
    output = project.manage("check", status=1)
    assert "the DULY setting: " in output
    assert message in output
    assert "hunter2" not in output


def test_postgres_options_reach_dulys_own_connections(project, postgres_url):
    role = f"owner {uuid4().hex}"
    sql(postgres_url, f'CREATE ROLE "{role}"; CREATE SCHEMA tenant AUTHORIZATION "{role}"')
    options = {"assume_role": role, "options": "-c search_path=tenant", "server_side_binding": True}
    project.configure(entry_for(postgres_url, PASSWORD="p@ss/w?rd &+%", OPTIONS=options))
    project.shell("with transaction.atomic(): create.enqueue(cents=1)")
    owners = sql(postgres_url, "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'duly_runs'")
    assert owners == [("tenant", role)]
    assert sql(postgres_url, "SELECT count(*) FROM tenant.duly_runs") == [(1,)]
