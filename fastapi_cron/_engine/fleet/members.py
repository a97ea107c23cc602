"""Which nodes are alive, what they know, and whose definition of a schedule is in force."""

import os
import socket
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.scheduling.entry import PREFIX, Entry
from fastapi_cron._engine.scheduling.registration import register
from fastapi_cron._engine.service import Duty
from fastapi_cron._jobs.rule import KINDS, Rule, load_rule
from fastapi_cron._settings import Workplace
from fastapi_cron._util.clock import MINUTE
from fastapi_cron._util.text import digest
from fastapi_cron.stores.base import Change, Record

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

NODES, INVENTORIES = "node/", "inventory/"


@dataclass
class Member(Workplace):
    """What a node says about itself at each heartbeat."""

    id: str
    host: str
    pid: int
    started: int
    seen: int
    expires: int
    work: bool
    queues: list[str] | None
    running: int
    digest: str
    """A digest of its inventory."""
    off: list[str] = field(default_factory=list)
    """The kinds of schedule that are switched off on it."""


@dataclass
class Inventory:
    """What a node's code declares."""

    jobs: dict[str, list[str]]
    """Names by queue."""
    rules: dict[str, list[str]]
    """The names of the schedules that fire from the store, by rule."""
    local: list[str] = field(default_factory=list)
    """The names of the other schedules, unless they are among `jobs`."""


_MEMBER, _INVENTORY = TypeAdapter(Member), TypeAdapter(Inventory)


class Fleet(Duty):
    """Watches the other nodes. When live ones disagree about a schedule, the most recently started one wins."""

    doing = "Watching the fleet"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self.started = 0
        self._view: object = ()
        self._inventories: dict[str, Inventory] = {}

    async def join(self) -> None:
        """Announce this node, and register its schedules."""
        node = self.node
        self.started = max([self.clock.now(), *(member.started + 1 for member in await self.members())])
        await node.link.swap_many(self.presence(introduce=True))
        await self._reconcile(list(node.timetable.entries.values()), boot=True)

    async def leave(self) -> None:
        """Say that this node is gone. Its record stays a minute, so that the others notice that it was here."""
        await self.node.link.swap_many(self.presence(lasts=0))

    def presence(self, *, introduce: bool = False, lasts: int | None = None) -> list[Change]:
        """The writes that say that this node is alive. The version never changes, so they always apply."""
        node, now = self.node, self.clock.now()
        settings = node.settings
        member = Member(
            id=node.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=self.started,
            seen=now,
            expires=now + (settings.lease if lasts is None else lasts),
            work=settings.work,
            queues=None if settings.queues is None else sorted(settings.queues),
            running=len(node.runner.active),
            digest=self._digest,
            off=[kind for kind in KINDS if not settings.fires(kind)],
        )
        values = {INVENTORIES: self._inventory_text} if introduce else {}
        values[NODES] = _MEMBER.dump_json(member).decode()
        return [Change("", Record(prefix + node.id, node.id, value=value)) for prefix, value in values.items()]

    def distrust(self) -> None:
        """Register the schedules again soon, as one of their records is missing or cannot be read."""
        self._view = None

    async def members(self) -> list[Member]:
        """The nodes that are alive or were lately, most recently started first."""
        members = []
        for record in await self.node.link.scan(NODES, "", sys.maxsize):
            try:
                members.append(_MEMBER.validate_json(record.value))
            except ValidationError:
                continue
        return sorted(members, key=lambda member: (member.started, member.id), reverse=True)

    async def live(self) -> list[Member]:
        """The nodes that are alive, most recently started first."""
        return self._alive(await self.members())

    async def declares(self, name: str) -> bool:
        """Whether the code of any live node declares a job or a schedule of this name."""
        for member in await self.live():
            found = await self.inventory_of(member)
            if found and any(name in names for names in (*found.jobs.values(), *found.rules.values(), found.local)):
                return True
        return False

    async def step(self) -> int:
        node, members, now = self.node, await self.members(), self.clock.now()
        if self._view != self._summarise(members):
            await self._reconcile([entry for entry in node.timetable.entries.values() if not entry.local], boot=False)
        if node.reach.steady(now):
            gone = [member.id for member in members if member.expires + MINUTE < now]
            await node.link.swap_many(
                [Change(each, Record(kind + each, "")) for each in gone for kind in (INVENTORIES, NODES)]
            )
        return now + node.settings.lease // 4

    def _alive(self, members: list[Member]) -> list[Member]:
        now = self.clock.now()
        return [member for member in members if member.expires > now]

    def _summarise(self, members: list[Member]) -> object:
        """Something that changes whenever the definitions in force might."""
        if all(member.digest == self._digest for member in members):
            return ()
        return [member.id for member in members], [member.id for member in self._alive(members)]

    async def _reconcile(self, entries: list[Entry], *, boot: bool) -> None:
        while True:
            # Records are read before members. A node announces itself before it writes a definition, so whoever
            # sees the definition also sees the node.
            records = await self.node.link.read_many([PREFIX + entry.name for entry in entries])
            members = await self.members()
            entries = await register(self.node, entries, records, await self._newer_rules(members), boot=boot)
            if not entries:
                self._view = self._summarise(members)
                return

    async def _newer_rules(self, members: list[Member]) -> dict[str, Rule]:
        """The definitions of live nodes that started after this one. The newest prevails."""
        later = [each for each in self._alive(members) if (each.started, each.id) > (self.started, self.node.id)]
        rules: dict[str, Rule] = {}
        for member in reversed(later) if any(each.digest != self._digest for each in later) else ():
            inventory = await self.inventory_of(member)
            for text, names in inventory.rules.items() if inventory else ():
                try:
                    rules.update(dict.fromkeys(names, load_rule(text)))
                except ValueError:
                    continue
        return rules

    async def inventory_of(self, member: Member) -> Inventory | None:
        """What a node's code declares, unless that cannot be read."""
        if member.digest not in self._inventories and (record := await self.node.link.read(INVENTORIES + member.id)):
            try:
                inventory = _INVENTORY.validate_json(record.value)
            except ValidationError:
                return None
            self._inventories = {**dict(list(self._inventories.items())[-3:]), member.digest: inventory}
        return self._inventories.get(member.digest)

    @cached_property
    def _inventory_text(self) -> str:
        inventory = Inventory({}, {})
        for name, job in self.node.catalog.jobs.items():
            inventory.jobs.setdefault(job.policy.queue, []).append(name)
        for name, definition in self.node.catalog.schedules.items():
            if not definition.local:
                inventory.rules.setdefault(definition.rule.json, []).append(name)
            elif name not in self.node.catalog.jobs:
                inventory.local.append(name)
        return _INVENTORY.dump_json(inventory).decode()

    @cached_property
    def _digest(self) -> str:
        return digest(self._inventory_text)
