"""Announces the runs that users' transactions have enqueued, once those transactions have committed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from sqlalchemy import RootTransaction

from fastapi_cron.stores.cancelling import end

CHECK_INTERVAL = 0.001
ANNOUNCE_INTERVAL = 0.005
"""The pause after an announcement, so that a stream of commits is announced in batches."""
ANNOUNCE_TIMEOUT = 1

Heads = Mapping[str, int]
"""The earliest due time of newly queued runs, by lane."""


class CommitWatcher:
    """Waits for commits to finish, and passes their runs' heads to `announce`.

    SQLAlchemy has an event before a connection's commit, but none after it, so the watcher polls in between.
    A failed commit or a rolled-back savepoint is announced too, which costs a worker one empty claim.
    """

    def __init__(self, announce: Callable[[Heads], Awaitable[None]]) -> None:
        self._announce = announce
        self._loop = asyncio.get_running_loop()
        self._committing: list[tuple[RootTransaction, Heads]] = []
        self._task: asyncio.Task[None] | None = None
        self._closed = False

    def watch(self, heads: Heads, transaction: RootTransaction) -> None:
        """Announce `heads` when the transaction's commit has finished. Any thread may call this."""
        with suppress(RuntimeError):  # The event loop has closed, which must not fail the user's commit.
            self._loop.call_soon_threadsafe(self._add, heads, transaction)

    async def close(self) -> None:
        """Briefly wait for the announcements that are pending, then stop."""
        await asyncio.sleep(0)  # Lets `_add` run for a commit that was made just now.
        self._closed = True
        if task := self._task:
            await asyncio.wait([task], timeout=ANNOUNCE_TIMEOUT)
            await end(task)

    def _add(self, heads: Heads, transaction: RootTransaction) -> None:
        if not self._closed:
            self._committing.append((transaction, heads))
            self._task = self._task or asyncio.create_task(self._announce_all())

    async def _announce_all(self) -> None:
        while self._committing:
            await asyncio.sleep(CHECK_INTERVAL)
            watched = self._committing
            self._committing = []
            earliest: dict[str, int] = {}
            for transaction, heads in watched:
                if transaction.is_active:
                    self._committing.append((transaction, heads))
                else:
                    earliest |= {lane: min(due, earliest.get(lane, due)) for lane, due in heads.items()}
            if earliest:
                with suppress(Exception):  # Without the announcement, the next poll finds the runs.
                    async with asyncio.timeout(ANNOUNCE_TIMEOUT):
                        await self._announce(earliest)
                await asyncio.sleep(ANNOUNCE_INTERVAL)
        self._task = None
