"""Deleting finished runs that are no longer worth keeping."""

from itertools import islice
from typing import TYPE_CHECKING

from fastapi_cron.clock import MINUTE, NEVER, SECOND
from fastapi_cron.engine.duty import Duty
from fastapi_cron.engine.run import RunData
from fastapi_cron.log import logger
from fastapi_cron.stores.base import FINISHED, Query, State

if TYPE_CHECKING:
    from fastapi_cron.engine.node import Node

INTERVAL = 30 * SECOND
SCHEDULE_HISTORY = 100
JOB_HISTORY = 10_000
SETTLING = 10 * MINUTE
JOBS_AT_ONCE = 10
ROWS_AT_ONCE = 500


class Pruner(Duty):
    """Works in small batches, so that fires and claims are never kept waiting for long."""

    doing = "Pruning old runs"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._growing: dict[tuple[str, State, bool], int] = {}
        self._unknown: list[str] = []

    def watch(self, run: RunData) -> None:
        """Note that a job's history has grown. With `keep`, history ends by age alone."""
        by_schedule = run.due == NEVER or run.state == "skipped"
        if by_schedule or not (run.brief or self.node.policy_of(run).keep):
            self._growing[run.job, run.state, by_schedule] = run.since + (0 if by_schedule else SETTLING)

    async def step(self) -> int:
        now = self.clock.now()
        await self._delete([Query([*FINISHED, "skipped"], due_by=now, limit=ROWS_AT_ONCE)])
        growing = iter(list(self._growing.items()))
        while (batch := list(islice(growing, JOBS_AT_ONCE))) and not self.node.stopping:
            await self._delete([_surplus(*history, now) for history, _ in batch])
            for history, until in batch:
                if until <= now and self._growing[history] == until:
                    del self._growing[history]
        await self._report_unknown()
        return now + INTERVAL

    async def _delete(self, queries: list[Query]) -> None:
        link = self.node.link
        while queries and not self.node.stopping:
            counts = await link.delete(queries)
            queries = [query for query, count in zip(queries, counts, strict=True) if count == query.limit]

    async def _report_unknown(self) -> None:
        link = self.node.link
        unknown = await self.node.fleet.unknown_jobs(await link.heads())
        if unknown and unknown != self._unknown:
            logger.warning(
                "No live node can take the runs or added schedules of %s. They wait for a node that has the job "
                "and works on its queue; or cancel or remove them.",
                ", ".join(map(repr, unknown[:20])),
            )
        self._unknown = unknown


def _surplus(job: str, state: State, by_schedule: bool, now: int) -> Query:
    if by_schedule:
        due_from = NEVER if state == "succeeded" else None
        return Query([state], job, due_from=due_from, spare=SCHEDULE_HISTORY, limit=ROWS_AT_ONCE)
    return Query([state], job, due_by=NEVER - 1, since_by=now - SETTLING, spare=JOB_HISTORY, limit=ROWS_AT_ONCE)
