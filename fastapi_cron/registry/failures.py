"""What is failing now: failed runs and runs that wait for a retry, grouped by job and error."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._util.clock import to_datetime
from fastapi_cron.registry.records import documented
from fastapi_cron.stores.base import Query

NEWEST_FAILED = 100
COMPARED_WORDS = 12


@documented
@dataclass(frozen=True, slots=True)
class FailureGroup:
    """Runs of one job's code whose errors differ only in numbers, ids and addresses."""

    job: str
    error: str | None
    """The error of the run that failed last."""
    run_id: str
    """The run that failed last."""
    failed_at: datetime
    failed: int
    """How many of the runs have no attempt left."""
    retrying: int
    """How many wait for another attempt, or are making it."""


@documented
@dataclass(frozen=True, slots=True)
class Failures:
    """The runs that have failed lately and have not succeeded since."""

    groups: list[FailureGroup]
    """The group with the latest failure comes first."""
    sampled: bool
    """Whether there may be more such runs than were counted."""


async def read_failures(node: Node) -> Failures:
    """Group a bounded number of runs: the latest that have had an error, and the newest that are stored as failed."""
    runs = await node.stored.find(Query(["failed"], brief=True), NEWEST_FAILED)
    noted = set(await node.activity.failing()) - {run.id for run in runs}
    runs += [node.stored.load(row, brief=True) for row in await node.store.fetch(list(noted), True)]
    for schedule in list(node.timetable):
        if schedule.local:
            runs += await node.memory.find(Query(["failed", "queued"], schedule.name), NEWEST_FAILED)
    runs = [run for run in runs if run.error and run.state in ("failed", "queued", "running") and not run.waiting_for]
    groups = defaultdict[tuple[str, str], list[RunData]](list)
    for run in sorted(runs, key=lambda run: (_failed_at(run), run.id), reverse=True):
        groups[run.target, _cause(str(run.error))].append(run)
    return Failures(list(map(_describe, groups.values())), sampled=len(runs) >= NEWEST_FAILED)


def _cause(error: str) -> str:
    """The start of an error's first line, without numbers, ids and addresses."""
    kind, *words = error.partition("\n")[0].split(" ")
    return " ".join([kind, *(word for word in words if not re.search("[0-9@]", word))][:COMPARED_WORDS])


def _failed_at(run: RunData) -> int:
    return run.log[-1].ended if run.state == "running" and run.log else run.since


def _describe(runs: list[RunData]) -> FailureGroup:
    last = runs[0]
    failed = sum(run.state == "failed" for run in runs)
    return FailureGroup(last.target, last.error, last.id, to_datetime(_failed_at(last)), failed, len(runs) - failed)
