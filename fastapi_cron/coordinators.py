"""Gates in front of local timers, for fleets that bring their own lock."""

from datetime import timedelta
from typing import Protocol, runtime_checkable


@runtime_checkable
class RunCoordinator(Protocol):
    """Decides which node runs a fire. Every node asks with the same key."""

    async def should_run(self, key: str, lease: timedelta, /) -> bool:
        """Whether this node runs the fire. An exception means no."""

    async def on_complete(self, key: str, /) -> None:
        """Called on the node that ran the fire, once its run has ended."""
