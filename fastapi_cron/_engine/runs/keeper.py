"""The owner of a run. Every change to a run goes through its keeper."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.batching import batches
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import clip, printable
from fastapi_cron.errors import RunNotFoundError, RunStateError
from fastapi_cron.stores.base import FINISHED, Query

RUNS_AT_ONCE = 200
"""How many whole runs a bulk call reads and writes together."""

Decide = Callable[[RunData, int], Ending]
"""A function of `outcomes`: given a run and the present instant, it changes the run and says how."""


def not_found(run_id: str) -> RunNotFoundError:
    """The error for an id that no run has."""
    return RunNotFoundError(
        f"There is no run {clip(run_id, 80)!r}. Old runs are pruned, and one with session= exists once it commits."
    )


class Keeper(ABC):
    """Keeps runs, either in the store or in this process's memory."""

    shared: bool
    """Whether other nodes can see and change these runs too."""

    def __init__(self, env: Environment) -> None:
        self.on_ended = Hook[RunData, Ending]()
        """Called once for each ending that this node makes, after it has been kept. The run may be queued again."""
        self.local_to = None if self.shared else env.node_id
        """The node to which the runs belong, unless they are shared."""
        self._env = env
        self._clock = env.clock

    @abstractmethod
    async def submit(self, run: RunData) -> None:
        """Accept a new run. If another run holds its key, it waits for its turn."""

    @abstractmethod
    async def get(self, run_id: str) -> RunData:
        """A run as it is now. Raises `RunNotFoundError`."""

    @abstractmethod
    async def find(self, query: Query, limit: int) -> list[RunData]:
        """The newest runs that match, newest first."""

    @abstractmethod
    async def delete(self, query: Query) -> int:
        """Delete every run that matches, and return how many."""

    @abstractmethod
    def save(self, run: RunData, *, urgent: bool) -> None:
        """Keep the progress and data of a run that is executing here. This may be called from any thread."""

    @abstractmethod
    def finish(self, run: RunData, ending: Ending) -> None:
        """Keep the ending of an attempt that was executed here."""

    @abstractmethod
    def abandon(self, run: RunData, decide: Decide) -> None:
        """Say how an attempt ends if the process exits while it is still executing."""

    async def conclude(self, runs: Sequence[RunData], decide: Decide) -> int:
        """End runs that are not executing here. Returns how many were ended, leaving out any that had changed."""
        return len(runs) - len(await self._conclude(runs, decide))

    async def cancel(self, run_id: str) -> bool:
        """Cancel a run, and say whether it was unfinished."""
        while (run := await self.get(run_id)).state not in FINISHED:
            if not await self._cancel([run]):
                return True
        return False

    async def retry(self, run_id: str) -> None:
        """Queue a failed or cancelled run again, or end the wait of a queued one."""
        while True:
            run = await self.get(run_id)
            if run.state not in ("queued", "failed", "cancelled") or run.damaged:
                condition = "is damaged" if run.damaged else "is running" if run.state == "running" else "has succeeded"
                raise RunStateError(f"Run {run.id} {condition}, so it cannot be retried. Enqueue a new one.")
            if run.state != "queued" and (obstacle := _obstacle_to_revival(run)):
                raise RunStateError(f"Run {run.id} cannot be retried: {obstacle}")
            if await self._retry([run], revive=run.state != "queued"):
                return
            if (await self.get(run_id)).token == run.token:
                raise RunStateError(
                    f"Run {run.id} would share a unique key, or overlap, with an unfinished run. "
                    "Retry it when that run has finished."
                )

    async def reopen(self, steps: Sequence[RunData]) -> bool:
        """Queue failed or cancelled steps again for their workflow, and say whether none had changed meanwhile."""
        return await self._retry(steps, revive=True) == len(steps)

    async def cancel_matching(self, queries: Sequence[Query], only: Callable[[RunData], bool] = bool) -> int:
        """Cancel the unfinished runs that match any query when the call begins, and `only`. Returns how many."""
        count = 0
        # Newest first, because cancelling the holder of a key would start the run that waits for that key.
        matching = await self._ids_matching(queries)
        for ids in batches(sorted(matching, reverse=True), most=RUNS_AT_ONCE):
            while ids and (runs := list(filter(only, await self._still_matching(ids, queries)))):
                # A step is cancelled through its workflow, which would otherwise take the cancel for a failure.
                others = [run for run in runs if not (run.origin and run.origin.parent in matching)]
                ids = [run.id for run in await self._cancel(others)]
                count += len(runs) - len(ids)
        return count

    async def retry_matching(self, queries: Sequence[Query]) -> int:
        """Queue the failed or cancelled runs that match any query when the call begins, and return how many."""
        count = 0
        # Oldest first, so that runs which share an order key keep their order.
        for ids in batches(sorted(await self._ids_matching(queries)), most=RUNS_AT_ONCE):
            runs = await self._still_matching(ids, queries)
            runs = [run for run in runs if not (run.damaged or _obstacle_to_revival(run))]
            count += await self._retry(runs, revive=True)
        return count

    async def _ids_matching(self, queries: Sequence[Query]) -> set[str]:
        return {run_id for query in queries for run_id in await self._find_ids(query)}

    async def _still_matching(self, ids: Sequence[str], queries: Sequence[Query]) -> list[RunData]:
        return [run for run in await self._get_many(ids) if any(is_in_state(run, query) for query in queries)]

    async def _cancel(self, runs: Sequence[RunData]) -> list[RunData]:
        """Cancel unfinished runs. Returns those that have changed since they were read, and so were not cancelled."""
        queued = [run for run in runs if run.state == "queued"]
        running = [run for run in runs if run.state == "running"]
        changed = await self._conclude(queued, outcomes.cancel) if queued else []
        return [*changed, *await self._request_cancel(running)]

    async def _retry(self, runs: Sequence[RunData], *, revive: bool) -> int:
        """Make runs due now, and return how many were kept so. `revive` says that they are finished, not queued."""
        now = self._clock.now()
        for run in runs:
            if revive:
                outcomes.revive(run, now)
            else:
                outcomes.make_due(run, now)
        return await self._requeue(runs, revived=revive)

    @abstractmethod
    async def _find_ids(self, query: Query) -> Iterable[str]:
        """The ids of all the runs that match. This ends even while more such runs are being made."""

    @abstractmethod
    async def _get_many(self, ids: Sequence[str]) -> list[RunData]:
        """Like `get` for each id, in order, leaving out the runs that no longer exist."""

    @abstractmethod
    async def _conclude(self, runs: Sequence[RunData], decide: Decide) -> list[RunData]:
        """End runs that are not executing here. Returns those that have changed since they were read."""

    @abstractmethod
    async def _request_cancel(self, runs: Sequence[RunData]) -> list[RunData]:
        """Tell the nodes that execute runs to cancel them. Returns those that have changed since they were read."""

    @abstractmethod
    async def _requeue(self, runs: Sequence[RunData], *, revived: bool) -> int:
        """Keep runs that a retry has made due. Returns how many, leaving out any that changed or whose key is held."""


def is_in_state(run: RunData, query: Query) -> bool:
    """Whether a run is in one of a query's states, and entered that state within the query's time range."""
    return (
        run.state in query.states
        and (query.since_from is None or run.since >= query.since_from)
        and (query.since_by is None or run.since <= query.since_by)
    )


def _obstacle_to_revival(run: RunData) -> str | None:
    """Why a failed or cancelled run must not be tried again, and what to do instead."""
    if run.origin:
        return f"it is a step. Retry its workflow, run {run.origin.parent}, which runs the step again."
    if run.handled:
        return (
            f"it has already acted on the failure of its step {printable(run.handled)}, and running that step now "
            "would contradict what it did. Enqueue a new run."
        )
    return None
