import os

import pytest

from tests.support.programs import Programs
from tests.support.servers import Missing, PostgresServer
from tests.support.timing import Cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """A missing program skips the test, except in CI."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing) and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (*report.location[:2], str(call.excinfo.value))
    # Some tests log a lone surrogate, which xdist cannot pass between its processes.
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("DULY_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer(fsync="off") as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/duly.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def cluster(url):
    with Cluster(url) as cluster:
        yield cluster


@pytest.fixture
def programs(tmp_path):
    with Programs(tmp_path) as programs:
        yield programs
