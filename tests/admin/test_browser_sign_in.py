"""Chromium signs in to the dashboard through the app's own OAuth2 password route."""

import pytest
from playwright.sync_api import expect

from tests.admin.login import PASSWORD
from tests.serving import uvicorn


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with uvicorn("tests.admin.login:create", tmp_path_factory.mktemp("login"), "--factory") as site:
        yield site


@pytest.fixture
def page(site, visit):
    return visit(f"{site.url}/ops/cron/#/queues", refusals=True)


def sign_in(page, username="admin", password=PASSWORD):
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def title(page):
    return page.get_by_role("heading", level=1)


def test_operator_signs_in_writes_and_stays_signed_in_after_a_reload(page):
    sign_in(page)
    row = page.get_by_role("row").filter(has_text="mail")
    row.get_by_role("button", name="Pause").click()
    expect(row).to_contain_text("Paused")
    page.reload()
    expect(row).to_contain_text("Paused")


@pytest.mark.parametrize(
    ("username", "password", "reason"), [("admin", "wrong", "Incorrect email"), ("guest", PASSWORD, "privileges")]
)
def test_refusal_gives_the_reason_of_the_app(page, username, password, reason):
    sign_in(page, username, password)
    expect(page.locator("form")).to_contain_text(reason)


def test_expired_token_brings_the_form_back_and_then_the_same_page(site, page):
    sign_in(page)
    expect(title(page)).to_have_text("Queues")
    site.post("/expire")
    expect(page.locator("form")).to_contain_text("Could not validate credentials")
    expect(page.locator("main")).not_to_contain_text("mail")
    sign_in(page)
    expect(title(page)).to_have_text("Queues")


def test_signing_out_forgets_the_token(page):
    sign_in(page)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Password")).to_be_visible()
