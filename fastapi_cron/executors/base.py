"""What the engine asks of the executor that runs background jobs."""

from collections.abc import Callable
from typing import Any, Protocol

from fastapi_cron.attempt import BaseAttempt
from fastapi_cron.jobs.job import Job


class Background(Protocol):
    """Runs jobs in other processes."""

    async def execute(
        self, job: Job, attempt: BaseAttempt, args: str, context: str, begin: Callable[[], None]
    ) -> Any:
        """Return the job's result, or raise its exception.

        `args` and `context` are JSON for `Arguments.decode` and `Propagation.restore`. `begin` starts the time limit.
        When this is cancelled, it stops the job, and raises `CancelledError` only once the job has ended.
        """
