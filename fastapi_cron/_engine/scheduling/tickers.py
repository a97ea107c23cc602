"""The duties that fire schedules: local ones, declared ones and added ones."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs.runner import AT_ONCE
from fastapi_cron._engine.scheduling.agenda import Agenda
from fastapi_cron._engine.scheduling.entry import PREFIX, from_record
from fastapi_cron._engine.scheduling.firing import Decider, advance, make_run
from fastapi_cron._engine.service import Duty
from fastapi_cron._engine.storage.lanes import read_added_lane
from fastapi_cron._util.clock import HOUR, NEVER
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.stores.base import MAX_BATCH, Change, Query, Record

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

ADDED_BATCH = 250


class LocalTicker(Agenda):
    """Fires the schedules that belong to this process. It never waits for the store."""

    doing = "Firing local schedules"

    async def step(self) -> int:
        node, now = self.node, self.clock.now()
        decider = Decider(now, self.clock.real)
        for entry in self.take_due(now, AT_ONCE):
            if entry.cursor.spent:
                if not entry.active:
                    node.timetable.discard(entry)
                continue
            entry.cursor, fire, _, notes = decider.decide(entry, entry.active > 0)
            self.plan(entry)
            if fire is not None and entry.job:
                node.local.launch(entry, entry.job, make_run(entry, entry.job, fire, now))
            for note in notes:
                node.reporter.note(entry.name, entry.rule, note)
        return self.next_due()


class DeclaredTicker(Agenda):
    """Fires declared schedules. Every node tries, and the compare-and-swap lets one through."""

    doing = "Firing declared schedules"

    async def step(self) -> int:
        now = self.clock.now()
        while not self.node.stopping and (entries := self.take_due(now, MAX_BATCH)):
            try:
                await self.node.timetable.refresh(await advance(self.node, entries, now))
            finally:
                for entry in entries:
                    self.node.timetable.plan(entry)
            await asyncio.sleep(0)
        return self.next_due()


class AddedTicker(Duty):
    """Fires added schedules, which are read from the store only when they are due."""

    doing = "Firing added schedules"

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._lanes: dict[str, int] = {}

    def hint(self, heads: Mapping[str, int]) -> None:
        """Take up the latest heads."""
        self._lanes = {lane: due for lane, due in heads.items() if self._takes(lane)}
        self.wake(min(self._lanes.values(), default=NEVER))

    async def step(self) -> int:
        now = self.clock.now()
        lanes = [lane for lane, due in self._lanes.items() if due <= now]
        while lanes and not self.node.stopping:  # They take turns, so that a crowded lane holds up no other.
            lane = lanes.pop(0)
            if await self._fire(lane, now) == ADDED_BATCH:
                lanes.append(lane)
            else:
                self._lanes.pop(lane, None)
                self.node.poller.wake()
            await asyncio.sleep(0)
        return min(self._lanes.values(), default=NEVER)

    async def _fire(self, lane: str, now: int) -> int:
        """Deal with a batch of a lane's due schedules, and return its size."""
        node, link = self.node, self.node.link
        records = await link.due(lane, now, ADDED_BATCH)
        entries, tidied = [], []
        for record in records:
            name, stored = record.name.removeprefix(PREFIX), from_record(record)
            later = record._replace(version=node.token(), due=now + HOUR)
            if stored is None or stored[0].target not in node.catalog.jobs:
                problem = f"targets {stored[0].target!r}, which is not a job here" if stored else "cannot be read"
                logger.error("%s: its stored schedule %s. Replace or remove it.", printable(name), problem)
                tidied.append(Change(record.version, later))
            elif stored[1].spent:  # A timeout that fired a day ago, and whose run's end has not cleared it away.
                unfinished = await link.find(Query(["queued", "running"], name), 1)
                tidied.append(Change(record.version, later if unfinished else Record(record.name, "")))
            else:
                entries.append(node.timetable.added_entry(name, *stored, record.version))
        await link.swap_many(tidied)
        await advance(node, entries, now)
        return len(records)

    def _takes(self, lane: str) -> bool:
        kind, target = read_added_lane(lane) or ("", "")
        job, settings = self.node.catalog.jobs.get(target), self.node.settings
        return job is not None and settings.fires(kind) and settings.works_on(job.policy.queue)
