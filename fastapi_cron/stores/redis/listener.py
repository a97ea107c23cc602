"""Receiving the wake-ups that the scripts publish."""

import asyncio
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import describe_error
from fastapi_cron.stores.base import Wake
from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.redis.closing import disconnect
from fastapi_cron.stores.redis.encoding import read_numbers
from fastapi_cron.stores.redis.script import Script

FIRST_WAIT = 2.0
SILENCE = 5.0
"""Seconds of silence before the server is asked for a sign of life, and again before it is given up."""
PAUSE_AFTER_FAILURE = 0.5
PAUSE_AFTER_REFUSAL = 60.0


class Listener:
    """Stays subscribed to the namespace's channel, on a connection of its own."""

    def __init__(self, script: Script, wake: Wake) -> None:
        self._script = script
        self._wake = wake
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
            pause = PAUSE_AFTER_FAILURE
            try:
                await self._subscribe()
            except ResponseError as error:
                if not self._refused:
                    logger.warning(
                        "Redis refused SUBSCRIBE, so new runs wait for a poll. "
                        "Allow this user the channels fastapi_cron:*. %s",
                        describe_error(error),
                    )
                self._refused = True
                pause = PAUSE_AFTER_REFUSAL
            except Exception as error:
                # The engine's own calls report an outage.
                logger.debug("Redis wake-ups are interrupted. %s", describe_error(error))
            self._tried.set()
            await asyncio.sleep(pause)

    async def _subscribe(self) -> None:
        # The driver's own PubSub would reconnect silently, and the node would not poll for the wake-ups it missed.
        connection = self._script.driver.new_connection()
        try:
            async with asyncio.timeout(SILENCE):
                # Sending would connect too, but without asking a Sentinel where the master is.
                await connection.connect()
            await self._confirm_subscription(connection)
            if self._tried.is_set():
                self._wake(None)
            self._tried.set()
            while True:
                if not await self._receive(connection):
                    await self._confirm_subscription(connection)
        finally:
            await disconnect(connection)

    async def _confirm_subscription(self, connection: Any) -> None:
        """Subscribe. Doing so again changes nothing, and shows that the server is still there."""
        async with asyncio.timeout(SILENCE):
            await connection.send_command("SUBSCRIBE", self._script.channel)
            if not await self._receive(connection):
                raise TimeoutError

    async def _receive(self, connection: Any) -> bool:
        message = await connection.read_response(disable_decoding=True, timeout=SILENCE, push_request=True)
        if message and message[0] == b"message":
            sender, _, heads = message[2].partition(b"\0")
            if sender != self._script.sender:
                # A lane may come once for each priority, and the dict must keep its earliest time.
                self._wake(dict(sorted(read_numbers(heads), reverse=True)) or None)
        return message is not None
