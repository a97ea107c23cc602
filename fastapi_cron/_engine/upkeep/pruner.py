"""Deleting finished runs that are no longer worth keeping."""

from itertools import islice
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs.retention import SETTLING, surplus
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import Duty
from fastapi_cron._util.clock import NEVER, SECOND
from fastapi_cron.stores.base import FINISHED, Query, State

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

INTERVAL = 30 * SECOND
JOBS_AT_ONCE = 10
ROWS_AT_ONCE = 500


class Pruner(Duty):
    """Works in small batches, so that fires and claims are never kept waiting for long."""

    doing = "Pruning old runs"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._growing: dict[tuple[str, State, bool], int] = {}

    def watch(self, run: RunData) -> None:
        """Note that a job's history has grown. With `keep`, history ends by age alone."""
        by_schedule = run.due == NEVER or run.state == "skipped"
        if by_schedule or not (run.brief or self.node.policy_of(run).keep):
            self._growing[run.job, run.state, by_schedule] = run.since + (0 if by_schedule else SETTLING)

    async def step(self) -> int:
        now, runs = self.clock.now(), self.node.runs
        self.node.local.expire(now)
        await runs.delete([Query([*FINISHED, "skipped"], due_by=now, limit=ROWS_AT_ONCE)], chore=True)
        growing = iter(list(self._growing.items()))
        while (batch := list(islice(growing, JOBS_AT_ONCE))) and not self.node.stopping:
            await runs.delete([surplus(*history, now, ROWS_AT_ONCE) for history, _ in batch], chore=True)
            for history, until in batch:
                if until <= now and self._growing[history] == until:
                    del self._growing[history]
        return now + INTERVAL
