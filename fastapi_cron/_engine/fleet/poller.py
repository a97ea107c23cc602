"""Learning from the store what is waiting: when woken, and at intervals in case a wake-up is lost."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fastapi_cron._engine.service import Duty
from fastapi_cron._engine.storage.lanes import flagged_schedules, paused_queues
from fastapi_cron.schedules.milliseconds import to_milliseconds

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


class Poller(Duty):
    """Reads the head of every lane, and tells each duty about its own."""

    doing = "Polling the store"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._interval = node.settings.poll_interval or to_milliseconds(node.store.poll_interval)
        self._pauses = 0
        self._behind = False

    def hear(self, hints: Mapping[str, int] | None) -> None:
        """Take a wake-up from the store."""
        if hints is None or self._behind:
            # What was announced may be a pause, which has to be known before any later run is claimed.
            self._behind = True
            self.wake()
        else:
            self.node.worker.hint(hints)

    def set_paused(self, queue: str, paused: bool) -> None:
        """Take up a pause or a resumption that was made through this node."""
        self._pauses += 1
        (self.node.worker.paused.add if paused else self.node.worker.paused.discard)(queue)
        self.wake()

    async def step(self) -> int:
        node, pauses = self.node, self._pauses
        heads = await node.link.heads()
        self._behind = False
        if pauses == self._pauses:
            node.worker.paused = paused_queues(heads)
        node.worker.hint(heads, new=False)
        node.added_ticker.hint(heads)
        await node.timetable.follow(flagged_schedules(heads))
        return self.clock.now() + self._interval
