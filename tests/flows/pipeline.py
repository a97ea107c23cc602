"""A pipeline of 200 pages for a fleet of real processes. Later pages wait at gates."""

import asyncio

from fastapi_cron import INJECTED, Flow, JobContext, task
from tests.fleet.ledger import pen

PAGES = 200
GATES = {60: "killed", 140: "deployed"}


@task(name="count_pages")
async def count_pages(ctx: JobContext) -> int:
    with pen.execution(ctx):
        return PAGES


@task(name="read_page")
async def read_page(page: int, ctx: JobContext) -> str:
    with pen.execution(ctx, page=page):
        for first, gate in GATES.items():
            while page >= first and not (pen.folder / gate).exists():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return str(page)


@task(name="index")
async def index(text: str, ctx: JobContext) -> None:
    with pen.execution(ctx, text=text):
        pass


@task(name="process")
async def process(flow: Flow = INJECTED) -> None:
    pages = await flow.step(count_pages)
    texts = await flow.map(read_page, [{"page": page} for page in range(pages)])
    await flow.step(index, " ".join(texts))


def services(version):
    return [count_pages, read_page, index, process]
