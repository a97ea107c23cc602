from contextlib import AsyncExitStack

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tests.stores.databases import ASYNC_DRIVERS, SYNC_DRIVERS, with_driver


@pytest.fixture
async def engines():
    """`engines(url, **options)` is an async engine; with `sync=True`, a sync one."""
    async with AsyncExitStack() as stack:

        def engines(url, *, sync=False, **options):
            if sync:
                engine = create_engine(with_driver(url, SYNC_DRIVERS), **options)
                stack.callback(engine.dispose)
            else:
                engine = create_async_engine(with_driver(url, ASYNC_DRIVERS), **options)
                stack.push_async_callback(engine.dispose)
            return engine

        yield engines
