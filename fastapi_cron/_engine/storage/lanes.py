"""Lanes: the labels under which a store files whatever is waiting.

One call, `heads`, gives the earliest due instant of every lane. So a single poll tells a node about queued runs, due
schedules, stops and pauses, however much is stored. A lane's first letter says what it holds.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from fastapi_cron._jobs.rule import KINDS, Kind

ADDED = "a"
"""Followed by `kind:target`: schedules made at run time, due at their next fire."""
FLAGGED = "d:"
"""Followed by a name: a declared schedule that is stopped, or is due sooner than other nodes expect."""
PAUSED = "p:"
"""Followed by a queue's name: the record that pauses it."""
KEY_WAITERS = "k:"
"""Followed by a key: queued runs that wait for another run to free that key."""
IDENTITY = "e:"
"""One record, whose due instant is a random number. If that number changes, the store has lost its contents."""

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


_BYPASSES: dict[str, Bypass] = {"t": "", "f": "execute", "c": "cron", "i": "interval", "o": "timeout"}
_LETTERS = {bypass: letter for letter, bypass in _BYPASSES.items()}


@lru_cache(maxsize=4096)
def run_lane(target: str, queue: str, bypass: Bypass = "", suspect: bool = False) -> str:
    """The lane that has these parts."""
    letter = _LETTERS[bypass]
    return f"{letter.upper() if suspect else letter}{len(queue)}:{queue}{target}"


@lru_cache(maxsize=4096)
def read_run_lane(lane: str) -> RunLane | None:
    """The parts of a lane, if it holds runs that can be claimed."""
    head, _, rest = lane.partition(":")
    if not head[1:].isdecimal() or head[0].lower() not in _BYPASSES:
        return None
    length = int(head[1:])
    return RunLane(rest[length:], rest[:length], _BYPASSES[head[0].lower()], head[0].isupper())


def added_lane(kind: str, target: str) -> str:
    """The lane of one job's added schedules of one kind."""
    return f"{ADDED}{kind}:{target}"


def read_added_lane(lane: str) -> tuple[str, str] | None:
    """The kind and the target of the added schedules in a lane, if that is what it holds."""
    kind, _, target = lane[1:].partition(":")
    return (kind, target) if lane.startswith(ADDED) and kind in KINDS else None


def with_prefix(heads: Heads, prefix: str) -> dict[str, int]:
    """The heads of the lanes that start with `prefix`, by the rest of their names."""
    return {lane.removeprefix(prefix): due for lane, due in heads.items() if lane.startswith(prefix)}


def queue_heads(heads: Heads) -> dict[str, int]:
    """When the earliest queued run of each queue is due."""
    due: dict[str, int] = {}
    for lane, head in heads.items():
        if parts := read_run_lane(lane):
            due[parts.queue] = min(head, due.get(parts.queue, head))
    return due
