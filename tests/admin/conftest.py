import shutil
from contextlib import AsyncExitStack

import httpx
import pytest
from fastapi import Depends, FastAPI
from playwright.sync_api import expect, sync_playwright

from fastapi_cron import ScheduleModule
from tests.admin.workshop import SERVICES
from tests.servers import missing

QUIET = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--no-proxy-server",
    # Over plain HTTP, browsers send Sec-Fetch-Site to localhost only. These names stand for any other host.
    "--host-resolver-rules=MAP *.test 127.0.0.1",
]  # fmt: skip


@pytest.fixture
async def serve(world):
    """`serve()` starts a node that has the router at /cron, and returns a client of its API, with its `registry`."""
    async with AsyncExitStack() as stack:

        async def serve(services=SERVICES, node=None, **options):
            app = FastAPI()
            router = ScheduleModule().router(**options or {"dependencies": [Depends(lambda: None)]})
            app.include_router(router, prefix="/cron")
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop.test/cron/api")
            client.app, client.registry = app, await world.start(*services, app=app, **node or {})
            return await stack.enter_async_context(client)

        yield serve


@pytest.fixture
async def api(serve):
    return await serve()


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright holds this thread's event loop, which async tests need.
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or missing("chromium")
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """`visit(url)` opens a page. The test fails on an exception, an alert or a complaint in the console."""
    complaints, contexts = [], []

    def visit(url, *, refusals=False, **options):
        def hear(message):
            if message.type in ("error", "warning") and not (refusals and "Failed to load resource" in message.text):
                complaints.append(message.text)

        contexts.append(browser.new_context(locale="en-GB", timezone_id="UTC", **options))
        page = contexts[-1].new_page()
        page.on("console", hear)
        page.on("pageerror", complaints.append)
        page.on("dialog", complaints.append)
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints
