"""Keeping the records of declared schedules in line with the code of the live nodes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Member, Members
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.state import PREFIX, ScheduleState, StoredSchedule
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._jobs.rule import Rule, load_rule
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Record

CLASH = "a schedule added at run time has this name. Rename the job, or remove that schedule first."


class Registrar:
    """Writes the rules of declared schedules. When live nodes disagree, the most recently started one wins."""

    def __init__(
        self, env: Environment, store: StoreClient, members: Members, timetable: Timetable, notes: Notes
    ) -> None:
        self._env = env
        self._store = store
        self._members = members
        self._timetable = timetable
        self._notes = notes
        self._registered_with: object = ()
        """The summary of the fleet at the last registration."""
        timetable.on_missing.add(self._forget_fleet)

    async def register_at_boot(self) -> None:
        """Register every schedule of a node that is starting."""
        await self._register(list(self._timetable), boot=True)

    async def register_again(self) -> None:
        """Register the schedules that fire from the store."""
        await self._register([schedule for schedule in self._timetable if not schedule.local], boot=False)

    async def follow(self, members: Sequence[Member]) -> None:
        """Register again if nodes with other code have come or gone, or a record has gone missing."""
        if self._registered_with != self._summarise(members):
            await self.register_again()

    def _forget_fleet(self) -> None:
        self._registered_with = None

    def _summarise(self, members: Sequence[Member]) -> object:
        """A value that changes whenever the definitions in force might change."""
        if all(map(self._members.has_same_code, members)):
            return ()
        now = self._env.clock.now()
        return [(member.id, member.is_alive(now)) for member in members]

    async def _register(self, schedules: Sequence[ScheduleState], *, boot: bool) -> None:
        while True:
            # Records are read before members. A node announces itself before it writes a definition, so whoever
            # sees the definition also sees the node.
            records = await self._store.records_by_name([PREFIX + schedule.name for schedule in schedules])
            members = await self._members.read_all()
            schedules = await self._write(schedules, records, await self._newer_rules(members), boot=boot)
            if not schedules:
                self._registered_with = self._summarise(members)
                return

    async def _newer_rules(self, members: Sequence[Member]) -> dict[str, Rule]:
        """The rules of the live nodes that started after this one. The newest node's prevail."""
        newer = self._members.newer_than_this(members)
        rules: dict[str, Rule] = {}
        if all(map(self._members.has_same_code, newer)):
            return rules
        for member in reversed(newer):
            inventory = await self._members.inventory_of(member)
            for text, names in inventory.rules.items() if inventory else ():
                with suppress(ValueError):
                    rules.update(dict.fromkeys(names, load_rule(text, self._env.catalog.calendars)))
        return rules

    async def _write(
        self,
        schedules: Sequence[ScheduleState],
        records: Mapping[str, Record],
        newer: Mapping[str, Rule],
        *,
        boot: bool,
    ) -> list[ScheduleState]:
        """Write this node's rules, or the `newer` ones. Returns the schedules whose record changed meanwhile."""
        now = self._env.clock.now()
        timetable = self._timetable
        writes = []
        clashes = []
        firsts: dict[int, StoredSchedule] = {}  # Equal schedules share a rule, and so can share a cursor.
        for schedule in schedules:
            record = records.get(PREFIX + schedule.name)
            own = self._env.catalog.schedules[schedule.name].rule
            if record is None and schedule.local and not own.disabled:
                continue
            rule = newer.get(schedule.name, own)
            before = timetable.read(record)
            if before is None and boot:
                rule, cursor = firsts.get(id(rule)) or firsts.setdefault(id(rule), StoredSchedule.begin(rule, now))
            elif before is None:
                rule = rule.registered(now, schedule.rule)
                cursor = fires.start_over(rule, schedule.cursor, now)
            elif before.rule.added:
                clashes.append(f"{printable(schedule.name)}: {CLASH}")
                continue
            elif schedule.local and before.rule.distributed:  # Older nodes may still be firing it from the store.
                rule, cursor = before
            else:
                rule, cursor = _in_force(before, rule, now)
            after = StoredSchedule(rule, fires.reboot(rule, cursor, now, own.disabled) if boot else cursor)
            if after == before:
                timetable.adopt(schedule, record)
            else:
                writes.append((schedule, before, after, timetable.change(schedule.name, record, after)))
        if clashes and boot:
            raise ConfigurationError(*clashes)
        stale = []
        verdicts = await self._store.swap([change for *_, change in writes])
        for (schedule, before, after, change), verdict in zip(writes, verdicts, strict=True):
            if verdict != "applied":
                stale.append(schedule)
                continue
            timetable.hold(schedule, after, change.record)
            if not boot:
                timetable.on_moved(schedule)
            if before:
                await self._notes.report_dropped(schedule, before.cursor, after.cursor)
        if any(change.record.lane for *_, change in writes):
            timetable.on_edited()
        return stale


def _in_force(stored: StoredSchedule, rule: Rule, now: int) -> StoredSchedule:
    """What a stored schedule becomes under a rule that may be the same as its own."""
    if stored.rule == rule:
        return StoredSchedule(rule.registered(now, stored.rule), stored.cursor)
    return stored.redefined(rule, now)
