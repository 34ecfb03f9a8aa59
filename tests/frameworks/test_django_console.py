"""The console at `path("duly/", include(...))`."""

import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import httpx
import pytest

from tests.frameworks.django_project import entry_for, observer
from tests.support.servers import free_port, wait_until

SERVERS = {
    "wsgi": "gunicorn django.core.wsgi:get_wsgi_application() --threads 8 -b 127.0.0.1:{} "
    "--no-control-socket",
    "asgi": "uvicorn django.core.asgi:get_asgi_application --factory --port {}",
}


def test_only_active_superusers_may_use_it(project, url):
    project.configure(entry_for(url, ATOMIC_REQUESTS=True))
    assert "Ran 5 tests" in project.manage("test", "probe.console_cases.Superusers", "--noinput")


def test_a_setting_may_admit_others(project, sqlite_url):
    project.configure(entry_for(sqlite_url), DULY={"AUTHORIZE": "probe.access.staff"})
    assert "Ran 1 test" in project.manage("test", "probe.console_cases.Authorize")


@pytest.mark.parametrize("kind", SERVERS)
def test_it_serves_many_requests_at_once_under_a_real_server(kind, project, python, postgres_url):
    project.configure(entry_for(postgres_url, ATOMIC_REQUESTS=True))
    session = project.shell("""
from django.contrib.auth.models import User
from django.test import Client
(client := Client()).force_login(User.objects.create(username="root", is_superuser=True))
create.enqueue(cents=1)
print(client.cookies["sessionid"].value)
""").split()[-1]
    port = free_port()
    server = python("-m", *SERVERS[kind].format(port).split(), DJANGO_SETTINGS_MODULE="project.settings")
    wait_until(lambda: server.find("Booting worker|Uvicorn running"), 60)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as client:
        assert client.get("/duly/").status_code == 403
        client.cookies["sessionid"] = session
        links = sorted(set(re.findall(r'(?:href|src)="(/[^"]*)"', unescape(client.get("/duly/").text))))
        assert len(links) > 5
        with ThreadPoolExecutor(8) as threads:
            answers = [*threads.map(client.get, [*links, "/duly/metrics"] * 3)]
        assert {answer.status_code for answer in answers} == {200}
        assert client.get("/duly/static/base.css").headers["content-type"].startswith("text/css")
        done = client.post("/duly/schedule/trigger", data={"name": "count_orders"}, follow_redirects=True)
        assert "default-src 'none'" in done.raise_for_status().headers["content-security-policy"]
    assert [run.origin for run in observer(postgres_url).runs("count_orders")] == ["trigger"]
    assert "Traceback" not in server.output
