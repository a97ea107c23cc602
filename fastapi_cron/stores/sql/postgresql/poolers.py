"""Finds out whether a proxy in front of PostgreSQL gives each client a session of its own."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from fastapi_cron.stores.sql.postgresql.drivers import PostgreSQLDriverConnection

TIMEOUT = 5
WAIT = 0.02
WAITS = 50
"""A notification is awaited this many times, for `WAIT` seconds each."""
CLEANING_ATTEMPTS = 50

# asyncpg sends LISTEN as a named statement, whose name could collide with the app's own in a shared session.
_DEALLOCATE = """DO $$ DECLARE found text; BEGIN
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
    seen = {(each, await _backend(each)) for each in (first, first, second, first, second, second, first, second)}
    return len(seen) == len({pid for _, pid in seen}) == 2


async def _hears_while_idle(listener: PostgreSQLDriverConnection, sender: PostgreSQLDriverConnection) -> bool:
    """A transaction pooler detaches an idle client from its backend, so that the client gets no notification.

    Backends alone do not prove session mode: behind a load balancer, each client may have a quiet pooler to itself.
    """
    channel = f"fastapi_cron_probe_{secrets.token_hex(8)}"
    heard: list[str] = []
    async with _transaction(listener) as listening_backend:
        await listener.listen(channel, heard.append)
        await listener.run(_DEALLOCATE.format(channel=channel), {})
    await sender.run(f"NOTIFY {channel}", {})
    for _ in range(WAITS):
        await listener.wait(WAIT)
        if heard:
            return True
    for _ in range(CLEANING_ATTEMPTS):
        async with _transaction(listener) as backend:
            await listener.run(f"UNLISTEN {channel}", {})
        if backend == listening_backend:
            break
    return False


@asynccontextmanager
async def _transaction(connection: PostgreSQLDriverConnection) -> AsyncIterator[int]:
    """Keep to one backend, and yield its process id. After an error, the caller must drop the connection."""
    await connection.run("BEGIN", {})
    yield await _backend(connection)
    await connection.run("COMMIT", {})


async def _backend(connection: PostgreSQLDriverConnection) -> int:
    return int((await connection.run("SELECT pg_backend_pid()", {}))[0][0])
