"""Lanes: the labels under which a store files whatever is waiting.

One call, `heads`, gives the earliest due instant of every lane. So a single poll tells a node about queued runs, due
schedules, stops and pauses, however much is stored. A lane's first letter says what it holds.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from fastapi_cron._jobs.rule import KINDS, Kind, Rule, unmask
from fastapi_cron.stores.base import HIDDEN

ADDED = "a"
"""Followed by `kind:target`: schedules made at run time, due at their next fire."""
FLAGGED = "d:"
"""Followed by a name: a declared schedule that is stopped, or is due sooner than other nodes expect."""
PAUSED = "p:"
"""Followed by a queue's name: the record that pauses it."""
KEY_WAITERS = "k:"
"""Followed by a key: queued runs that wait for another run to free that key."""
ORDER_INTAKE = "o:"
"""Followed by a job's name: its new runs that have an `order_key`, in the order in which they were enqueued."""
ORDER_LINE = f"{HIDDEN}o"
"""Followed by an order key: the runs that wait for it."""
ORDER_GATES = "O:"
"""The records of order keys, each due when its holder should next be checked."""
GATES = "g"
"""See `GateLane`."""
EXPIRIES = "x:"
"""Records that list runs, due when those runs expire."""
LEFTOVERS = "z:"
"""Records that may be deleted once they are due."""
GUARD = "2"
"""Precedes the lane of runs or schedules that use features of format 2, so that format 1 does not recognise it."""
BEGUN = "3"
"""Takes the place of `GUARD` for workflows that have begun. A node whose job takes no `Flow` leaves those alone."""
UNTIMED = f"{HIDDEN}w"
"""The workflows that wait for a signal, with no timeout."""
IDENTITY = "e:"
"""One record, whose due instant is a random number. If that number changes, the store has lost its contents."""

TURNS_PER_MILLISECOND = 256
"""A gate's turn is the instant at which it was last served times this, plus a count that keeps turns distinct."""

Heads = Mapping[str, int]
"""The earliest due instant of each lane."""

Bypass = Literal["", "execute", Kind]
"""Why a run needs no queue slot: a caller asked for it, or a declared schedule of this kind fired it."""


class RunLane(NamedTuple):
    """The parts of a lane that holds the queued runs of one job in one queue."""

    target: str
    queue: str
    bypass: Bypass = ""
    suspect: bool = False
    """These runs have lost their node at least twice, so a node executes only one of them at a time."""
    guarded: bool = False
    """See `GUARD`."""
    begun: bool = False
    """See `BEGUN`."""


_BYPASSES: dict[str, Bypass] = {"t": "", "f": "execute", "c": "cron", "i": "interval", "o": "timeout"}
_LETTERS = {bypass: letter for letter, bypass in _BYPASSES.items()}


@lru_cache(maxsize=4096)
def run_lane(
    target: str, queue: str, bypass: Bypass = "", suspect: bool = False, guarded: bool = False, begun: bool = False
) -> str:
    """The lane that has these parts."""
    mark = BEGUN if begun else GUARD if guarded else ""
    letter = _LETTERS[bypass]
    return f"{mark}{letter.upper() if suspect else letter}{len(queue)}:{queue}{target}"


@lru_cache(maxsize=4096)
def read_run_lane(lane: str) -> RunLane | None:
    """The parts of a lane, if it holds runs that can be claimed."""
    mark = lane[0] if lane.startswith((GUARD, BEGUN)) else ""
    head, _, rest = lane.removeprefix(mark).partition(":")
    if not head[1:].isdecimal() or head[0].lower() not in _BYPASSES:
        return None
    length = int(head[1:])
    bypass = _BYPASSES[head[0].lower()]
    return RunLane(rest[length:], rest[:length], bypass, head[0].isupper(), bool(mark), mark == BEGUN)


class GateLane(NamedTuple):
    """The parts of a lane that holds gates: the records behind which runs of one lane and priority wait for a key."""

    lane: str
    priority: int
    turns: bool
    """These gates wait for their turn rather than for an instant. They are always due, and ordered by `due`."""

    @property
    def name(self) -> str:
        """The lane that has these parts."""
        return f"{GATES}{'+' if self.turns else '@'}{self.priority}:{self.lane}"


@lru_cache(maxsize=4096)
def read_gate_lane(lane: str) -> GateLane | None:
    """The parts of a lane, if it holds gates."""
    parts = re.fullmatch(rf"{GATES}([+@])(-?[0-9]+):(.*)", lane, re.DOTALL)
    return GateLane(parts[3], int(parts[2]), parts[1] == "+") if parts else None


def waiting_runs(lane: str, due: int) -> tuple[str, int] | None:
    """If a head stands for queued runs, directly or through gates: the lane of those runs, and when they are due."""
    if gates := read_gate_lane(lane):
        return gates.lane, due // TURNS_PER_MILLISECOND if gates.turns else due
    return (lane, due) if read_run_lane(lane) else None


class AddedLane(NamedTuple):
    """The parts of a lane that holds one job's added schedules of one kind, and with one calendar or none."""

    kind: str
    target: str
    calendar: str


def added_lane(rule: Rule) -> str:
    """The lane of an added schedule."""
    return f"{GUARD if rule.guarded else ''}{ADDED}{rule.kind}:{rule.stored_target}"


def read_added_lane(lane: str) -> AddedLane | None:
    """The parts of a lane, if it holds added schedules. When release 0.1.0 rewrites a record, it drops the guard."""
    lane = lane.removeprefix(GUARD)
    kind, _, target = lane[1:].partition(":")
    return AddedLane(kind, *unmask(target)) if lane.startswith(ADDED) and kind in KINDS else None


def with_prefix(heads: Heads, prefix: str) -> dict[str, int]:
    """The heads of the lanes that start with `prefix`, by the rest of their names."""
    return {lane.removeprefix(prefix): due for lane, due in heads.items() if lane.startswith(prefix)}


def queue_heads(heads: Heads) -> dict[str, int]:
    """When the earliest queued run of each queue is due."""
    due: dict[str, int] = {}
    for lane, head in heads.items():
        if (runs := waiting_runs(lane, head)) and (parts := read_run_lane(runs[0])):
            due[parts.queue] = min(runs[1], due.get(parts.queue, runs[1]))
    return due
