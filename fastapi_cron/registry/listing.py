"""Finding and listing jobs: those that this node declares, merged with those added to the store."""

from typing import get_args

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._util.text import clip, is_name
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.job import JobHandle, JobKind
from fastapi_cron.stores.base import MAX_BATCH

KINDS = get_args(JobKind)


async def find_job(node: Node, name: str) -> JobHandle | None:
    """The job with this name, if there is one."""
    schedule = await node.timetable.lookup(name)
    return JobHandle(node, name, schedule) if schedule or node.env.catalog.is_task(name) else None


async def list_jobs(
    node: Node, kind: str | None, prefix: str, limit: int, after: str, added: bool | None
) -> list[JobHandle]:
    """Jobs in the order of their names."""
    kinds = KINDS if kind is None else (str(kind).strip().lower(),)
    if kinds[0] not in KINDS:
        raise ConfigurationError(f"Unknown kind {clip(str(kind), 40)!r}. The kinds are {', '.join(KINDS)}.")
    if not all(is_name(text) for text in (prefix, after) if text):
        return []
    timetable = node.timetable
    known: dict[str, ScheduleState | None] = dict.fromkeys(node.env.catalog.jobs)
    known.update((schedule.name, schedule) for schedule in timetable)
    found = {
        name: schedule
        for name, schedule in known.items()
        if name > after
        and name.startswith(prefix)
        and (schedule.rule.kind if schedule else "task") in kinds
        and added in (None, schedule is not None and schedule.rule.added)
    }
    await timetable.refresh([schedule for schedule in found.values() if schedule and node.env.client])
    found = {name: schedule for name, schedule in found.items() if not schedule or schedule.cursor.halt != "removed"}
    position = None if kinds == ("task",) or added is False else after
    size = min(max(limit, 100), MAX_BATCH)
    while position is not None:
        schedules, position = await timetable.added_page(prefix, position, size)
        found.update((each.name, each) for each in schedules if each.name not in known and each.rule.kind in kinds)
        if position is not None and len(found) >= limit and sorted(found)[limit - 1] <= position:
            break
        size = MAX_BATCH
    return [JobHandle(node, name, found[name]) for name in sorted(found)[:limit]]
