"""Keeping the runs that never touch the store: their retries, history and coordinator."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.outcomes import SUCCESS, Ending
from fastapi_cron._engine.runs.run import CANCEL, RunData, local_runs
from fastapi_cron._engine.scheduling.entry import Entry
from fastapi_cron._engine.scheduling.fires import Note
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import Timer, to_datetime
from fastapi_cron._util.tasks import TaskSet
from fastapi_cron._util.text import describe_error
from fastapi_cron.events import Event
from fastapi_cron.schedules import describe_duration
from fastapi_cron.stores.base import FINISHED

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

HISTORY = 100
SHARED_HISTORY = 10_000
"""Many local schedules each keep fewer runs, so that there are about this many in all."""


class LocalRuns:
    """For local runs, what the store and the outbox are for the others."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._token = f"{node.id}:local"
        self._waiting: dict[RunData, tuple[Entry, Job, Timer]] = {}
        self._gates = TaskSet()
        self._keep = HISTORY

    def share_history(self, schedules: int) -> None:
        """Divide the history among so many local schedules."""
        self._keep = max(1, min(HISTORY, SHARED_HISTORY // max(schedules, 1)))

    def launch(self, entry: Entry, job: Job, run: RunData) -> None:
        """Start a new run, if the coordinator that a fire may have agrees."""
        entry.active += 1
        if entry.coordinator is None or run.fire is None:
            entry.history.append(run)
            self._start(job, run, run.created)
        else:
            self._gates.add(self._node.clock.spawn(self._ask(entry, job, run, run.fire)))

    def record(self, attempt: Attempt, entry: Entry, ending: Ending) -> None:
        """Act on the outcome of an attempt."""
        node, run = self._node, attempt.run
        if ending is not SUCCESS:
            if run.state == "queued" and node.stopping:
                ending = attempt.ending = self._abandon(attempt.target_job, run)
            node.reporter.log(run, ending)
        if run.follows or attempt.next_fire is not None or run.state == "queued":
            node.timetable.settle_local(entry, attempt)
        if run.state == "queued":
            self._wait(entry, attempt.target_job, run)
        else:
            self._end(entry, run)
        if node.events.heard or node.runs.waiters:
            node.report_ending(run, attempt.ending or ending, attempt)

    def find(self, run_id: str) -> tuple[Entry, RunData] | None:
        """A local run that is still remembered."""
        run = local_runs.get(run_id)
        entry = self._node.timetable.entries.get(run.job) if run else None
        return (entry, run) if run and entry and run in entry.history else None

    def cancel(self, run: RunData) -> bool:
        """Cancel a run, and say whether it was unfinished."""
        if run in self._waiting:
            entry, job, timer = self._waiting.pop(run)
            timer.cancel()
            stopping, node = self._node.stopping, self._node
            ending = self._abandon(job, run) if stopping else outcomes.cancel(run, job.policy, node.clock.now())
            node.reporter.log(run, ending)
            self._end(entry, run)
            node.report_ending(run, ending, None)
            return True
        for attempt in self._node.runner.active:
            if attempt.run is run:
                run.token = self._token + CANCEL
                attempt.cancel()
                return True
        return False

    def cancel_waiting(self, entry: Entry | None = None) -> None:
        """Cancel the runs that are waiting for a retry: one schedule's, or all."""
        for run, (owner, _, _) in list(self._waiting.items()):
            if entry is None or owner is entry:
                self.cancel(run)

    def retry(self, entry: Entry, job: Job, run: RunData) -> None:
        """Start a revived run, or one that is waiting, now."""
        if run in self._waiting:
            self._waiting.pop(run)[2].cancel()
        else:
            entry.active += 1
        self._wait(entry, job, run)

    def expire(self, now: int) -> None:
        """Forget the finished runs that are older than their job's `keep`."""
        for entry in self._node.timetable.entries.values():
            if entry.history and entry.job and entry.job.policy.keep:
                self.forget(entry, lambda run: run.due <= now)

    def forget(self, entry: Entry, unwanted: Callable[[RunData], bool]) -> int:
        """Drop some of a schedule's finished runs, and return how many."""
        before = len(entry.history)
        entry.history[:] = [run for run in entry.history if not (run.state in FINISHED and unwanted(run))]
        return before - len(entry.history)

    async def close(self, seconds: float) -> None:
        """Let coordinators hear of the last runs."""
        await self._gates.close(seconds)

    def _start(self, job: Job, run: RunData, now: int) -> None:
        run.state, run.since, run.token = "running", now, self._token
        self._node.runner.start(Attempt(self._node, run, job))

    def _wait(self, entry: Entry, job: Job, run: RunData) -> None:
        self._waiting[run] = entry, job, self._node.clock.call_at(run.due, partial(self._resume, run))

    def _resume(self, run: RunData) -> None:
        _, job, _ = self._waiting.pop(run)
        self._start(job, run, self._node.clock.now())

    def _abandon(self, job: Job, run: RunData) -> Ending:
        return outcomes.cancel(run, job.policy, self._node.clock.now(), "the process that it belongs to is stopping")

    def _end(self, entry: Entry, run: RunData) -> None:
        node, history = self._node, entry.history
        entry.active -= 1
        oldest = 0
        while len(history) > self._keep + entry.active:
            if history[oldest].state in FINISHED:
                del history[oldest]
            else:
                oldest += 1
        if entry.cursor.waiting:
            node.timetable.poke_local(entry)
        if entry.coordinator is not None and run.fire is not None:
            self._gates.add(node.clock.spawn(self._complete(entry, run.fire)))

    def _key(self, entry: Entry, fire: int) -> str:
        return f"{self._node.settings.namespace}:{entry.name}:{to_datetime(fire).isoformat()}"

    async def _ask(self, entry: Entry, job: Job, run: RunData, fire: int) -> None:
        node = self._node
        lease = timedelta(milliseconds=node.lease_of(run))
        note = Note(Event.EXECUTION_SKIPPED, fire, "skipped, as the coordinator gave it to another node")
        try:
            async with asyncio.timeout(lease.total_seconds()) as limit:
                chosen = await entry.coordinator.should_run(self._key(entry, fire), lease)
        except Exception as error:
            chosen = False
            late = f"did not answer within the lease of {describe_duration(node.lease_of(run))}"
            problem = late if limit.expired() else f"raised {describe_error(error)}"
            note = note._replace(reason=f"skipped, as the coordinator {problem}", error=error)
        if chosen:
            entry.history.append(run)
            self._start(job, run, node.clock.now())
        else:
            entry.active -= 1
            node.reporter.note(entry.name, entry.rule, note)

    async def _complete(self, entry: Entry, fire: int) -> None:
        try:
            await entry.coordinator.on_complete(self._key(entry, fire))
        except Exception as error:
            self._node.report_error(error, f"The coordinator of {entry.name!r} raised in on_complete.")
