"""Schedules that come from settings."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from fastapi_cron._jobs import options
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
    """A duration, a phrase, a rule or a cron expression."""
    at: str | datetime | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    timezone: Any = None

    @field_validator("cron", mode="before")
    @classmethod
    def _check_cron(cls, value: object) -> object:
        return None if value is None else options.require_text(value)

    @field_validator("every", mode="before")
    @classmethod
    def _check_every(cls, value: object) -> object:
        if isinstance(value, str | time) and re.fullmatch(r"\s*\d+(:\d+)+\s*", str(value)):
            raise ValueError(
                f'"{value}" may be a duration or a time of day. Write it like "5 minutes" or "every day at 00:05"'
            )
        # YAML reads an unquoted 17:00 as 1020. A number that divides an hour is far more likely to be meant as seconds.
        if type(value) is int and value in range(60, 24 * 60, 5) and 3600 % value:
            clock = f"{value // 60}:{value % 60:02}"
            raise ValueError(
                f'{value} may be seconds, or {clock} without quotes in YAML. Write "{value} seconds" or '
                f'"every day at {clock}"'
            )
        if isinstance(value, bool):  # Pydantic would take it for one second.
            raise ValueError('expected a duration or a phrase such as "5 minutes", not bool')
        return value

    @field_validator("at", mode="before")
    @classmethod
    def _check_at(cls, value: object) -> object:
        # Pydantic would take a number for seconds since 1970.
        return value if isinstance(value, str | datetime | None) else options.instant(value)

    @field_validator("kwargs", mode="before")
    @classmethod
    def _allow_empty_kwargs(cls, value: object) -> object:
        return {} if value is None else value

    @model_validator(mode="after")
    def _has_one_timing(self) -> Self:
        if [self.cron, self.every, self.at].count(None) != 2:
            raise ValueError("give exactly one of cron, every and at")
        return self

    def timing(self) -> tuple[Kind, str]:
        """The kind of schedule that `cron`, `every` or `at` describes, and its text."""
        if self.at is not None:
            return "timeout", write_expression("timeout", self.at, at=True)
        if self.every is not None:
            try:
                return "interval", write_expression("interval", self.every)
            except ScheduleError:
                if not isinstance(self.every, str):
                    raise
        return "cron", write_expression("cron", self.every if self.cron is None else self.cron)
