"""Chromium drives the dashboard in states that the example does not reach."""

import pytest
from playwright.sync_api import expect

from tests.serving import uvicorn

MARKUP = "</pre><script>alert(1)</script>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with uvicorn("tests.admin.workshop:create", tmp_path_factory.mktemp("site"), "--factory") as site:
        yield site


def start(site, job, **kwargs):
    return site.post("/cron/api/job/run", params={"name": job}, json={"kwargs": kwargs}).json()["id"]


def title(page):
    return page.get_by_role("heading", level=1)


def test_every_page_fits_a_phone(site, visit):
    name = "long" * 50
    site.request("PUT", f"/cron/api/schedule?name={name}", json={"job": "greet", "schedule": "@daily"})
    run = start(site, "fail", text="wide" * 200)
    page = visit(f"{site.url}/cron/", viewport={"width": 360, "height": 740})
    pages = {section.lower(): section for section in ("Overview", "Jobs", "Timeline", "Runs", "Queues", "Nodes")}
    for address, heading in {**pages, f"job?name={name}": name, f"run?id={run}": "fail"}.items():
        page.goto(f"{site.url}/cron/#/{address}")
        expect(title(page)).to_have_text(heading)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360, address


def test_arguments_and_tracebacks_stay_text_and_keep_their_digits(site, visit):
    page = visit(f"{site.url}/cron/#/run?id={start(site, 'fail', text=MARKUP)}")
    expect(page.locator(".attempt pre").first).to_contain_text(f"ValueError: {MARKUP}")
    page.goto(f"{site.url}/cron/#/run?id={start(site, 'greet', number=2**63 - 1)}")
    expect(page.locator("pre").first).to_contain_text(str(2**63 - 1))


def test_keyboard_finds_a_job_and_keeps_its_place_across_polls(site, visit):
    page = visit(f"{site.url}/mounted/a/cron")
    expect(title(page)).to_have_text("Overview")
    page.keyboard.type("gj")
    expect(title(page)).to_have_text("Jobs")
    page.keyboard.type("/IGH")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Name contains")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.type("j")
    with page.expect_request_finished(lambda request: "/api/jobs" in request.url):
        page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")
    page.keyboard.press("Enter")
    expect(title(page)).to_have_text("nightly")
    page.keyboard.type("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next row")


def test_theme_follows_the_system_until_it_is_switched(site, visit):
    page = visit(f"{site.url}/cron/#/nodes", color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(13, 15, 20)")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_selected_runs_are_cancelled_together(site, visit):
    for _ in range(3):
        start(site, "linger")
    page = visit(f"{site.url}/cron/#/runs?job=ling")
    page.get_by_role("link", name="linger").click()
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Cancel 3").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    expect(page.locator("tbody .badge")).to_have_text(["Cancelled"] * 3)


def test_schedule_is_added_and_removed(site, visit):
    page = visit(f"{site.url}/cron/#/job?name=greet", refusals=True)
    page.get_by_role("button", name="Add a schedule").click()
    page.get_by_label("Name", exact=True).fill("../a/b?c#d")
    page.get_by_label("Schedule", exact=True).fill("0 25 * * *")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("hour 25 is outside 0-23")
    page.get_by_label("Schedule", exact=True).fill("0 5 * * *")
    page.keyboard.press("Enter")
    expect(title(page)).to_have_text("../a/b?c#d")
    page.get_by_role("button", name="Remove").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(title(page)).to_have_text("Jobs")
    expect(page.locator("main")).not_to_contain_text("../a/b")


def test_outage_is_announced_over_the_last_reading_and_passes(site, visit):
    page = visit(f"{site.url}/cron/#/queues", refusals=True)
    expect(page.get_by_role("link", name="mail")).to_be_visible()
    site.post("/cut")
    try:
        expect(page.get_by_role("alert")).to_contain_text("The store is unreachable")
        expect(page.get_by_role("link", name="mail")).to_be_visible()
        page.get_by_role("link", name="Nodes").click()
        expect(page.locator("main")).to_contain_text("This page cannot be read now")
    finally:
        site.post("/mend")
    expect(title(page)).to_have_text("Nodes")
    expect(page.get_by_role("alert")).to_be_empty()


def test_hidden_tab_does_not_poll(site, visit):
    page = visit(f"{site.url}/cron/#/nodes")
    page.clock.install()
    page.reload()
    expect(title(page)).to_have_text("Nodes")
    # A headless page is never hidden, so the test says that it is.
    switch = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(switch, True)
    page.evaluate("() => { const real = fetch; window.calls = 0; fetch = (...given) => (calls++, real(...given)); }")
    page.clock.run_for(10_000)
    assert page.evaluate("() => calls") == 0
    page.evaluate(switch, False)
    assert page.evaluate("() => calls") > 0


def test_public_view_has_no_actions_and_no_arguments(site, visit):
    page = visit(f"{site.url}/status/#/run?id={start(site, 'fail', text='hunter2')}")
    expect(page.locator(".title .badge")).to_have_text("Failed")
    expect(page.locator("main")).not_to_contain_text("hunter2")
    expect(page.locator("main button")).to_have_count(0)


@pytest.mark.parametrize(
    ("home", "other"), [("127.0.0.1", "localhost"), ("shop.test", "other.test"), ("shop.test", "blog.shop.test")]
)
def test_only_the_dashboard_writes_despite_open_cors(site, visit, home, other):
    dashboard = f"{site.url.replace('127.0.0.1', home)}/cron/"
    page = visit(f"{dashboard}#/queues", refusals=True)
    row = page.get_by_role("row").filter(has_text="mail")
    row.get_by_role("button", name="Pause").click()
    row.get_by_role("button", name="Resume").click()
    expect(row).to_contain_text("Active")
    page.goto(f"{site.url.replace('127.0.0.1', other)}/elsewhere")
    # A subdomain can set cookies for its parent, so no cookie proves where a request comes from.
    write = """async url => {
        document.cookie = "fastapi_cron_proof=1; domain=shop.test; path=/cron/api";
        const options = {method: "POST", credentials: "include", headers: {"x-fastapi-cron-proof": "1"}};
        return (await fetch(url, options)).status;
    }"""
    page.context.clear_cookies()
    assert page.evaluate(write, f"{dashboard}api/queue/pause?name=mail") == 403


def test_a_tag_stays_text_and_leads_to_the_runs_that_share_it(site, visit):
    schedule = {"job": "greet", "schedule": "@yearly", "tags": {"order": "<b>7</b>"}}
    site.request("PUT", "/cron/api/schedule?name=tagged", json=schedule)
    start(site, "greet")
    page = visit(f"{site.url}/cron/#/run?id={start(site, 'tagged')}")
    page.get_by_role("link", name="order=<b>7</b>").click()
    expect(page.get_by_label("Tag, as name=value")).to_have_value("order=<b>7</b>")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Tag, as name=value").fill("order")
    expect(page.get_by_text("Write the tag as name=value")).to_be_visible()
