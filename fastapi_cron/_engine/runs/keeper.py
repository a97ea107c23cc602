"""The owner of a run. Every change to a run goes through its keeper."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import clip
from fastapi_cron.errors import RunNotFoundError, RunStateError
from fastapi_cron.stores.base import FINISHED, Query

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

    @abstractmethod
    async def conclude(self, runs: Sequence[RunData], decide: Decide) -> int:
        """End runs that are not executing here. Returns how many were ended, leaving out any that had changed."""

    async def cancel(self, run_id: str) -> bool:
        """Cancel a run, and say whether it was unfinished."""
        while (run := await self.get(run_id)).state not in FINISHED:
            if await (self.conclude([run], outcomes.cancel) if run.state == "queued" else self._request_cancel(run)):
                return True
        return False

    async def retry(self, run_id: str) -> None:
        """Queue a failed or cancelled run again, or end the wait of a queued one."""
        while True:
            run = await self.get(run_id)
            if run.state not in ("queued", "failed", "cancelled") or run.damaged:
                condition = "is damaged" if run.damaged else "is running" if run.state == "running" else "has succeeded"
                raise RunStateError(f"Run {run.id} {condition}, so it cannot be retried. Enqueue a new one.")
            now = self._clock.now()
            if revived := run.state != "queued":
                outcomes.revive(run, now)
            else:
                run.due = min(run.due, now)
            if await self._requeue(run, revived=revived):
                return
            if (await self.get(run_id)).token == run.token:
                raise RunStateError(
                    f"Run {run.id} would share a unique key, or overlap, with an unfinished run. "
                    "Retry it when that run has finished."
                )

    @abstractmethod
    async def _request_cancel(self, run: RunData) -> bool:
        """Tell the node that executes a run to cancel it. Returns false if the run has changed since it was read."""

    @abstractmethod
    async def _requeue(self, run: RunData, *, revived: bool) -> bool:
        """Keep a run that `retry` has made due. Returns false if it has changed, or if its key is held."""
