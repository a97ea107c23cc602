"""Passing on a step's end to its workflow, and a workflow's cancellation to its steps.

The write that finishes such a run also marks it, with a `due` beyond `UNRELAYED`. The node that made the write then
passes the word on, and removes the mark. If that node dies first, another finds the run by its mark. Every part of
this is safe to repeat.
"""

import asyncio
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.flows.entries import Entry, Result, entry_name
from fastapi_cron._engine.flows.waker import News, Waker
from fastapi_cron._engine.runs.labels import parent_label
from fastapi_cron._engine.runs.retention import UNRELAYED
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.batching import batches
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import FINISHED, MAX_BATCH, Query

LEISURE = 100
"""Milliseconds for which results are gathered into one batch, if their workflows have learnt them already."""

CallKey = tuple[str, str]
"""The ids of a workflow's run and of one of its calls."""


class _Stage(Service):
    """Works through finished runs in batches."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self._runs: dict[str, RunData] = {}
        self._working = asyncio.Lock()

    async def step(self) -> None:
        async with self._working:
            for batch in batches(list(self._runs.values())):
                await self._handle(batch)
                for run in batch:
                    if self._runs[run.id] is run:
                        del self._runs[run.id]

    @abstractmethod
    async def _handle(self, runs: Sequence[RunData]) -> None: ...


class Relay(_Stage):
    """Copies the results of steps into their workflows' journals, wakes those workflows, and removes the marks."""

    activity = "Passing on the results of steps"

    def __init__(self, env: Environment, store: StoreClient, waker: Waker) -> None:
        super().__init__(env)
        self._store = store
        self._waker = waker
        self._known_to: dict[str, str] = {}

    def add(self, run: RunData, known_to: str | None = None) -> None:
        """Take a marked run. `known_to` is the claim under which its workflow has learnt its result, if any."""
        self._runs[run.id] = run
        if known_to:
            self._known_to[run.id] = known_to
        self.wake(self._clock.now() + LEISURE * self._env.tuning.resolution if known_to else 0)

    async def _handle(self, runs: Sequence[RunData]) -> None:
        steps: dict[CallKey, Result] = {}
        maps: defaultdict[CallKey, dict[int, Result]] = defaultdict(dict)
        news: dict[str, News] = {}
        for run in runs:
            known_to = self._known_to.pop(run.id, None)
            if (origin := run.origin) and origin.item is not None:
                maps[origin.parent, origin.call][origin.item] = Result.of(run)
            elif origin:
                steps[origin.parent, origin.call] = Result.of(run)
                if news.setdefault(origin.parent, News(known_to=known_to)).known_to != known_to:
                    news[origin.parent] = News()
        for (parent, _), entry in (await self._store_items(maps)).items():
            each = news.setdefault(parent, News(wakes=False))
            each.progress = entry.progress
            if entry.has_ended:
                each.wakes = True
                each.known_to = None
        # A replay reads a step's own row if its entry has no result, so a workflow need not wait for the copy.
        parents = await self._waker.tell(news)
        done = {row.id for row in parents.values() if row.state == "succeeded"}
        await self._store_results({key: each for key, each in steps.items() if key[0] not in done or each.error_type})
        rows = [run.row(run.token)._replace(due=run.due - UNRELAYED) for run in runs]
        await self._store.update([(row.token, row) for row in rows])

    async def _store_results(self, results: Mapping[CallKey, Result]) -> None:
        keys = list(results)
        while keys:
            entries = await self._read(keys)
            for key, entry in list(entries.items()):
                if entry.result and entry.result.revivals >= results[key].revivals:
                    del entries[key]
                entry.result = results[key]
            keys = await self._write(entries)

    async def _store_items(self, maps: Mapping[CallKey, Mapping[int, Result]]) -> dict[CallKey, Entry]:
        """Store the results of maps' steps, and then tick them off in the maps' entries. Returns those entries."""
        latest = entries = await self._read(list(maps))
        await self._store.swap([result.creation(*key, item) for key in entries for item, result in maps[key].items()])
        while entries:
            for key, entry in entries.items():
                results = {item: each for item, each in maps[key].items() if not each.is_reopened(entry.revivals)}
                entry.ended_items |= sum(1 << item for item in results)
                entry.failed = entry.failed or any(each.error_type for each in results.values())
                entry.last_ended = max([entry.last_ended, *(each.ended for each in results.values())])
            entries = await self._read(await self._write(entries))
            latest = latest | entries
        return latest

    async def _read(self, keys: Sequence[CallKey]) -> dict[CallKey, Entry]:
        """The entries of these calls, leaving out those whose workflows have been deleted."""
        names = {entry_name(*key): key for key in keys}
        entries = {}
        for record in await self._store.read(list(names)):
            with suppress(ValidationError):  # The workflow fails when it next reads its journal.
                entries[names[record.name]] = Entry.read(record)
        return entries

    async def _write(self, entries: Mapping[CallKey, Entry]) -> list[CallKey]:
        """Store entries, and return the keys of those that had changed since they were read."""
        version = self._env.unique_id()
        verdicts = await self._store.swap([entry.change(parent, version) for (parent, _), entry in entries.items()])
        return [key for key, verdict in zip(entries, verdicts, strict=True) if verdict != "applied"]


class Canceller(_Stage):
    """Cancels the steps of cancelled workflows. A large map takes a while, so this does not hold up the relay."""

    activity = "Cancelling the steps of workflows"

    def __init__(self, env: Environment, keeper: StoredKeeper, relay: Relay) -> None:
        super().__init__(env)
        self._keeper = keeper
        self._relay = relay

    def add(self, run: RunData, known_to: str | None = None) -> None:
        """Take any marked run, and hand it to the relay once it has no steps to cancel. See `Relay.add`."""
        if run.workflow and run.state == "cancelled":
            self._runs[run.id] = run
            self.wake()
        else:
            self._relay.add(run, known_to)

    async def _handle(self, runs: Sequence[RunData]) -> None:
        workflows = {run.id: run for run in runs}

        def is_due(step: RunData) -> bool:
            """Its workflow may have been retried meanwhile, and have started it again."""
            return step.origin is not None and step.origin.revivals <= workflows[step.origin.parent].revivals

        while workflows:
            labels = [[parent_label(run_id)] for run_id in workflows]
            await self._keeper.cancel_matching([Query(["queued", "running"], labels=each) for each in labels], is_due)
            # A step that is a workflow, and has failed, may have left steps of its own running.
            failed = [
                step for each in labels for step in await self._keeper.find(Query(["failed"], labels=each), MAX_BATCH)
            ]
            workflows = {step.id: step for step in failed if step.workflow}
        for run in runs:
            self._relay.add(run)


class Sweeper(Service):
    """Finds the marked runs that a node has left behind."""

    activity = "Looking for steps that their workflows have not heard from"

    def __init__(self, env: Environment, store: StoreClient, canceller: Canceller, relay: Relay) -> None:
        super().__init__(env)
        self.interval = env.settings.lease
        self._store = store
        self._canceller = canceller
        self._relay = relay

    async def step(self) -> None:
        old_enough = self._clock.now() - self._env.settings.lease // 2
        query = Query(FINISHED, due_from=UNRELAYED, due_by=UNRELAYED + 2 * NEVER, since_by=old_enough, brief=True)
        if not (found := await self._store.find(query)):
            return
        for row in (await self._store.bodies_by_id([row.id for row in found])).values():
            if row.due >= UNRELAYED:
                self._canceller.add(RunData.load(row, {}))
        await self._canceller.step()
        await self._relay.step()
        if len(found) == query.limit:
            self.wake()
