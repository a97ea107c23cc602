"""What the engine needs from the executor that runs background jobs."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from fastapi_cron._engine.runs.attempt import Attempt

Encoded = str | Exception | None
"""A result's JSON, or the reason why it has none. `None` means that no encoding was tried."""


class Background(Protocol):
    """Runs jobs in child processes."""

    async def execute(self, attempt: Attempt, begin: Callable[[], Awaitable[None]]) -> tuple[Any, Encoded]:
        """Return the job's result, both as an object and as the child encoded it; or raise the job's exception.

        `begin` is awaited once a child is ready, just before the job is handed to it.
        If this call is cancelled, it stops the job, and ends only once the job has ended.
        """

    def problems(self) -> Mapping[str, str]:
        """A sentence for each thing that keeps children from working, by key."""
