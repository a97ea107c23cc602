"""How a job is defined, in the detail that a form needs to run it or to change its schedule."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.options import SCHEDULE_OPTIONS
from fastapi_cron._jobs.rule import Kind, write_added_expression
from fastapi_cron._util.clock import to_datetime
from fastapi_cron.registry.records import documented


@documented
@dataclass(frozen=True, slots=True)
class ParameterInfo:
    """A parameter that callers pass to a job."""

    name: str
    """A `**kwargs` parameter has its two stars."""
    required: bool
    default: Any
    """In its JSON form. Null if there is none."""
    json_schema: dict[str, Any]


def parameters_of(job: Job) -> list[ParameterInfo]:
    """A job's parameters, leaving out those that are injected."""
    return [describe_parameter(parameter) for parameter in job.code.plan.plain.values()]


def describe_parameter(parameter: inspect.Parameter) -> ParameterInfo:
    """Describe a parameter. A schema or a default that has no JSON form is left empty."""
    if parameter.kind is parameter.VAR_KEYWORD:
        return ParameterInfo(f"**{parameter.name}", False, None, {"type": "object"})
    required = parameter.default is parameter.empty
    schema = {}
    default = None
    with suppress(PydanticUserError):
        schema = TypeAdapter(parameter.annotation).json_schema()
    with suppress(ValueError):
        default = None if required else to_jsonable_python(parameter.default, inf_nan_mode="null")
    return ParameterInfo(parameter.name, required, default, schema)


def options_of(schedule: ScheduleState) -> dict[str, Any]:
    """The options with which `add_cron` or its siblings would store this schedule as it is."""
    rule, cursor = schedule.stored
    options = {field.name: getattr(rule, field.name) for field in fields(rule) if field.name in SCHEDULE_OPTIONS}
    for name in ("grace", "jitter", "initial_delay", "lease"):
        options[name] = options[name] and timedelta(milliseconds=options[name])
    # Text such as "in 2 days" counts from when the schedule was stored, so it must not be stored again.
    for name in ("starts_at", "ends_at"):
        options[name] = options[name] and to_datetime(rule.instant(options[name], cursor.origin))
    options["disabled"] = cursor.halt == "disabled"
    if not rule.heeds_exclude:
        options["exclude"] = None
    return options


def fires_after_change(
    node: Node, schedule: ScheduleState, kind: Kind, text: str, options: Mapping[str, Any]
) -> Iterator[datetime]:
    """The fires that a repeating schedule would have if it were replaced. They may keep its present rhythm."""
    catalog = node.env.catalog
    now = node.env.clock.now()
    job = schedule.job or catalog.find(schedule.rule.target)
    new = catalog.define(schedule.name, kind, write_added_expression(kind, text), job, "{}", options, added=True)
    rule, cursor = schedule.stored.redefined(new.rule, now)
    for fire in fires.upcoming(rule, cursor._replace(halt=""), now, schedule.exclude):
        yield to_datetime(fire, rule.zone)
