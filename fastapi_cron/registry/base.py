"""What the registry and its handles have in common."""

from collections.abc import Callable
from datetime import datetime

from fastapi_cron._engine.node import Node
from fastapi_cron._util.clock import to_datetime
from fastapi_cron.events import Listener


class Bound:
    """The base of the objects that act through a node."""

    _owner: Node

    @property
    def _node(self) -> Node:
        """The node, after checking that its store can be used from here."""
        self._owner.store.check()
        return self._owner


class Listening(Bound):
    """Gives access to the node's clock, and to its events: those of one job, or all."""

    _hears: str | None = None

    def now(self) -> datetime:
        """The present, on the store's clock."""
        return to_datetime(self._owner.env.clock.now())

    def on(self, event: str, listener: Listener) -> Callable[[], None]:
        """Call `listener`, which may be async, for each such event. Returns a function that removes it."""
        return self._owner.env.events.on(event, listener, self._hears)

    def once(self, event: str, listener: Listener) -> Callable[[], None]:
        """Like `on`, for the next such event only."""
        return self._owner.env.events.on(event, listener, self._hears, once=True)

    def off(self, event: str, listener: Listener) -> None:
        """Remove a listener."""
        self._owner.env.events.off(event, listener, self._hears)
