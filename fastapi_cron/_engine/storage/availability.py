"""Whether the store can be reached, and whether it has been for long enough to judge other nodes."""

from typing import TYPE_CHECKING

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event, EventInfo

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


class Reach:
    """Hears from the node's loop and from the heartbeat's thread. An outage is reported once, when it begins."""

    def __init__(self, node: "Node") -> None:
        self.error: StoreError | None = None
        """The failure that no successful write has followed."""
        self._node = node
        self._last_beat = 0
        self._quiet_until = 0

    def observe(self, error: StoreError | None) -> None:
        """Take note of a failure, or of a write that succeeded."""
        node, earlier = self._node, self.error
        self.error = error
        if not node.running:
            return
        if error and not earlier:
            logger.error("%s. Fires and outcomes wait until it is back.", printable(str(error)).removesuffix("."))
            node.call_soon(node.events.emit, EventInfo(Event.SCHEDULER_ERROR, error=error, reason=str(error)))
        elif earlier and not error:
            logger.warning("The store %s is back.", node.store)
            self._quiet_until = node.clock.now() + node.settings.lease

    def beat(self, now: int) -> None:
        """Take note of a heartbeat. A gap before it may have held up the other nodes too, as a suspend does."""
        node = self._node
        if self._last_beat and now - self._last_beat > node.settings.lease // 2 and node.clock.real:
            self._quiet_until = now + node.settings.lease
        self._last_beat = now

    def steady(self, now: int) -> bool:
        """Whether every live node has had a full lease in which to renew."""
        recent = now - self._last_beat <= self._node.settings.lease // 2 or not self._node.clock.real
        return self.error is None and recent and now >= self._quiet_until
