from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tests.stored.dumps import PostgreSQL
from tests.stores.databases import ASYNC_DRIVERS, SYNC_DRIVERS, with_driver

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "v1" / "postgresql.sql"


@pytest.fixture
async def engines():
    """`engines(url, **options)` is an async engine; with `sync=True`, a sync one."""
    async with AsyncExitStack() as stack:

        def engines(url, *, sync=False, driver=ASYNC_DRIVERS, **options):
            if sync:
                engine = create_engine(with_driver(url, SYNC_DRIVERS), **options)
                stack.callback(engine.dispose)
            else:
                engine = create_async_engine(with_driver(url, driver), **options)
                stack.push_async_callback(engine.dispose)
            return engine

        yield engines


@pytest.fixture
def first_release_url(url_of):
    """A PostgreSQL store that 0.1.0 made."""
    database = PostgreSQL(url_of("postgresql"))
    database.load(FIRST_RELEASE.read_text(encoding="utf-8"))
    return database.url
