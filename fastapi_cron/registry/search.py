"""Finding runs and jobs from what an operator types into one box."""

from contextlib import suppress

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.labels import tag_labels
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling.state import PREFIX
from fastapi_cron._jobs import options
from fastapi_cron._util.tasks import await_all
from fastapi_cron._util.text import is_name
from fastapi_cron.registry.enqueuer import unique_key
from fastapi_cron.registry.job import JobHandle
from fastapi_cron.registry.listing import find_job
from fastapi_cron.stores.base import MAX_BATCH, MAX_NAMES, RUN_STATES, Query

MOST_RUNS = 50
TAG_NAMES = 30
"""How many of the latest tag names a bare value is tried under."""
NEWEST_RUNS = 20
"""A tag name is recorded only when a run ends, so this many of the newest runs are also read for their tag names."""
QUERIES_AT_ONCE = 10
NAME_PAGES = (MAX_BATCH, *[MAX_NAMES] * 6)
"""How many names each read of one search asks for. The first is short, because it often has enough matches."""


async def search_runs(node: Node, text: str) -> list[RunData]:
    """The newest runs that have `text` as a tag or a tag's value, or that hold it as their unique key."""
    queries = [Query(RUN_STATES, labels=labels, brief=True) for labels in await _labels(node, text)]
    queries += [Query(RUN_STATES, key=unique_key(job, text), brief=True) for job in node.env.catalog.jobs]
    found: dict[str, RunData] = {}
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        batch = queries[start : start + QUERIES_AT_ONCE]
        for runs in await await_all(*(node.stored.find(query, MOST_RUNS) for query in batch)):
            found.update((run.id, run) for run in runs)
    return [found[run_id] for run_id in sorted(found, reverse=True)[:MOST_RUNS]]


async def search_jobs(
    node: Node, text: str, limit: int, after: str, added: bool | None
) -> tuple[list[JobHandle], str | None]:
    """Jobs whose names contain `text` in any case, by name; and the `after` to go on from, unless that was all."""
    if after and not is_name(after):
        return [], None
    wanted = text.casefold()
    stored, position = ([], None) if added is False else await _scan_names(node, wanted, limit, after)
    held = {*node.env.catalog.jobs, *(schedule.name for schedule in node.timetable)}
    own = [name for name in held if wanted in name.casefold() and after < name <= (position or name)]
    names = sorted({*own, *stored})
    if len(names) > limit:
        position = names[limit - 1]
    jobs = await await_all(*(find_job(node, name) for name in names[:limit]))
    return [job for job in jobs if job and added in (None, job.added)], position


async def _scan_names(node: Node, wanted: str, limit: int, after: str) -> tuple[list[str], str | None]:
    """The matching names among a bounded number of stored schedules, and the last name read if more follow it."""
    found: list[str] = []
    for size in NAME_PAGES:
        names = [name.removeprefix(PREFIX) for name in await node.store.scan_names(PREFIX, PREFIX + after, size)]
        found += [name for name in names if wanted in name.casefold()]
        if len(names) < size:
            return found, None
        after = names[-1]
        if len(found) > limit:
            break
    return found, after


async def _labels(node: Node, text: str) -> set[tuple[str, ...]]:
    """The labels of each tag that `text` could mean: `order=7`, `Order: 7`, `order #7`, or `7` under any name."""
    newest = await node.stored.find(Query(RUN_STATES, brief=True), NEWEST_RUNS)
    names = {*(await node.activity.tag_names())[:TAG_NAMES], *(name for run in newest for name in run.tags or ())}
    tags = [(name, text) for name in names]
    for separator in "=: ":
        typed, _, value = text.partition(separator)
        known = [name for name in names if name.casefold() == typed.strip().casefold()]
        tags += [(name, value.strip()) for name in (typed, *known)]
    labels = set()
    for name, value in tags:
        for spelling in (value, value.removeprefix("#"), value.lower(), value.upper()):
            with suppress(ValueError):  # No run can have such a tag.
                labels.add(tag_labels(options.tags({name: spelling})))
    return labels
