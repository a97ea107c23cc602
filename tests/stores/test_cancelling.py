import asyncio

import pytest

from fastapi_cron.stores.cancelling import cancellable


async def test_what_a_driver_raises_on_being_cancelled_is_not_reported(monkeypatch):
    reported = []
    monkeypatch.setattr(asyncio.get_running_loop(), "call_exception_handler", reported.append)

    async def driver():
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionError("closed while reading")

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(cancellable(driver()), 0.01)
    assert reported == []
