"""Bringing the stored form of declared schedules into line with the definitions in force."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.entry import PREFIX, Entry, from_record, to_record
from fastapi_cron._engine.scheduling.fires import Cursor
from fastapi_cron._engine.scheduling.firing import report_dropped
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Change, Record

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

CLASH = "a schedule added at run time has this name. Rename the job, or remove that schedule first."


async def register(
    node: "Node", entries: Sequence[Entry], records: Mapping[str, Record], newer: Mapping[str, Rule], *, boot: bool
) -> list[Entry]:
    """Write this node's rules, or the `newer` ones of other nodes. Returns the entries that changed meanwhile."""
    now, token, timetable = node.clock.now(), node.token(), node.timetable
    writes: list[tuple[Entry, Rule, Cursor]] = []
    changes, clashes, firsts = list[Change](), list[str](), dict[int, Cursor]()
    waiting: dict[str, Cursor] = {}
    for entry in entries:
        record, own = records.get(PREFIX + entry.name), node.catalog.schedules[entry.name].rule
        if record is None and entry.local and not own.disabled:
            continue
        rule, stored = newer.get(entry.name, own), from_record(record)
        if stored is None:
            cursor = firsts.get(id(rule)) or firsts.setdefault(id(rule), fires.begin(rule, now))
        elif stored[0].added:
            clashes.append(f"{printable(entry.name)}: {CLASH}")
            continue
        elif entry.local and stored[0].distributed:  # Older nodes may still be firing it from the store.
            rule, cursor = stored
        else:
            cursor = stored[1] if stored[0] == rule else fires.redefine(*stored, rule, now)
        if stored and stored[1].waiting:
            waiting[entry.name] = stored[1]
        if boot:
            cursor = fires.reboot(rule, cursor, now, own.disabled)
        if stored == (rule, cursor):
            timetable.adopt(entry, record)
        else:
            writes.append((entry, rule, cursor))
            changes.append(
                Change(record.version if record else "", to_record(entry.name, rule, cursor, token, node.clock.real))
            )
    if clashes and boot:
        raise ConfigurationError(*clashes)
    stale = []
    for (entry, rule, cursor), change, verdict in zip(writes, changes, await node.link.swap_many(changes), strict=True):
        if verdict != "applied":
            stale.append(entry)
            continue
        timetable.hold(entry, rule, cursor, change.record)
        if not boot:
            timetable.plan(entry)
        if entry.name in waiting:
            await report_dropped(node, entry, waiting[entry.name], cursor)
    if any(change.record.lane for change in changes):
        node.announce()
    return stale
