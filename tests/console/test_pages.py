"""What each page says, as served with no script."""

from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from duly import App
from duly.console import create
from duly.console.wording import duration
from duly.testing import Simulation
from tests.console.support import START, Page, client_of, shop
from tests.support.servers import free_port


def open_console(app):
    return client_of(create(app, authorize=lambda request: True))


def test_the_overview_says_what_is_next_what_failed_and_what_is_stuck(world):
    text = Page(world.client.get("/")).text
    assert "Next tick 2027-03-01 08:11:00 UTC" in text
    assert "0 2 1 * * Europe/Paris At 02:00" in text
    assert "2027-04-01 02:00:00 CEST" in text
    assert "slow blocked Its next tick is held by an earlier run" in text
    assert "Failed 2 out of attempts" in text
    assert "ConnectionError: the warehouse hung up" in text
    assert "the tasks of the process serving this page" in text
    assert "report/tenant-1" in text


@pytest.mark.parametrize("prefix", ["", "/ops/my duly"])
def test_every_link_leads_to_a_page_under_the_mount(world, prefix):
    client = client_of(Starlette(routes=[Mount(prefix, create(world.app, authorize=lambda request: True))]))
    base = prefix.replace(" ", "%20") + "/"
    waiting, seen = [base], set()
    while waiting:
        address = urlsplit(waiting.pop())
        assert address.geturl().startswith(base)
        shape = (
            address.path.removeprefix(base).translate(str.maketrans("", "", "0123456789")),
            address.query[:7],
        )
        if shape not in seen:
            seen.add(shape)
            page = Page(client.get(address.geturl()))
            waiting += [link for link in page.addresses("href", "src") if not link.startswith("#")]
            assert all(action.startswith(base) for action in page.addresses("action"))
    reached = {path for path, _ in seen}
    assert {"timeline", "runs//cancel", "schedule/backfill", "static/console.js", "metrics"} <= reached


def test_a_schedules_page_plots_its_durations(world):
    page = Page(world.client.get("/schedule", params={"name": "steady"}))
    assert "10 runs: median 2.0 s, longest 2.0 s" in page.text
    assert [attrs["height"] for tag, attrs in page.tags if tag == "rect"] == ["100.0%"] * 10


def test_a_runs_page_has_each_attempt_with_its_traceback_and_output(world):
    failed, steady = world.app.runs("flaky")[0], world.app.runs("steady")[0]
    text = Page(world.client.get(f"/runs/{failed.id}")).text
    assert text.index("Attempt 2 failed") < text.index("Attempt 1 failed")
    assert text.count('raise ConnectionError("the warehouse hung up")') == 2
    assert "swept up to 08:10" in Page(world.client.get(f"/runs/{steady.id}")).text


def test_a_tasks_runs_can_be_opened_but_not_acted_on(world):
    page = Page(world.client.get(f"/runs/{world.app.runs('warm')[0].id}"))
    assert "only this process remembers it" in page.text
    assert not page.addresses("action")


def test_history_pages_keep_their_filters(world):
    address, seen = "/runs?name=steady&state=succeeded&limit=4", []
    while address:
        page = Page(world.client.get(address))
        seen += [int(attrs["data-key"]) for tag, attrs in page.tags if tag == "tr" and attrs]
        address = next((attrs["href"] for _, attrs in page.tags if attrs.get("rel") == "next"), None)
    assert seen == [run.id for run in world.app.runs("steady")]


def test_the_timeline_has_past_ticks_left_of_now_and_coming_ones_right(world):
    page = Page(world.client.get("/timeline?search=flaky"))
    marks = [(a["class"], float(a["x"][:-1])) for _, a in page.tags if a.get("class", "").startswith("mark")]
    assert [kind for kind, x in marks if x < 50] == ["mark failed"] * 2
    assert [kind for kind, x in marks if x > 50] == ["mark coming"] * 12


def test_thinned_ticks_leave_no_gaps_that_would_pass_for_lost_ones():
    app = App("dense")
    app.local("@every 50s", name="often")(lambda: None)
    page = Page(open_console(app).get("/timeline"))
    places = [float(a["x"][:-1]) for _, a in page.tags if a.get("class") == "mark coming"]
    assert len(places) >= 59
    assert max(later - earlier for earlier, later in pairwise(places)) < 0.9


def test_processes_shows_slots_in_use(world):
    assert "1 of 16" in Page(world.client.get("/processes")).text


def test_a_form_acts_goes_back_and_says_so_once(world):
    asked = Page(world.client.get("/schedule/pause", params={"name": "steady", "back": "/runs?state=failed"}))
    assert not world.app.get_schedule("steady").paused
    done = world.client.post(asked.addresses("action")[0])
    assert world.app.get_schedule("steady").paused
    assert done.url.raw_path == b"/runs?state=failed"
    assert "Paused steady" in Page(done).text
    assert "Paused steady" not in Page(world.client.get("/runs")).text


def test_a_backfill_is_counted_before_it_is_made(world):
    form = {"name": "invoice", "start": "2026-10-15T00:00", "end": "2030-01-01T00:00"}
    assert "Enqueue 5 runs" in Page(world.client.post("/schedule/backfill", data=form)).text
    assert world.app.runs("invoice") == []
    done = world.client.post("/schedule/backfill", data=form | {"confirmed": "true"})
    assert "Enqueued 5 runs of invoice" in Page(done).text
    assert len(world.app.runs("invoice")) == 5


def test_too_large_a_backfill_keeps_the_form_and_gives_the_limit(world):
    form = {"name": "steady", "start": "2020-01-01T00:00", "end": "2027-01-01T00:00"}
    page = Page(world.client.post("/schedule/backfill", data=form), 400)
    assert "the limit is 100,000" in page.text
    assert "2020-01-01T00:00:00" in page.addresses("value")


def test_a_refused_action_gives_the_reason(world):
    assert (
        "report needs a value for tenant"
        in Page(world.client.post("/schedule/trigger?name=report"), 400).text
    )
    assert "did you mean steady?" in Page(world.client.get("/schedule?name=stedy"), 404).text


def test_a_cursor_in_the_future_can_be_reset_from_its_page(world):
    world.sim.jump(-3600)
    world.sim.advance(1)
    page = Page(world.client.get("/schedule?name=steady"))
    assert "cursor is in the future" in page.text
    [reset] = [attrs["href"] for _, attrs in page.tags if attrs.get("aria-label") == "Reset steady"]
    assert "Reset steady?" in Page(world.client.get(reset)).text
    world.client.post(reset, data={"reset": "true"})
    assert world.app.get_schedule("steady").blocked is None


def test_a_missed_run_offers_to_backfill_its_ticks():
    app = App("late")
    app.job("* * * * *", name="punctual", max_delay=5)(lambda: None)
    with Simulation(app, START) as sim:
        sim.outage(180)
        sim.advance(1)
        client = open_console(app)
        page = Page(client.get(f"/runs/{app.runs(state='missed')[0].id}"))
        assert "3 ticks dropped" in page.text
        form = Page(client.get(next(link for link in page.addresses("href") if "backfill" in link)))
    assert form.addresses("value") == ["2027-03-01T08:00:00", "2027-03-01T08:03:00"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"expression": "0 25 * * *"}, "hour 25 is out of range 0-23"),
        ({"expression": "0 9 * * *", "tz": "Europe/Pariss"}, "Europe/Paris"),
        ({"expression": "0 0 13 * FRI"}, "fires when either one matches"),
        ({"expression": "30 2 * * * Europe/Paris", "from": "2027-03-27T12:00"}, "Moved from 02:30"),
        ({"expression": "0 0 12 ? * 2 2020", "dialect": "quartz"}, "no ticks to come"),
        ({"expression": "@every 90m"}, "Every 1 hour"),
        ({"expression": ""}, "pick an example"),
    ],
)
def test_the_playground_explains(query, expected):
    assert expected in Page(open_console(App("none")).get("/playground", params=query)).text


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/", "declares nothing yet"),
        ("/runs", "No runs yet"),
        ("/processes", "has no jobs"),
        ("/timeline", "declare"),
    ],
)
def test_an_empty_app_says_what_to_do(path, advice):
    assert advice in Page(open_console(App("none")).get(path)).text


def test_on_its_own_it_says_that_nothing_runs_and_makes_no_database(tmp_path, monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", f"sqlite:///{tmp_path}/duly.db")
    client = open_console(shop()[0])
    text = Page(client.get("/")).text
    assert "No process is running these jobs" in text
    assert "which is not running them" in text
    for path in (
        "/schedules",
        "/schedule?name=steady",
        "/timeline",
        "/runs",
        "/processes",
        "/metrics",
        "/healthz",
    ):
        assert client.get(path).status_code == 200
    assert not list(tmp_path.iterdir())


def test_with_the_database_down_pages_say_what_to_do_and_hide_the_password(monkeypatch):
    monkeypatch.setenv("DULY_DATABASE_URL", f"postgresql://shop:hunter2@127.0.0.1:{free_port()}/shop")
    client = open_console(shop()[0])
    for path in ("/", "/schedules", "/runs", "/timeline", "/processes"):
        text = Page(client.get(path), 503).text
        assert "The database is not answering" in text
        assert "Check that it is running" in text
        assert "hunter2" not in text
    assert "warm" in Page(client.get("/"), 503).text
    for path, status in [("/api/runs", 503), ("/healthz", 503), ("/metrics", 200), ("/playground", 200)]:
        response = client.get(path)
        assert (response.status_code, "hunter2" in response.text) == (status, False)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 ms"), (0.0042, "4.2 ms"), (0.9996, "1.0 s"), (59.97, "1 min 0 s"), (3599.9, "1 h 0 min")],
)
def test_durations_round_into_the_next_unit(seconds, text):
    assert duration(seconds) == text
