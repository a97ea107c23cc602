"""Hearing the script's wake-ups."""

import asyncio
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import describe_error
from fastapi_cron.stores.base import Wake
from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.redis.script import Script
from fastapi_cron.stores.redis.wire import read_numbers

FIRST_WAIT = 2.0
SILENCE = 5.0
"""Seconds of silence before the server is asked for a sign of life, and again before it is given up."""
AFTER_FAILURE = 0.5
AFTER_REFUSAL = 60.0


class Listener:
    """Stays subscribed, on a connection of its own."""

    def __init__(self, script: Script, wake: Wake) -> None:
        self._script, self._wake = script, wake
        self._tried = asyncio.Event()
        self._refused = False
        self._task = asyncio.create_task(self._run(), name="fastapi_cron Redis listener")

    async def started(self) -> None:
        """Wait a moment for the first try at subscribing."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_WAIT):
                await self._tried.wait()
        self._tried.set()

    async def close(self) -> None:
        """Stop listening."""
        await end(self._task)

    async def _run(self) -> None:
        while True:
            pause = AFTER_FAILURE
            try:
                await self._subscribe()
            except ResponseError as error:
                if not self._refused:
                    logger.warning(
                        "Redis refused SUBSCRIBE, so new runs wait for a poll. "
                        "Allow this user the channels fastapi_cron:*. %s",
                        describe_error(error),
                    )
                self._refused, pause = True, AFTER_REFUSAL
            except Exception as error:
                # The engine's own calls report an outage.
                logger.debug("Redis wake-ups are interrupted. %s", describe_error(error))
            self._tried.set()
            await asyncio.sleep(pause)

    async def _subscribe(self) -> None:
        # The driver's own PubSub would reconnect unseen, and nobody would look for what was missed.
        connection = self._script.line.new_connection()
        try:
            async with asyncio.timeout(SILENCE):
                # Sending would connect too, but without asking a Sentinel where the master is.
                await connection.connect()
            await self._ask(connection)
            if self._tried.is_set():
                self._wake(None)
            self._tried.set()
            while True:
                if not await self._hear(connection):
                    await self._ask(connection)
        finally:
            await connection.disconnect(nowait=True)

    async def _ask(self, connection: Any) -> None:
        """Subscribe. Doing so again changes nothing, and shows that the server is still there."""
        async with asyncio.timeout(SILENCE):
            await connection.send_command("SUBSCRIBE", self._script.channel)
            if not await self._hear(connection):
                raise TimeoutError

    async def _hear(self, connection: Any) -> bool:
        message = await connection.read_response(disable_decoding=True, timeout=SILENCE, push_request=True)
        if message and message[0] == b"message":
            sender, _, hints = message[2].partition(b"\0")
            if sender != self._script.sender:
                # A lane may come once for each priority, and the earliest must be the one that stays.
                self._wake(dict(sorted(read_numbers(hints), reverse=True)) or None)
        return message is not None
