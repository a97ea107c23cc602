"""Noticing attempts that keep work from being done."""

from collections.abc import Iterable
from contextlib import suppress

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.capacity import Capacity
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron._engine.runs.runs import Runs
from fastapi_cron._engine.runs.waiting_lanes import WaitingLanes
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from fastapi_cron._util.text import listing, printable
from fastapi_cron.errors import RunNotFoundError

STOP_OVERDUE = 2 * SECOND
"""How long after being told to stop an attempt counts as stuck."""
LONG_RUN = 10 * MINUTE
"""A shorter run is never reported for holding up its schedule, however frequent the fires."""
BLOCKED_QUEUE = HOUR
OVERDUE = MINUTE
"""After waiting so long, a due run is unlikely to be taken by another node."""


class Stalls:
    """Checks the attempts on this node. It uses the store only when one of them has been executing or waiting long."""

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        runner: Runner,
        runs: Runs,
        capacity: Capacity,
        lanes: WaitingLanes,
        timetable: Timetable,
    ) -> None:
        self._env = env
        self._store = store
        self._runner = runner
        self._runs = runs
        self._lanes = lanes
        self._timetable = timetable
        self._capacity = capacity
        self._told_to_stop: dict[Attempt, int] = {}
        """When each attempt was first seen to have been told to stop."""

    async def check(self) -> dict[str, str]:
        """A sentence for each stall, by key."""
        now = self._env.clock.now()
        attempts = list(self._runner.attempts)
        found = self._unstoppable(attempts, now) | await self._blocked_queues(attempts, now)
        for attempt in attempts:
            if sentence := await self._holds_up_schedule(attempt, now):
                found[f"schedule/{attempt.run.id}"] = sentence
            if sentence := await self._holds_up_suspects(attempt, now):
                found[f"suspect/{attempt.run.id}"] = sentence
        return found | await self._deadlocks(now)

    def _unstoppable(self, attempts: Iterable[Attempt], now: int) -> dict[str, str]:
        self._told_to_stop = {each: self._told_to_stop.get(each, now) for each in attempts if each.cause}
        by_job: dict[str, list[RunData]] = {}
        for attempt, since in self._told_to_stop.items():
            if now - since >= STOP_OVERDUE and not self._in_child(attempt):  # A child is killed soon enough.
                by_job.setdefault(attempt.job.name, []).append(attempt.run)
        return {
            f"unstoppable/{job}": (
                f"{printable(job)}: runs on node {self._env.node_id} go on although they were told to stop, and keep "
                f"their slots and keys: {_ids(runs)}. Restart that node. A thread cannot be stopped, so check "
                "ctx.cancelled in the job, or use background=True."
            )
            for job, runs in by_job.items()
        }

    async def _blocked_queues(self, attempts: Iterable[Attempt], now: int) -> dict[str, str]:
        by_queue: dict[str, list[RunData]] = {}
        for attempt in attempts:
            run = attempt.run
            if not run.bypass and now - run.since >= BLOCKED_QUEUE and attempt not in self._runner.awaited:
                by_queue.setdefault(run.queue, []).append(run)
        found = {}
        for queue, runs in by_queue.items():
            lanes = [lane.name for lane in self._lanes if lane.parts.queue == queue and not lane.parts.bypass]
            if len(runs) >= self._env.settings.slots(queue) and await self._has_overdue_run(lanes, now):
                found[f"queue/{queue}"] = (
                    f"The queue {queue!r} has due runs, but node {self._env.node_id} has started none for an hour. All "
                    f"its slots are held by these runs: {_ids(runs)}. Cancel them if they hang and set a time_limit, "
                    "or raise concurrency."
                )
        return found

    async def _holds_up_suspects(self, attempt: Attempt, now: int) -> str | None:
        run = attempt.run
        if not run.suspect or now - run.since < BLOCKED_QUEUE or attempt in self._runner.awaited:
            return None
        if not await self._has_overdue_run([lane.name for lane in self._lanes if lane.parts.suspect], now):
            return None
        return (
            f"{printable(run.name)}: run {run.id} has been running for over an hour, and other runs wait for it. They "
            "all lost their node twice, so each node tries only one at a time. Cancel it if it hangs, or add a node."
        )

    async def _has_overdue_run(self, lanes: list[str], now: int) -> bool:
        """This asks the store, because a node with no room does not learn that a lane has been emptied."""
        return bool(lanes and await self._store.peek(lanes, now - OVERDUE, 1))

    async def _holds_up_schedule(self, attempt: Attempt, now: int) -> str | None:
        run = attempt.run
        if now - run.since < LONG_RUN or run.zone is None or not run.key or attempt.job.policy.time_limit:
            return None
        schedule = self._timetable.get(run.name) or await self._timetable.lookup(run.name)
        if not schedule or not schedule.rule.schedule or schedule.cursor.halt:
            return None
        # With after_finish, runs may be longer than the interval by design.
        overdue = run.since + DAY if schedule.rule.after_finish else 0
        if max(schedule.rule.schedule.following(run.since), overdue) > now:
            return None
        since = to_datetime(run.since).isoformat(timespec="seconds")
        return (
            f"{printable(run.name)}: run {run.id} has been running since {since}, so no later fire has run. "
            "Cancel it if it hangs, and set a time_limit."
        )

    async def _deadlocks(self, now: int) -> dict[str, str]:
        """Find the unrelated jobs that wait for runs, and between them hold every place or child that those need."""
        awaited = {attempt: list(ids) for attempt, ids in self._runner.awaited.items()}
        in_children = [attempt.run for attempt in awaited if self._in_child(attempt)]
        many_waiting = len(in_children) > self._env.settings.processes
        limited = [attempt for attempt in awaited if attempt.job.policy.concurrency]
        found: dict[str, str] = {}
        for run_id in {ids[0] for ids in awaited.values()} if many_waiting or limited else ():
            with suppress(RunNotFoundError):
                run = await self._runs.get(run_id)
                if run.job is None or run.state != "queued" or now - run.due < SECOND:
                    continue
                if run.job.policy.background and len(in_children) >= self._capacity.process_limit(run.job):
                    found["children"] = (
                        f"Every background process of node {self._env.node_id} is held by a run that waits for "
                        f"another run's result: {_ids(in_children)}. Run {run.id} of {run.name!r} needs a process "
                        "too. Raise processes, or enqueue without waiting for the result."
                    )
                holders = [
                    each.run for each in limited if each.job.ledger == run.job.ledger and each.run.group == run.group
                ]
                # Other nodes may hold the remaining places, and may be waiting too.
                if holders and (len(holders) == run.policy.concurrency or now - run.due >= OVERDUE):
                    found[f"limit/{run.job.ledger}"] = (
                        f"{printable(run.name)}: run {run.id} needs a place under the job's concurrency, but places "
                        f"are held by runs that wait for another run's result: {_ids(holders)}. Raise concurrency, or "
                        "enqueue without waiting for the result."
                    )
        return found

    def _in_child(self, attempt: Attempt) -> bool:
        return self._capacity.needs_process(attempt.job)


def _ids(runs: Iterable[RunData]) -> str:
    return listing(run.id for run in runs)
