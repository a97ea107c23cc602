"""Schedules that come from settings."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fastapi_cron._jobs.rule import Kind, write_expression
from fastapi_cron.schedules import ScheduleError


class ScheduleSpec(BaseModel):
    """A schedule for a registered job, with arguments. Any schedule option may be given as a further field."""

    model_config = ConfigDict(extra="allow", frozen=True)

    job: str | Callable[..., Any]
    """The job to run, or its name."""
    name: str | None = None
    """The schedule's own name. The default is made from the job, the timing and the arguments."""
    cron: str | None = None
    every: str | float | timedelta | None = None
    """A duration, a phrase or a cron expression."""
    at: str | datetime | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    timezone: Any = None

    @model_validator(mode="after")
    def _has_one_timing(self) -> Self:
        if [self.cron, self.every, self.at].count(None) != 2:
            raise ValueError("give exactly one of cron, every and at")
        return self

    def timing(self) -> tuple[Kind, str]:
        """The kind and the expression of this schedule's rule."""
        if self.at is not None:
            return "timeout", write_expression("timeout", self.at, at=True)
        if self.every is not None:
            try:
                return "interval", write_expression("interval", self.every)
            except ScheduleError:
                if not isinstance(self.every, str):
                    raise
        return "cron", write_expression("cron", self.every if self.cron is None else self.cron)
