"""Finds out whether a proxy in front of PostgreSQL gives each client a session of its own."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from fastapi_cron.stores.sql.postgresql.drivers import PostgreSQLDriverConnection

TIMEOUT = 5
WAIT = 0.02
WAITS = 50

# asyncpg sends LISTEN as a named statement, which would outlive the probe in a shared session.
_CLEAN_UP = """DO $$ DECLARE found text; BEGIN
    UNLISTEN {channel};
    FOR found IN SELECT name FROM pg_prepared_statements WHERE statement = 'LISTEN "{channel}"'
    LOOP EXECUTE format('DEALLOCATE %I', found); END LOOP;
END $$"""


async def keeps_sessions(connect: Callable[[], Awaitable[PostgreSQLDriverConnection]]) -> bool:
    """Whether the proxy is proved to be in session mode. In any doubt it is not, which is slower but always safe."""
    with suppress(Exception), ExitStack() as opened:
        async with asyncio.timeout(TIMEOUT):
            opened.callback((first := await connect()).abort)
            opened.callback((second := await connect()).abort)
            return await _have_own_backends(first, second) and await _hears_while_idle(first, second)
    return False


async def _have_own_backends(first: PostgreSQLDriverConnection, second: PostgreSQLDriverConnection) -> bool:
    """This exposes most transaction poolers at once, and leaves nothing in their sessions."""
    pids = [(await each.run("SELECT pg_backend_pid()", {}))[0][0] for each in (second, first, first, first)]
    return pids[0] != pids[1] and len(set(pids[1:])) == 1


async def _hears_while_idle(listener: PostgreSQLDriverConnection, sender: PostgreSQLDriverConnection) -> bool:
    """A transaction pooler detaches an idle client from its backend, so that the client gets no notification.

    Backends alone do not prove session mode: behind a load balancer, each client may have a quiet pooler to itself.
    """
    channel = f"fastapi_cron_probe_{secrets.token_hex(8)}"
    heard: list[str] = []
    await listener.listen(channel, heard.append)
    await sender.run(f"NOTIFY {channel}", {})
    for _ in range(WAITS):
        await listener.wait(WAIT)
        if heard:
            return True
    await listener.run(_CLEAN_UP.format(channel=channel), {})
    return False
