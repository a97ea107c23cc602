"""Explaining a schedule that has not been saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from fastapi_cron._engine.scheduling import fires
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.options import (
    SCHEDULE_OPTIONS,
    ScheduleOptions,
    check_options,
    instant,
    optional,
    unknown_options,
)
from fastapi_cron._jobs.rule import KINDS, Kind, contradictions, make_rule, write_added_expression
from fastapi_cron._util.clock import to_datetime
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.filters import check_limit
from fastapi_cron.registry.records import documented


class PreviewOptions(ScheduleOptions, total=False):
    """The options of `preview`."""

    kind: Kind
    count: int
    after: datetime | str | None


@documented
@dataclass(frozen=True, slots=True)
class SchedulePreview:
    """What a schedule would do if it were added."""

    schedule: str
    """The cron expression, the rule or the interval that the text means."""
    description: str
    """The schedule in words."""
    timezone: str
    next_runs: list[datetime]


def preview(catalog: Catalog, now: int, text: Any, given: Mapping[str, Any]) -> SchedulePreview:
    """Work out the fires of a schedule as if it were added at `now`, or at the option `after`."""
    options = dict(given)
    kind = options.pop("kind", "cron")
    count = check_limit(options.pop("count", 5), "count")
    after = options.pop("after", None)
    if kind not in KINDS:
        raise ConfigurationError(f"kind: expected {' or '.join(map(repr, KINDS))}.")
    if faults := unknown_options(options, SCHEDULE_OPTIONS):
        raise ConfigurationError(*faults)
    own = check_options(options, faults)
    after = check_options({"after": after}, faults, {"after": optional(instant)}).get("after")
    rule = make_rule(kind, write_added_expression(kind, text), own, catalog.defaults, added=True)
    if after is not None:
        now = rule.instant(after, now)
    if faults := faults + contradictions(rule, own, now):
        raise ConfigurationError(*faults)
    meaning = rule.series.expression if rule.series else rule.expression
    rule = rule.registered(now)
    upcoming = fires.upcoming(rule, fires.begin(rule, now), now, own.get("exclude", catalog.exclude))
    next_runs = [to_datetime(fire, rule.zone) for fire in islice(upcoming, count)]
    return SchedulePreview(meaning, rule.description, rule.timezone, next_runs)
