"""Who gets in, from where, and what becomes of markup."""

import time

import httpx
import pytest
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse

from duly import App, ConfigError
from duly.console import access, create
from duly.testing import Simulation
from tests.console.support import START, Page, client_of, served

TOKEN = "correct-horse-battery"
BROWSER = {"Accept": "text/html"}
PATHS = ["/", "/runs/1", "/api/schedules", "/metrics", "/nothing"]


@pytest.fixture
def locked(world, monkeypatch):
    monkeypatch.setenv("DULY_CONSOLE_TOKEN", TOKEN)
    with served(world.app) as client:
        yield client


def test_without_a_token_it_answers_only_to_this_machines_names(world):
    with served(world.app) as client:
        for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:8000", "[::1]:8000"):
            assert client.get("/", headers={"Host": host}).status_code == 200
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "localhost@x"):
            for path in [*PATHS, "/healthz"]:
                response = client.get(path, headers={"Host": host})
                assert response.status_code == 403
                assert "DULY_CONSOLE_TOKEN" in response.text
                assert "shop" not in response.text


def test_the_token_is_needed_everywhere_and_under_any_host(locked):
    for path in [*PATHS, "/static/%2e%2e/api/runs", "/static/%2e%2e", "/static/none.css"]:
        for wrong in ({}, {"Authorization": "Bearer nope"}, {"Authorization": "Bearer é".encode()}, BROWSER):
            response = locked.get(path, headers=wrong, params={"token": TOKEN} if not wrong else None)
            assert response.status_code == (404 if "static" in path else 401)
            assert "shop" not in response.text
            assert TOKEN not in response.text
    assert locked.post("/api/schedules/steady/pause").status_code == 401
    right = {"Authorization": f"Bearer {TOKEN}", "Host": "cron.example"}
    assert locked.post("/api/schedules/steady/pause", headers=right).json()["paused"]


def test_a_probe_needs_no_token_but_learns_only_the_verdict(locked):
    assert locked.get("/healthz").json() == {"ok": True}
    assert locked.get("/healthz", headers={"Authorization": f"Bearer {TOKEN}"}).json()["running"]


def test_a_browser_trades_the_token_for_a_cookie_that_expires(locked, monkeypatch):
    assert "That is not the token" in Page(locked.post("/sign-in", data={"token": "é"}), 401).text
    response = locked.post("/sign-in", data={"token": TOKEN, "back": "/runs?state=failed"})
    assert response.headers["location"] == "/runs?state=failed"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert TOKEN not in response.headers["set-cookie"]
    assert locked.get("/api/runs").status_code == 200

    [(name, value)] = locked.cookies.items()
    assert locked.get("/api/runs", headers={"Cookie": f"{name}=9{value}"}).status_code == 401
    later = time.time() + access.SESSION_SECONDS + 1
    monkeypatch.setattr(access, "time", type("Later", (), {"time": lambda: later}))
    assert locked.get("/api/runs").status_code == 401


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"Origin": "http://localhost"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://the-proxy.example"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://localhost:3000"}, False),
        ({"Origin": "http://other.example"}, False),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
    ],
)
def test_cross_site_writes_are_refused(world, headers, allowed):
    for path, name in [("/api/schedules/steady/pause", "steady"), ("/schedule/pause?name=flaky", "flaky")]:
        assert world.client.post(path, headers=headers).status_code == (200 if allowed else 403)
        assert world.app.get_schedule(name).paused == allowed


def test_no_get_changes_anything(world):
    before, failed = (world.app.runs(), world.app.schedules()), world.app.runs("flaky")[0].id
    span = "start=2027-03-01T07:00Z&end=2027-03-01T08:00Z&confirmed=1"
    for action in ("trigger", "pause", "backfill"):
        world.client.get(f"/schedule/{action}?name=steady&{span}")
        world.client.get(f"/api/schedules/steady/{action}?{span}")
    for action in ("retry", "cancel"):
        world.client.get(f"/runs/{failed}/{action}")
        world.client.get(f"/api/runs/{failed}/{action}")
    assert (world.app.runs(), world.app.schedules()) == before


@pytest.mark.parametrize(
    "back", ["//other.example", "https://other.example", "/\\other.example", "\r\nX: y", "/\t/x"]
)
def test_going_back_never_leaves_the_console(world, back):
    response = world.client.post(
        "/schedule/resume", data={"name": "steady", "back": back}, follow_redirects=False
    )
    location = response.headers["location"]
    assert location[0] == "/"
    assert location[1] not in "/\\\t"
    assert httpx.URL("http://localhost").join(location).host == "localhost"


def test_pages_cannot_be_framed_cached_or_given_inline_scripts(world):
    headers = world.client.get("/").headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert "script-src 'self';" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


def test_markup_in_names_arguments_errors_and_output_stays_text():
    markup = "\"'><img src=x onerror=alert(1)>`<b>`{{7*7}}&amp;?#%2F"
    app = App(markup)

    def handler(tick, note=None):
        tick.keep_output(markup)
        raise ValueError(f"{markup} \ud800")

    job = app.job("* * * * *", name=markup, description=markup, retry=None, queue=markup)(handler)
    app.local("* * * * *", name=f"</title>{markup}")(handler)
    client = client_of(create(app, authorize=lambda request: True))
    with Simulation(app, START) as sim:
        job.schedule(f"../{markup}", "* * * * *", note=markup)
        sim.advance(60)
        run_id, names = app.runs(limit=1)[0].id, [info.name for info in app.schedules()]
        visits = [
            (path, {}) for path in ("/", "/schedules", "/timeline", "/runs", f"/runs/{run_id}", "/processes")
        ]
        visits += [
            (path, {"name": name}) for name in names for path in ("/schedule", "/schedule/pause", "/runs")
        ]
        visits += [("/schedules", {"search": markup, "job": markup}), ("/playground", {"expression": markup})]
        pages = [Page(client.get(path, params=query)) for path, query in visits]
        pages.append(Page(client.post("/schedule/pause", data={"name": names[0]})))
        pages.append(Page(client.get("/schedule", params={"name": f"x{markup}"}), 404))
        for page in pages:
            assert markup in page.text
            assert not [tag for tag, attrs in page.tags if tag == "b" or "onerror" in attrs]
        for link in {link for link in pages[1].addresses("href") if link.startswith("/schedule?")}:
            assert client.get(link).status_code == 200
        assert markup in client.get(f"/api/runs/{run_id}").json()["error"]


def test_page_sizes_are_bounded_on_pages_too(world):
    for path in ("/runs", "/schedules", "/timeline"):
        assert "must be a whole number from 1 to" in Page(world.client.get(f"{path}?limit=100000"), 400).text
    assert "from 1 to 100" in Page(world.client.get("/playground?count=1000000")).text


def test_mounting_requires_authorize():
    with pytest.raises(TypeError, match="authorize"):
        create(App("shop"))
    with pytest.raises(ConfigError, match="`authorize` must be a function"):
        create(App("shop"), authorize=True)


async def is_staff(request):
    return request.headers.get("X-Staff") == "yes"


@pytest.mark.parametrize("authorize", [is_staff, lambda request: "X-Staff" in request.headers])
def test_authorize_is_asked_about_everything(authorize):
    client = client_of(create(App("shop"), authorize=authorize))
    for path in [*PATHS, "/healthz", "/static/base.css"]:
        assert client.get(path).status_code == 403
    assert client.get("/", headers={"X-Staff": "yes"}).status_code == 200


def test_authorize_can_send_a_visitor_to_a_login_page_only_by_raising():
    def to_login(request):
        raise HTTPException(303, headers={"Location": "/login"})

    response = client_of(create(App("shop"), authorize=to_login)).get("/", follow_redirects=False)
    assert (response.status_code, response.headers["location"]) == (303, "/login")
    with pytest.raises(TypeError, match="must return True or False"):
        client_of(create(App("shop"), authorize=lambda request: RedirectResponse("/login"))).get("/")
