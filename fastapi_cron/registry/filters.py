"""Checking the filters by which callers select runs, and turning them into queries."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.labels import parent_label, tag_labels, target_label
from fastapi_cron._engine.runs.runs import RUN_ID
from fastapi_cron._jobs import options
from fastapi_cron._util.clock import NEVER, to_datetime, to_instant
from fastapi_cron._util.text import clip, is_name, suggest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.schedules import parse_when
from fastapi_cron.stores.base import RUN_STATES, Query, State

T = TypeVar("T")

MAX_LIMIT = 1_000_000


def checked(name: str, check: Callable[[Any], T], value: object) -> T:
    """Check an argument. If it is invalid, raise a `ConfigurationError` that names it."""
    try:
        return check(value)
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None


def check_limit(value: object, name: str = "limit") -> int:
    """Check how many items a caller asks for."""
    return checked(name, options.whole(1, MAX_LIMIT), value)


def check_states(state: str | Sequence[str] | None, default: Sequence[State]) -> Sequence[State]:
    """The states that a caller's filter means."""
    if state is None:
        return default
    if isinstance(state, list | tuple | set | frozenset):
        return list(dict.fromkeys(one for each in state for one in check_states(each, ()))) or default
    word = str(state).strip().lower().replace("canceled", "cancelled")
    if word not in RUN_STATES:
        hint = suggest(word, RUN_STATES) or f" The states are {', '.join(RUN_STATES)}."
        raise ConfigurationError(f"Unknown state {clip(str(state), 40)!r}.{hint}")
    return [each for each in RUN_STATES if each == word]


def queries_for(
    env: Environment, name_of: Callable[[Any], str], states: Sequence[State], filters: Mapping[str, Any]
) -> list[Query]:
    """The queries that together find the runs which pass every filter. A filter that is `None` is ignored."""
    moment = partial(_moment, env)
    checks: dict[str, options.Check] = {
        "job": name_of,
        "target": name_of,
        "queue": _queue,
        "parent": partial(_run_id, "a run, or its id"),
        "after": partial(_run_id, "the last run of the previous page, or its id"),
        "tags": options.tags,
        "since": moment,
        "until": moment,
    }
    faults: list[str] = []
    given = options.check_options({name: each for name, each in filters.items() if each is not None}, faults, checks)
    if faults:
        raise ConfigurationError(*faults)
    if not all(is_name(given[name]) for name in ("job", "target", "queue") if name in given):
        return []
    labels = tag_labels(given.get("tags", {}))
    if "parent" in given:
        labels += (parent_label(given["parent"]),)
    query = Query(
        states,
        given.get("job"),
        queue=given.get("queue"),
        labels=labels,
        before=given.get("after"),
        since_from=given.get("since"),
        since_by=given.get("until"),
    )
    target = given.get("target")
    if target in (None, query.job):
        return [query]
    # Only the runs that are listed under another name than their target's have the label.
    of_schedules = replace(query, labels=(*labels, target_label(target)))
    return [of_schedules] if query.job else [replace(query, job=target), of_schedules]


def _queue(value: object) -> str:
    if not isinstance(value, str):
        raise options.expected("a queue's name", value)
    return value


def _run_id(what: str, value: object) -> str:
    run_id = str(getattr(value, "id", value)).strip().lower()
    if not RUN_ID.fullmatch(run_id):
        raise options.expected(what, value)
    return run_id


def _moment(env: Environment, value: Any) -> int:
    """Read an instant, or a duration that is counted back from now."""
    now = env.clock.now()
    if isinstance(value, date) and not isinstance(value, datetime):
        value = value.isoformat()
    if isinstance(value, str):
        value = value.strip().lower().removesuffix(" ago")
    when = parse_when(value, now=to_datetime(now), timezone=env.settings.timezone)
    instant = now - when // timedelta(milliseconds=1) if isinstance(when, timedelta) else to_instant(when)
    # Text such as "9am" or "monday" is read as the next such time, which is never what a search of the past means.
    if instant > now and isinstance(value, str) and not re.search("[0-9]{4}-", value):
        raise ValueError(f'{clip(value, 40)!r} is read as a time to come. Write it like "2h" or "2027-03-04 09:00".')
    return min(max(instant, 0), NEVER)
