"""Paused queues."""

from collections.abc import Iterator

from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import PAUSED, Heads, with_prefix
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import Change, Record


class Pauses:
    """The queues that this node knows to be paused. A pause is a record in the store, so it holds for the fleet."""

    def __init__(self, store: StoreClient) -> None:
        self.on_edited = Hook[()]()
        self._store = store
        self._queues: set[str] = set()
        self.edits = 0
        """How many pauses and resumptions this node has made. Read it before a poll, and pass it to `follow`."""

    def __contains__(self, queue: object) -> bool:
        return queue in self._queues

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._queues))

    async def set_paused(self, queue: str, paused: bool) -> None:
        """Pause or resume a queue."""
        # Every pause has the same version, so this change applies whether or not the queue is paused already.
        change = Change(
            "" if paused else "paused", Record(f"pause/{queue}", "paused" if paused else "", PAUSED + queue)
        )
        while await self._store.swap_one(change) != "applied":
            pass  # It shared a batch with another change to the same queue.
        self.edits += 1
        (self._queues.add if paused else self._queues.discard)(queue)
        self.on_edited()

    def follow(self, heads: Heads, edits: int) -> None:
        """Take the pauses from a poll, unless this node has made a change that the poll may have missed."""
        if edits == self.edits:
            self._queues = set(with_prefix(heads, PAUSED))
