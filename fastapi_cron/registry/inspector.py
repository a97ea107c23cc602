"""The reads that the dashboard needs and the registry lacks."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from fastapi_cron._jobs.rule import Kind
from fastapi_cron._jobs.signal import value_parameter
from fastapi_cron._util.clock import MILLISECOND, to_datetime, to_instant
from fastapi_cron.registry import definitions, search, status, timeline
from fastapi_cron.registry.base import Bound
from fastapi_cron.registry.failures import Failures, read_failures
from fastapi_cron.registry.filters import check_limit
from fastapi_cron.registry.history import RunInfo, summarise
from fastapi_cron.registry.job import JobHandle
from fastapi_cron.registry.registry import SchedulerRegistry
from fastapi_cron.registry.run import Run
from fastapi_cron.registry.totals import Throughput, read_throughput


class Inspector(Bound):
    """Reads what the dashboard shows, beyond the registry's own calls. No call's work grows with the store."""

    def __init__(self, registry: SchedulerRegistry) -> None:
        self._owner = registry._owner

    async def failures(self) -> Failures:
        """The runs that have failed lately or wait for a retry, grouped by job and error."""
        return await read_failures(self._node)

    async def throughput(self, job: str | None = None, minutes: int = 60) -> Throughput:
        """How stored runs have ended over at least the last `minutes`, up to 30 days: all, or those of a job's code."""
        return await read_throughput(self._node, job, minutes)

    async def dead_nodes(self) -> list[status.DeadNode]:
        """The latest 20 nodes that fell silent in the last week without shutting down, the latest first."""
        return await status.dead_nodes(self._node)

    async def lost_runs(self, node_id: str) -> list[RunInfo]:
        """Up to 200 of the runs that were taken from a silent node, as they are now."""
        node = self._node
        (ids,) = await node.activity.lost_by([node_id])
        rows = sorted(await node.store.fetch(ids, True), reverse=True)
        return summarise(node, [node.stored.load(row, brief=True) for row in rows])

    async def search_runs(self, text: str) -> list[RunInfo]:
        """The newest 50 runs that have `text` as a tag (`order=7`) or a tag's value, or hold it as their unique key."""
        return summarise(self._node, await search.search_runs(self._node, text.strip()))

    async def search_jobs(
        self, text: str, limit: int = 50, after: str | None = None, *, added: bool | None = None
    ) -> tuple[list[JobHandle], str | None]:
        """Jobs whose names contain `text` in any case, and the `after` of the next page, or `None` at the end.

        A call examines about 120,000 schedules at most, so a page may be empty and not be the last.
        """
        return await search.search_jobs(self._node, text.strip(), check_limit(limit), after or "", added)

    async def jobs_due(self, by: datetime) -> tuple[list[JobHandle], bool]:
        """The declared schedules, and about 1,000 of the added ones that are due soonest; and whether more are due."""
        schedules, more = await timeline.schedules_due(self._node, to_instant(by))
        return [JobHandle(self._owner, schedule.name, schedule) for schedule in schedules], more

    def fires(self, job: JobHandle, start: datetime, end: datetime, gap: timedelta = timedelta()) -> Iterator[datetime]:
        """A job's coming fires from `start` to `end`, leaving out those less than `gap` after the one before."""
        if schedule := job._state:
            window = to_instant(start), to_instant(end), gap // MILLISECOND
            for fire in timeline.fires_between(schedule, self._owner.env.clock.now(), *window):
                yield to_datetime(fire, schedule.rule.zone)

    def parameters(self, job: JobHandle) -> list[definitions.ParameterInfo]:
        """The parameters that callers pass to a job. Raises `JobNotFoundError` if this node lacks its code."""
        return definitions.parameters_of(job._job())

    def options(self, job: JobHandle) -> dict[str, Any]:
        """A schedule's options, as `add_cron` takes them. A task has none."""
        return definitions.options_of(job._state) if job._state else {}

    def fires_after_change(self, job: JobHandle, text: str, kind: Kind, **options: Any) -> Iterator[datetime]:
        """The fires that an added schedule would have if it were replaced by one that repeats like this."""
        if job._state:
            yield from definitions.fires_after_change(self._owner, job._state, kind, text, options)

    def past_fires(self, job: JobHandle, start: str, end: str) -> list[datetime]:
        """The fires for which `job.backfill(start, end)` would make runs. Raises `ConfigurationError` as that does."""
        state, fires = job._past_fires(start, end)
        return [to_datetime(fire, state.rule.zone) for fire in fires]

    def signal_value(self, run: Run[Any], name: str) -> definitions.ParameterInfo:
        """The value that a workflow's signal carries. Raises `ArgumentError` if there is no such signal."""
        return definitions.describe_parameter(value_parameter(name, run._run.job))
