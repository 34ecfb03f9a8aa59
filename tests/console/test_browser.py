"""The console in Chromium, against a real server. The page's own timers are on Playwright's clock."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.support import served
from tests.support.servers import find_program

PAGES = ["", "schedules", "schedule?name=flaky", "timeline", "runs", "runs/1", "processes", "playground"]


@pytest.fixture(scope="module")
def browser():
    program = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, world):
    faults = []
    with served(world.app) as client, browser.new_context(base_url=str(client.base_url)) as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
    assert faults == []


def row(page, name):
    return page.locator(f'tr[data-key="{name}"]')


def refresh(page):
    with page.expect_response(page.url):
        page.clock.run_for(2100)


def test_countdowns_follow_the_apps_clock_not_the_browsers(page):
    page.goto("/")
    expect(row(page, "invoice")).to_contain_text("in 30 d 15 h")
    page.get_by_role("button", name="Live").click()
    page.clock.fast_forward("16:00:00")
    expect(row(page, "invoice")).to_contain_text("in 29 d 23 h")


def test_it_refreshes_without_losing_focus_or_typing(page, world):
    page.goto("/runs?name=flaky")
    page.get_by_label("Exact name").fill("half typed")
    retry = page.get_by_role("button", name=f"Retry run {world.app.runs('flaky')[0].id}")
    retry.focus()
    world.sim.advance(300)
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("tbody tr").first).to_have_attribute("data-key", str(world.app.runs("flaky")[0].id))
    expect(retry).to_be_focused()
    expect(page.get_by_label("Exact name")).to_have_value("half typed")


def test_an_unfolded_attempt_stays_unfolded(page, world):
    run = world.app.runs("flaky")[0]
    page.goto(f"/runs/{run.id}")
    page.get_by_text("Attempt 1").click()
    world.app.retry(run.id)
    world.sim.advance(10)
    refresh(page)
    expect(page.get_by_text("Attempt 4")).to_be_visible()
    expect(page.locator('details[data-key="1"] pre')).to_be_visible()


def test_pausing_by_keyboard_asks_first(page, world):
    page.goto("/")
    pause = page.get_by_role("link", name="Pause steady")
    pause.press("Enter")
    expect(page.get_by_role("dialog", name="Pause steady?")).to_be_visible()
    page.keyboard.press("Escape")
    expect(pause).to_be_focused()
    assert not world.app.get_schedule("steady").paused

    pause.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("button", name="Pause")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".toast")).to_have_text("Paused steady")
    page.get_by_role("button", name="Resume steady").click()
    expect(page.locator(".toast")).to_contain_text("Resumed steady")
    assert not world.app.get_schedule("steady").paused


def test_backfill_retry_and_cancel(page, world):
    page.goto("/schedule?name=flaky")
    page.get_by_role("link", name="Backfill").click()
    page.get_by_label("After (UTC)").fill("2027-03-01T07:55")
    page.get_by_role("button", name="Count the runs").click()
    page.get_by_role("button", name="Enqueue 3 runs").click()
    expect(page.locator(".toast")).to_have_text("Enqueued 3 runs of flaky")
    newest = world.app.runs("flaky")[0].id
    page.get_by_role("link", name=f"Cancel run {newest}").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel run").click()
    expect(row(page, newest)).to_contain_text("cancelled")
    page.get_by_role("button", name=f"Retry run {newest}").click()
    expect(row(page, newest)).to_contain_text("queued")


def test_the_playground_answers_as_you_type(page):
    page.goto("/playground")
    field = page.get_by_label("Expression")
    field.fill("0 25 * * *")
    expect(page.locator("#verdict")).to_contain_text("hour 25 is out of range 0-23")
    field.fill("0 2 * * *")
    page.get_by_label("Zone").press_sequentially("Asia/Tokyo")
    expect(page.locator("tbody tr").first).to_contain_text("2027-03-02 02:00:00 JST")
    expect(page.get_by_label("Zone")).to_be_focused()
    page.reload()
    expect(field).to_have_value("0 2 * * *")


def test_it_says_when_the_server_has_gone_and_recovers(page):
    page.goto("/")
    page.context.set_offline(True)
    expect(page.get_by_text("The console is not answering")).to_be_hidden()
    page.clock.run_for(2100)
    expect(page.get_by_text("The console is not answering")).to_be_visible()
    page.context.set_offline(False)
    refresh(page)
    expect(page.get_by_text("The console is not answering")).to_be_hidden()


def test_dark_follows_the_system_until_it_is_switched(page):
    dark, light = "rgb(14, 16, 21)", "rgb(246, 247, 249)"
    page.emulate_media(color_scheme="dark")
    page.goto("/")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Switch between light and dark").click()
    page.goto("/runs")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_every_page_fits_a_phone_and_loads_nothing_from_elsewhere(page, world):
    world.report.schedule("x" * 200, "* * * * *", tenant="y" * 500)
    world.sim.advance(60)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    for path in PAGES:
        page.goto(f"/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert {url.split("/")[2] for url in requested} == {page.url.split("/")[2]}


def test_another_sites_form_cannot_act(page, world):
    page.goto("/healthz")
    console = page.url.removesuffix("/healthz")
    other = console.replace("127.0.0.1", "localhost") + "/other-site"
    form = f'<form method="post" action="{console}/schedule/pause?name=steady"><button>Go</button></form>'
    page.route(other, lambda route: route.fulfill(content_type="text/html", body=form))
    page.goto(other)
    page.get_by_role("button").click()
    expect(page.locator("body")).to_contain_text("came from another site")
    assert not world.app.get_schedule("steady").paused


def test_signing_in_returns_to_the_page_that_was_asked_for(browser, world, monkeypatch):
    monkeypatch.setenv("DULY_CONSOLE_TOKEN", "correct-horse")
    with served(world.app) as client, browser.new_context(base_url=str(client.base_url)) as context:
        page = context.new_page()
        page.goto("/schedule?name=report%2Ftenant-1")
        page.get_by_label("Token").fill("correct-horse")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("report/tenant-1")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_actions_work_with_no_script(browser, world):
    with served(world.app) as client, browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(str(client.base_url))
        page.get_by_role("link", name="Trigger invoice").click()
        page.get_by_role("button", name="Trigger").click()
        expect(page.locator(".toast")).to_contain_text("Triggered invoice")
    assert [run.origin for run in world.app.runs("invoice")] == ["trigger"]
