"""The FastAPI example, used as its page says."""

import shutil

import httpx
import pytest

from tests.support.databases import sql
from tests.support.servers import free_port, wait_until


@pytest.fixture
def run(python, examples, tmp_path, postgres_url):
    shutil.copytree(examples / "fastapi", tmp_path, dirs_exist_ok=True)
    url = postgres_url.replace("postgresql:", "postgresql+asyncpg:")
    return lambda *words: python("-m", *words, DATABASE_URL=url, CONSOLE_PASSWORD="sesame")


def test_its_own_tests_pass(run):
    tests = run("pytest", "-q", "-W", "error::pytest.PytestUnraisableExceptionWarning")
    assert tests.wait() == 0
    assert "5 passed" in tests.output


def test_it_invoices_each_order_once_and_alembic_proposes_nothing(run, postgres_url):
    assert run("alembic", "upgrade", "head").wait() == 0
    port = free_port()
    server = run("uvicorn", "main:api", "--port", port)
    wait_until(lambda: server.find("Uvicorn running"), 60)
    order = {"amount": "19.90", "bill_to": {"name": "Acme", "city": "Lyon"}}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as client:
        ids = [client.post("/orders", json=order).json()["id"] for _ in range(20)]
        wait_until(lambda: len(server.find("invoice succeeded")) == 20)
        assert client.get(f"/orders/{ids[0]}/invoices").json() == [{"to": "Acme, Lyon", "amount": "19.90"}]
        assert client.get("/duly/").status_code == 401
        assert "Lyon" in client.get("/duly/api/runs", auth=("any", "sesame")).text
    server.stop()
    assert sql(postgres_url, "SELECT count(*), count(DISTINCT order_id) FROM invoices") == [(20, 20)]
    assert "Traceback" not in server.output
    assert run("alembic", "check").wait() == 0
