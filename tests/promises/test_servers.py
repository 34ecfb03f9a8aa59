"""duly fits the servers and frameworks that it runs in, as they really are."""

import sys
from pathlib import Path

import httpx
import pytest

import duly
from tests.support.databases import sql
from tests.support.servers import PostgresServer, find_program, free_port, pgbouncer, wait_until

WSGI = """
    import os
    from duly import App

    app = App("web", database="sqlite:///web.db")
    work = app.job(name="work")(lambda: print("worked"))
    app.local("@yearly", name="hello", at_start=True)(lambda: os.write(1, b"started in %d\\n" % os.getpid()))
    app.start()

    def application(environ, start_response):
        start_response("200 OK", [])
        return [b"%d" % work.enqueue()]
"""
DJANGO = """
    import os, time, django
    from django.conf import settings

    entry = {{"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1", **{entry!r}}}
    settings.configure(DATABASES={{"default": entry}}, INSTALLED_APPS=["duly.contrib.django"])
    django.setup()
    from django.db import connection
    from duly.contrib.django import app

    job = app.job(name="job")(lambda: None)

    def work():
        run_id = job.enqueue()
        while app.get_run(run_id).state != "succeeded":
            time.sleep(0.02)
"""


def uwsgi(programs, port, *options):
    programs.write("web.py", WSGI)
    paths = [str(Path(duly.__file__).parents[1]), *filter(None, sys.path)]
    return programs.start(
        *(find_program("uwsgi_python3"), "--http-socket", f"127.0.0.1:{port}", "--module", "web", "--master"),
        *("--processes", 2, "--enable-threads", "--need-app", "--die-on-term", *options),
        PYTHONPATH=":".join(path for path in paths if "site-packages" in path or path == paths[0]),
    )


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Debian's uWSGI embeds Python 3.11")
def test_uwsgi_needs_lazy_apps_and_then_has_a_scheduler_in_each_worker(programs):
    refused = uwsgi(programs, port := free_port())
    assert refused.wait() != 0
    assert "--lazy-apps" in refused.output

    server = uwsgi(programs, port, "--lazy-apps")
    wait_until(lambda: len(set(server.find(r"started in (\d+)"))) == 2)
    assert httpx.get(f"http://127.0.0.1:{port}/").text == "1"
    wait_until(lambda: server.find("worked"))
    assert server.stop() == 0


def test_under_django_a_rotated_password_is_used_for_new_connections(programs):
    server = PostgresServer(fsync="off")
    rules = server.folder / "data/pg_hba.conf"
    rules.write_text("host all shop 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    with server:
        server.execute("CREATE ROLE shop SUPERUSER LOGIN PASSWORD 'first'")
        entry = {"PORT": server.port, "NAME": "postgres", "USER": "shop", "PASSWORD": "first"}
        rotate = """
    with app:
        work()
        with connection.cursor() as cursor:
            cursor.execute("ALTER ROLE shop PASSWORD 'second'")
            settings.DATABASES["default"]["PASSWORD"] = "second"
            cursor.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'duly'"
            )
        work()
        print("worked twice")
        """
        assert "worked twice" in programs.run(DJANGO.format(entry=entry) + rotate)


def test_under_django_assume_role_works_through_pgbouncer(programs, postgres, postgres_url):
    role = f"owner_{postgres_url[-8:]}"
    sql(postgres_url, f"CREATE ROLE {role}; GRANT ALL ON SCHEMA public TO {role}")
    with pgbouncer(postgres) as pooled:
        port, name = pooled(postgres_url).rpartition(":")[2].split("/")
        entry = {"PORT": port, "NAME": name, "USER": "postgres", "OPTIONS": {"assume_role": role}}
        programs.run(DJANGO.format(entry=entry) + "\n    with app:\n        work()\n")
    owners = "SELECT DISTINCT CAST(tableowner AS text) FROM pg_tables WHERE tablename LIKE 'duly%'"
    assert sql(postgres_url, owners) == [(role,)]


def test_a_celery_router_sees_the_projects_app_as_the_current_one(programs):
    code = """
        from celery import Celery, current_app
        from duly.contrib.celery import from_celery
        from duly.testing import Simulation

        def route(*_, **__):
            print("routed by", current_app.main)

        project = Celery("project", broker="memory://")
        project.conf.update(task_routes=[route], beat_schedule={"beat": {"task": "t", "schedule": 60}})
        with Simulation(from_celery(project)) as sim:
            sim.advance(60)
    """
    assert programs.run(code).split("\n")[0] == "routed by project"


def test_enabled_rows_of_django_celery_beat_are_refused(programs):
    code = """
        import django, pytest
        from celery import Celery
        from django.conf import settings
        from django.core.management import call_command

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}
        settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["django_celery_beat"])
        django.setup()
        call_command("migrate", verbosity=0)
        from django_celery_beat.models import IntervalSchedule, PeriodicTask
        from duly import ConfigError
        from duly.contrib.celery import from_celery

        project = Celery("project", broker="memory://")
        project.conf.beat_schedule = {"beat": {"task": "t", "schedule": 60}}
        hourly = IntervalSchedule.objects.create(every=1, period="hours")
        PeriodicTask.objects.create(name="nightly report", task="t", interval=hourly)
        with pytest.raises(ConfigError, match="nightly report"):
            from_celery(project)
        PeriodicTask.objects.update(enabled=False)
        print([info.name for info in from_celery(project).declarations()])
    """
    assert "beat" in programs.run(code)
