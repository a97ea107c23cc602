"""Reading and deleting runs."""

from collections.abc import Sequence
from typing import Any

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.runs import RUN_ID
from fastapi_cron._jobs.options import whole
from fastapi_cron._util.text import clip, is_name, suggest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.run import Run
from fastapi_cron.stores.base import RUN_STATES, Query, State

MAX_LIMIT = 1_000_000


def check_limit(value: object, name: str = "limit") -> int:
    """Check how many items a caller asks for."""
    try:
        return whole(1, MAX_LIMIT)(value)
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None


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


async def find_runs(
    node: Node, job: str | None, states: Sequence[State], limit: int, before: str | None = None
) -> list[Run[Any]]:
    """Runs, newest first. This process's local runs are among them when `job` names their schedule."""
    if before is not None and not RUN_ID.fullmatch(before):
        raise ConfigurationError(
            f"after: expected the last run of the previous page, or its id, got {clip(before, 40)!r}."
        )
    if job is not None and not is_name(job):
        return []
    query = Query(states, job, before=before)
    runs = await node.memory.find(query, limit)
    # A local schedule's job may also be enqueued, but reading its history should not depend on the store being up.
    schedule = node.timetable.get(job or "")
    if not (schedule and schedule.local and node.availability.error):
        runs += await node.stored.find(query, limit)
    return [Run(node, run) for run in sorted(runs, key=lambda run: run.id, reverse=True)[:limit]]


async def purge(node: Node, job: str | None, states: Sequence[State], since_by: int | None) -> int:
    """Delete runs, and return how many."""
    if "running" in states:
        raise ConfigurationError("Running runs cannot be purged. Cancel them first.")
    if job is not None and not is_name(job):
        return 0
    query = Query(states, job, since_by=since_by)
    return await node.stored.delete(query) + await node.memory.delete(query)
