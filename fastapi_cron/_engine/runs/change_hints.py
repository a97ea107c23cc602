"""Telling other nodes about changes to the runs that they are waiting for.

A node that waits for a run sends the hint `AWAITED` with the run's id. Whichever node then writes that run answers with
`CHANGED`. Nothing is sent about other runs. Any hint may be lost, and the waiting node's polls make up for that.
"""

from collections.abc import Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.storage.lanes import Heads, with_prefix
from fastapi_cron._util.clock import SECOND
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import FINISHED, MAX_HINTS, Row

AWAITED = "?"
CHANGED = "!"
REPEAT = 10 * SECOND
"""How often a waiting node repeats `AWAITED`, for the nodes that have started since."""
FORGET_AFTER = 3 * REPEAT


class ChangeHints:
    """Remembers which runs are awaited elsewhere, and makes the hints about this node's writes to them."""

    def __init__(self, env: Environment) -> None:
        self.on_hints = Hook[Heads]()
        """Called with hints for all nodes."""
        self._clock = env.clock
        self._hears_requests = env.settings.work and not env.client
        self._awaited: dict[str, int] = {}
        """When each run was last said to be awaited, oldest first."""

    def hear(self, hints: Heads | None) -> None:
        """Take a wake-up from the store."""
        if not (hints and self._hears_requests and (run_ids := with_prefix(hints, AWAITED))):
            return
        now = self._clock.now()
        for run_id in run_ids:
            self._awaited.pop(run_id, None)
            self._awaited[run_id] = now
        while self._awaited[oldest := next(iter(self._awaited))] < now - FORGET_AFTER:
            del self._awaited[oldest]

    def written(self, rows: Sequence[Row]) -> None:
        """Take note of rows that this node has stored or claimed."""
        if self._awaited:
            rows = [row for row in rows if row.id in self._awaited]
            for row in rows:
                if row.state in FINISHED:
                    self._awaited.pop(row.id, None)
        elif self._hears_requests or len(rows) > MAX_HINTS:
            return
        else:  # This node cannot know what is awaited, but it seldom ends a run.
            rows = [row for row in rows if row.state == "cancelled"]
        if rows:
            self.on_hints({CHANGED + row.id: 0 for row in rows})
