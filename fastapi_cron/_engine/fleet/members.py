"""Which nodes are alive, and what each of them knows."""

import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.inventory import Inventory
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.availability import Availability
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import LEFTOVERS
from fastapi_cron._jobs.rule import KINDS
from fastapi_cron._settings import Workplace
from fastapi_cron._util.clock import DAY, MINUTE, NEVER
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import digest, printable
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Change, Record

NODES = "node/"
INVENTORIES = "inventory/"
DEAD = "dead/"
"""The last heartbeats of nodes that fell silent. The names put the latest first."""
KEEP_DEAD = 7 * DAY
LISTED_DEAD = 20
CACHED_INVENTORIES = 4
PUBLISHED_PROBLEMS = 20


@dataclass
class Member(Workplace):
    """What a node says about itself with its heartbeat."""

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
    problems: list[str] = field(default_factory=list)
    format: int = 1
    """The store format in which it writes runs. A node of format 1 does not have this field."""
    busy: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """For each ticker that has had a backlog, the start and the end of its latest busy stretches."""

    def busy_stretches(self, ticker: str, now: int) -> list[tuple[int, int]]:
        """When a ticker was busy. A stretch without an end lasts until `now`, or until a lost node was last seen."""
        limit = now if self.is_alive(now) else min(self.seen, now)
        return [(start, min(end, limit)) for start, end in self.busy.get(ticker, ())]

    def is_alive(self, now: int) -> bool:
        """Whether its last heartbeat is recent enough."""
        return self.expires > now

    def is_dead(self, now: int) -> bool:
        """Whether it has fallen silent without leaving. A node that leaves says that it expires at once."""
        return self.seen < self.expires <= now


_MEMBER = TypeAdapter(Member)
_INVENTORY = TypeAdapter(Inventory)


def _members_in(records: Sequence[Record]) -> list[Member]:
    members = []
    for record in records:
        with suppress(ValidationError):
            members.append(_MEMBER.validate_json(record.value))
    return members


def _dead_record(member: Member) -> Record:
    name = f"{DEAD}{NEVER - member.seen:015}/{member.id}"
    return Record(name, member.id, LEFTOVERS, member.seen + KEEP_DEAD, _MEMBER.dump_json(member).decode())


class Members(Service):
    """Publishes this node's presence. Periodically reads the other nodes', and deletes those that are long gone."""

    activity = "Watching the fleet"

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        availability: Availability,
        count_running: Callable[[], int],
        title: str,
    ) -> None:
        super().__init__(env)
        self.interval = env.settings.lease // 2
        self.on_format_1_joined = Hook[()]()
        """Called when a node of format 1 is found alive, and the previous reading found none."""
        self.on_news = Hook[()]()
        """Called when this node has something to announce that should not wait for the next regular heartbeat."""
        self._store = store
        self._availability = availability
        self._count_running = count_running
        self._title = title
        self._followers: list[Callable[[Sequence[Member]], Awaitable[None]]] = []
        self._started = 0
        self._busy: dict[str, list[tuple[int, int]]] = {}
        self._announced_busy = self._busy
        self._inventories: dict[str, Inventory] = {}

    def subscribe(self, follower: Callable[[Sequence[Member]], Awaitable[None]]) -> None:
        """Have a function awaited with the members, each time that they are read periodically."""
        self._followers.append(follower)

    @property
    def has_news(self) -> bool:
        """Whether a backlog has begun or ended since this node was last announced."""
        return self._busy is not self._announced_busy

    def set_busy(self, ticker: str, stretches: list[tuple[int, int]]) -> None:
        """Have a ticker's busy stretches announced."""
        self._busy = {**self._busy, ticker: stretches}  # A new dict, as the heartbeat's thread may be reading the old.
        self.on_news()

    async def join(self) -> bool:
        """Announce this node, and say whether there are others.

        Raises `ConfigurationError` if the store is in use by what looks like another app.
        """
        members = await self.read_all()
        self._note_formats(members)
        self._started = max([self._clock.now(), *(member.started + 1 for member in members)])
        # Announced first, so that of two apps which start together, at least one sees the other.
        await self.announce(self._store, introduce=True)
        if not self._env.settings.namespace_named and (fault := await self._find_other_app()):
            await self.delete([self._env.node_id])
            raise ConfigurationError(fault)
        return bool(members)

    async def leave(self) -> None:
        """Say that this node is gone. Its record stays for a minute, so that the others notice that it was here."""
        await self.announce(self._store, introduce=False, lasts=0)

    async def announce(self, store: StoreClient, *, introduce: bool, lasts: int | None = None) -> None:
        """Say that this node is alive. To `introduce` it is to publish its inventory too. Any thread may call this."""
        env = self._env
        settings = env.settings
        now = self._clock.now()
        member = Member(
            id=env.node_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=self._started,
            seen=now,
            expires=now + (settings.lease if lasts is None else lasts),
            work=settings.work,
            queues=None if settings.queues is None else sorted(settings.queues),
            running=self._count_running(),
            digest=self._digest,
            off=[kind for kind in KINDS if not settings.fires(kind)],
            problems=env.problems.current()[:PUBLISHED_PROBLEMS],
            format=2,
            busy=self._busy,
        )
        values = {INVENTORIES: self._inventory_text} if introduce else {}
        values[NODES] = _MEMBER.dump_json(member).decode()
        # The version never changes, so these writes always apply.
        records = [Record(prefix + env.node_id, env.node_id, value=value) for prefix, value in values.items()]
        await store.swap([Change("", record) for record in records])
        self._announced_busy = member.busy

    async def read_all(self) -> list[Member]:
        """The nodes that are alive or were lately, most recently started first."""
        members = _members_in(await self._store.scan_all(NODES))
        return sorted(members, key=lambda member: (member.started, member.id), reverse=True)

    async def live(self) -> list[Member]:
        """The nodes that are alive, most recently started first."""
        members = await self.read_all()
        now = self._clock.now()
        return [member for member in members if member.is_alive(now)]

    async def dead(self) -> list[Member]:
        """The latest nodes that have fallen silent without leaving, the latest first."""
        members = await self.read_all()
        earlier = _members_in(await self._store.scan(DEAD, "", LISTED_DEAD))
        now = self._clock.now()
        # A node that was only cut off may be back, so its present record counts rather than an earlier one.
        latest = {member.id: member for member in (*reversed(earlier), *members)}
        dead = [member for member in latest.values() if member.is_dead(now)]
        return sorted(dead, key=lambda member: member.seen, reverse=True)[:LISTED_DEAD]

    async def delete(self, node_ids: Sequence[str]) -> None:
        """Delete the records of these nodes."""
        await self._store.swap(
            [Change(each, Record(kind + each, "")) for each in node_ids for kind in (INVENTORIES, NODES)]
        )

    def has_same_code(self, member: Member) -> bool:
        """Whether a node declares just what this one does."""
        return member.digest == self._digest

    def newer_than_this(self, members: Sequence[Member]) -> list[Member]:
        """The live nodes among these that started after this one."""
        now = self._clock.now()
        this = self._started, self._env.node_id
        return [member for member in members if member.is_alive(now) and (member.started, member.id) > this]

    def clock_was_set_back(self) -> None:
        """Stop claiming to have started in the future, which would make this node's definitions win for too long."""
        self._started = min(self._started, self._clock.now())

    async def inventory_of(self, member: Member) -> Inventory | None:
        """What a node's code declares, unless that cannot be read."""
        if member.digest not in self._inventories and (record := await self._store.read_one(INVENTORIES + member.id)):
            with suppress(ValidationError):
                recent = list(self._inventories.items())[1 - CACHED_INVENTORIES :]
                self._inventories = {**dict(recent), member.digest: _INVENTORY.validate_json(record.value)}
        return self._inventories.get(member.digest)

    async def any_declares(self, name: str) -> bool:
        """Whether the code of any live node declares a job or a schedule of this name."""
        for member in await self.live():
            if (inventory := await self.inventory_of(member)) and inventory.declares(name):
                return True
        return False

    async def step(self) -> None:
        members = await self.read_all()
        self._note_formats(members)
        for follower in self._followers:
            await follower(members)
        now = self._clock.now()
        if self._availability.is_steady(now):
            gone = [member for member in members if member.expires + MINUTE < now]
            await self._store.swap([Change("", _dead_record(member)) for member in gone if member.is_dead(now)])
            await self.delete([member.id for member in gone])

    def _note_formats(self, members: Sequence[Member]) -> None:
        now = self._clock.now()
        before = self._env.beside_format_1
        self._env.beside_format_1 = any(member.format < 2 and member.is_alive(now) for member in members)
        if self._env.beside_format_1 and not before:
            self.on_format_1_joined()

    async def _find_other_app(self) -> str | None:
        for member in await self.live():
            theirs = None if self.has_same_code(member) else await self.inventory_of(member)
            if theirs and (clash := Inventory.of(self._env.catalog, self._title).clash_with(theirs)):
                name, own, other = clash
                return (
                    f"The job {name!r} comes from {own} here, but from {other} on the live node "
                    f"{printable(member.id)}. Two apps would take each other's runs. Give each app a namespace of its "
                    "own, with ScheduleModule(namespace=...) or FASTAPI_CRON_NAMESPACE. If it is one app that was "
                    'renamed, set namespace="default".'
                )
        return None

    @cached_property
    def _inventory_text(self) -> str:
        return _INVENTORY.dump_json(Inventory.of(self._env.catalog, self._title)).decode()

    @cached_property
    def _digest(self) -> str:
        return digest(self._inventory_text)
