"""The running job's name and run id, for the log records that a job makes."""

import logging
from collections.abc import MutableMapping
from typing import Any

from fastapi_cron.context import current


class JobFilter(logging.Filter):
    """Add it to a handler to give each record `job` and `run_id`. Outside a job, both are `default`."""

    def __init__(self, default: object = None) -> None:
        super().__init__()
        self._outside_a_job = {"job": default, "run_id": default}

    def filter(self, record: logging.LogRecord) -> bool:
        """Set the attributes that the record lacks. No record is dropped."""
        for name, value in (_job_fields() or self._outside_a_job).items():
            vars(record).setdefault(name, value)
        return True


def add_job_fields(logger: object, method: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """A structlog processor that adds `job` and `run_id` to the events that are logged in a job."""
    for name, value in _job_fields().items():
        event.setdefault(name, value)
    return event


def _job_fields() -> dict[str, str]:
    running = current.get(None)
    return {"job": running.context.job, "run_id": running.context.run_id} if running else {}
