"""Chromium does what an operator does: the dashboard must do no harm, tell the truth and answer their questions."""

import re
import threading
import uuid
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.serving import uvicorn
from tests.support import wait_until

PHONE = {"width": 360, "height": 740}


@contextmanager
def depot(folder, store, **env):
    with uvicorn("tests.admin.depot:create", folder, "--factory", env={"STORE": store, **env}) as site:
        site.store = store
        yield site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("depot")
    with depot(folder, f"sqlite:///{folder}/jobs.db") as site:
        yield site


@pytest.fixture
def show(site, visit):
    return lambda address, **options: visit(f"{site.url}/cron/#/{address}", **options)


@pytest.fixture
def batch():
    """A tag's value that keeps one test's runs apart from the others."""
    return f"b{uuid.uuid4().hex[:8]}"


def enqueue(site, job, calls=({},), **using):
    return site.post(f"/enqueue/{job}", json={"calls": list(calls), "using": using}).raise_for_status().json()


def read(site, path, **params):
    return site.get(f"/cron/api/{path}", params=params).raise_for_status().json()


def await_count(site, count, **filters):
    wait_until(lambda: read(site, "runs/count", **filters)["count"] == count)


def add(site, name, **body):
    body = {"job": "send_mail", "kwargs": {"to": "ada"}, **body}
    site.request("PUT", "/cron/api/schedule", params={"name": name}, json=body).raise_for_status()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def dialog(page):
    return page.get_by_role("dialog").last


def state(page):
    return page.locator(".title .badge")


def writes_of(page):
    sent = []
    page.on("request", lambda request: request.method != "GET" and sent.append(request.url))
    return sent


def await_idle(page):
    expect(page.locator("button[aria-disabled]")).to_have_count(0)


def test_retrying_a_selection_asks_first_and_leaves_delayed_runs_alone(site, show, batch):
    enqueue(site, "send_mail", [{"to": "ada"}] * 2, delay="7d", tags={"batch": batch})
    (failed,) = enqueue(site, "charge", [{"order": 1}], tags={"batch": batch})
    await_count(site, 1, tag=f"batch={batch}", state="failed")
    page = show(f"runs?tag=batch={batch}")
    page.get_by_label("Select all").check()
    button(page, "Retry 1…").click()
    expect(dialog(page)).to_contain_text("It leaves 2 other selected runs alone")
    assert read(site, f"runs/{failed}")["attempt"] == 1
    button(dialog(page), "Retry 1 run").click()
    wait_until(lambda: read(site, f"runs/{failed}")["attempt"] == 2)
    assert [run["attempt"] for run in read(site, "runs", tag=f"batch={batch}", job="send_mail")["items"]] == [0, 0]


def test_enter_after_cancel_does_not_retry(site, show):
    (run,) = enqueue(site, "send_mail", [{"to": "ada"}], delay="7d")
    page = show(f"run?id={run}")
    sent = writes_of(page)
    button(page, "Cancel").press("Enter")
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("Cancelled")
    await_idle(page)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Nodes").click()
    assert [url.rpartition("/")[2] for url in sent] == ["cancel"]


def test_button_is_busy_while_its_request_is_open_and_acts_once(site, show):
    page = show("job?name=refresh_cache")
    held = []
    page.route("**/api/job/run*", lambda route: held.append(route))
    with page.expect_request("**/api/job/run*"):
        button(page, "Run now").press("Enter")
    expect(button(page, "Run now")).to_be_disabled()
    page.keyboard.press("Enter")
    held[0].continue_()
    await_idle(page)
    assert len(held) == 1


def test_one_off_in_the_past_asks_first_and_then_shows_its_run(site, show, batch):
    page = show("job?name=send_mail", refusals=True)
    button(page, "Add a schedule").click()
    page.get_by_label("Name", exact=True).fill(batch)
    page.get_by_label("to", exact=True).fill("ada")
    page.get_by_label("Kind").select_option("timeout")
    page.get_by_label("Schedule", exact=True).fill("2020-01-01 09:00")
    button(dialog(page), "Add").click()
    expect(dialog(page)).to_contain_text("Run it at once?")
    assert read(site, "runs", job=batch)["items"] == []
    button(dialog(page), "Run at once").click()
    expect(page.locator("main")).to_contain_text("a one-off that has run")
    expect(page.locator("tbody .badge")).to_have_text("Succeeded")


def test_back_restores_the_filter_box_and_the_scroll_position(site, show, batch):
    enqueue(site, "send_mail", [{"to": "ada"}] * 40, delay="7d", tags={"batch": batch})
    page = show(f"runs?tag=batch={batch}")
    page.get_by_role("link", name="Queued", exact=True).click()
    page.get_by_label("Job name").fill("charge")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(40)
    expect(page.get_by_label("Job name")).to_have_value("")
    last = page.get_by_role("link", name="send_mail").last
    last.click()
    expect(state(page)).to_have_text("Queued")
    page.go_back()
    expect(page.locator("tbody tr").last).to_be_in_viewport()


def test_taken_name_with_a_trailing_space_is_refused(site, show, batch):
    add(site, batch, schedule="@yearly")
    page = show("jobs", refusals=True)
    button(page, "Add a schedule").click()
    page.get_by_label("Name", exact=True).fill(f"{batch} ")
    page.get_by_label("Job to run").select_option("send_mail")
    page.get_by_label("to", exact=True).fill("ada")
    page.get_by_label("Schedule", exact=True).fill("@daily")
    page.keyboard.press("Enter")
    expect(dialog(page).get_by_role("alert")).to_contain_text(f"The name {batch} is taken. Choose another")


def test_form_gives_the_cause_of_an_error_without_python_advice(site, show):
    page = show("job?name=send_mail", refusals=True)
    button(page, "Add a schedule").click()
    page.get_by_label("Kind").select_option("interval")
    page.get_by_label("Schedule", exact=True).fill("0 9 * * *")
    expect(page.locator(".preview")).to_have_text("'0 9 * * *' is a schedule, not a duration.")


def test_overview_groups_failures_above_the_jobs_and_includes_those_that_will_retry(site, show):
    enqueue(site, "call_bank", [{}] * 40)
    page = show("")
    expect(page.get_by_role("row").filter(has_text="the bank is not answering")).to_contain_text("40")
    expect(page.get_by_role("heading", level=2).first).to_have_text("Failures")


def test_run_that_was_told_to_stop_says_so(site, show):
    (run,) = enqueue(site, "stubborn")
    page = show(f"run?id={run}")
    expect(state(page)).to_have_text("Running")
    button(page, "Cancel").click()
    expect(page.get_by_role("status")).to_contain_text("told to stop, and is still running")
    expect(state(page)).to_have_text("Stopping")
    site.post("/release")
    expect(state(page)).to_have_text("Cancelled")


def test_pause_shows_on_the_page_of_a_run(site, show):
    site.post("/cron/api/queue/pause?name=held")
    (run,) = enqueue(site, "send_mail", [{"to": "ada"}], queue="held")
    page = show(f"run?id={run}")
    expect(state(page)).to_have_text("Queue paused")
    expect(page.get_by_role("alert")).to_contain_text("Paused: held")
    site.post(f"/cron/api/runs/{run}/cancel")
    site.post("/cron/api/queue/resume?name=held")


def test_write_whose_answer_is_lost_is_not_called_a_failure(site, show):
    (run,) = enqueue(site, "send_mail", [{"to": "ada"}], delay="7d")
    page = show(f"run?id={run}", refusals=True)
    page.route("**/cancel", lambda route: route.fetch() and route.abort("timedout"))
    button(page, "Cancel").click()
    expect(page.get_by_role("status")).to_contain_text("It may have taken effect")
    expect(state(page)).to_have_text("Cancelled")


def test_one_box_finds_a_run_by_short_id_tag_or_key_and_a_job_by_part_of_its_name(site, show, batch):
    (run,) = enqueue(site, "send_mail", [{"to": "ada"}], delay="7d", tags={"order": batch}, unique=f"key-{batch}")
    page = show(f"runs?tag=order={batch}")
    short = page.locator("tbody code").inner_text()
    for text in (short, run.upper(), f"Order: {batch}", batch, f" key-{batch} ", "E_HOU"):
        page.get_by_label("Search", exact=True).fill(text)
        page.keyboard.press("Enter")
        expect(page.locator(".heading code")).to_have_text(text.strip())
        expect(page.locator("tbody tr")).to_contain_text("office_hours" if text == "E_HOU" else f"order={batch}")


@pytest.mark.parametrize("period", ["", "&until=2100-01-01T00:00:00Z"], ids=["any time", "until a time to come"])
def test_all_that_match_are_cancelled_but_not_those_that_came_after_the_count(site, show, batch, period):
    enqueue(site, "send_mail", [{"to": "ada"}] * 70, delay="7d", tags={"batch": batch})
    page = show(f"runs?tag=batch={batch}{period}")
    button(page, "Cancel all…").click()
    expect(dialog(page)).to_contain_text("Cancel 70 unfinished runs?")
    (late,) = enqueue(site, "send_mail", [{"to": "ada"}], delay="7d", tags={"batch": batch})
    button(dialog(page), "Cancel these runs").click()
    expect(page.get_by_role("status")).to_contain_text("Cancelled 70 runs")
    assert read(site, f"runs/{late}")["state"] == "queued"


def test_timeline_draws_a_window_in_order_of_time_under_a_ruler_that_stays(site, show, batch):
    for hour in range(24):
        add(site, f"{batch}-{99 - hour}", schedule=f"30 {hour} 1 1 *")
    page = show("timeline")
    page.get_by_label("From").fill("2100-01-01T00:00")
    expect(page.locator(".lane .name").filter(has_text=batch)).to_have_text([f"{batch}-{99 - n}" for n in range(24)])
    ticks = page.locator(".lane").filter(has_text="office_hours").locator("rect")
    hours = ticks.evaluate_all("all => all.map((tick) => parseFloat(tick.getAttribute('x')) * 0.24)")
    assert (round(min(hours)), round(max(hours))) == (9, 18)
    page.locator(".lane").last.scroll_into_view_if_needed()
    expect(page.locator(".ruler")).to_be_in_viewport()


def test_dead_node_leads_to_what_became_of_its_runs(site, show, tmp_path):
    with depot(tmp_path, site.store, DOOMED="1"):
        enqueue(site, "export", [{}] * 2)
        await_count(site, 2, job="export", state="running")
    page = show("nodes")
    page.get_by_role("row").filter(has_text="Dead").get_by_role("link").click()
    expect(page.locator("tbody .badge")).to_have_text(["Queued"] * 2)


def test_schedule_is_changed_in_a_filled_form_with_a_preview(site, show, batch):
    add(site, batch, schedule="0 9 * * mon", timezone="Asia/Tokyo", kwargs={"to": "ada", "tone": "curt"})
    page = show(f"job?name={batch}", refusals=True)
    button(page, "Edit").click()
    expect(page.get_by_label("Schedule", exact=True)).to_have_value("0 9 * * mon")
    expect(page.get_by_label("tone")).to_have_value("curt")
    page.get_by_label("Schedule", exact=True).fill("every friday at 5pm")
    expect(page.locator(".preview li").first).to_contain_text(re.compile(r"Fri.*17:00:00 UTC\+09:00"))
    page.get_by_label("copies").fill("2")
    button(dialog(page), "Save").click()
    expect(page.locator(".heading")).to_contain_text("At 17:00 on Friday")
    assert read(site, "job", name=batch)["kwargs"] == {"to": "ada", "tone": "curt", "copies": 2}


def test_holidays_move_the_fires_in_the_preview(site, show):
    page = show("job?name=send_mail", refusals=True)
    button(page, "Add a schedule").click()
    page.get_by_label("Schedule", exact=True).fill(
        "FREQ=YEARLY;BYMONTH=12;BYMONTHDAY=25;BYHOUR=9;BYMINUTE=0;BYSECOND=0"
    )
    expect(page.locator(".preview li").first).to_contain_text("25 Dec")
    page.get_by_role("combobox", name="Holidays").select_option("de")
    page.get_by_label("On a holiday").select_option("after")
    expect(page.locator(".preview li").first).to_contain_text(re.compile("2[789] Dec"))


def test_backfill_says_how_many_runs_it_makes_and_asks(site, show, batch):
    add(site, batch, schedule="0 9 * * *")
    page = show(f"job?name={batch}", refusals=True)
    button(page, "Backfill…").click()
    page.get_by_label("From").fill("2024-03-01")
    page.get_by_label("To", exact=True).fill("2024-03-03")
    button(dialog(page), "Continue").click()
    expect(dialog(page)).to_contain_text(f"Make 3 runs of {batch}?")
    button(dialog(page), "Make the runs").click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_workflow_shows_where_it_is_and_takes_a_signal(site, show):
    (run,) = enqueue(site, "fulfil", [{"to": "ada"}])
    page = show(f"run?id={run}")
    expect(page.locator("main .banner")).to_contain_text("Waiting for signal packed")
    expect(page.locator(".lane .badge")).to_have_text(["Succeeded", "Waiting"])
    button(page, "Send packed…").click()
    page.get_by_label("boxes").fill("3")
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator(".lane").last).to_contain_text("3 of 3")
    page.locator(".lane").last.get_by_role("link").click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_long_errors_and_json_wrap_on_a_phone(site, show):
    (run,) = enqueue(site, "charge", [{"order": 1, "text": "wide" * 200}])
    page = show(f"run?id={run}", viewport=PHONE)
    expect(state(page)).to_have_text("Failed")
    assert page.locator("pre").evaluate_all("all => all.map((pre) => pre.scrollWidth - pre.clientWidth)") == [0, 0]


def test_large_runs_on_a_server_store_are_read_once_while_the_app_enqueues(servers, visit, tmp_path):
    large = {"text": "a" * 200_000, "size": 200_000}
    with depot(tmp_path, servers("postgresql").url()) as site:
        run, *_ = enqueue(site, "render", [large] * 10)
        await_count(site, 10, job="render", state="succeeded")
        stop = threading.Event()

        def keep_enqueuing():
            while not stop.wait(0.05):
                enqueue(site, "render", [large])

        thread = threading.Thread(target=keep_enqueuing)
        thread.start()
        try:
            page = visit(f"{site.url}/cron/#/queues")
            page.clock.install()
            page.reload()  # A timer that was set before the clock was replaced could not be cleared.
            answers = []
            page.on("response", lambda answer: answers.append(answer))
            for address in ("overview", "jobs", "job?name=render", "runs", f"run?id={run}"):
                page.goto(f"{site.url}/cron/#/{address}")
                expect(page.locator(".page")).to_have_attribute("data-key", address.partition("?")[0])
            for _ in range(2):
                with page.expect_response("**/api/queues"):
                    page.clock.run_for(4000)
            expect(page.get_by_role("alert")).not_to_contain_text("unreachable")
        finally:
            stop.set()
            thread.join()
    large_answers = [each.url for each in answers if int(each.headers["content-length"]) > 100_000]
    assert large_answers == [f"{site.url}/cron/api/runs/{run}"]
