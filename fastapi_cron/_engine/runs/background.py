"""What the engine asks of the executor that runs background jobs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from fastapi_cron._engine.runs.attempt import Attempt

Encoded = str | Exception | None
"""A result's JSON, or why it has none; `None` where no encoding was tried."""


class Background(Protocol):
    """Runs jobs in other processes."""

    async def execute(self, attempt: "Attempt", context: str, begin: Callable[[], None]) -> tuple[Any, Encoded]:
        """Return the job's result, as itself and as the child encoded it; or raise the job's exception.

        `context` is JSON for `Propagation.restore`, and `begin` starts the time limit.
        When this is cancelled, it stops the job, and ends only once the job has.
        """
