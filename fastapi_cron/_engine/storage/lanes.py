"""Lanes: the labels under which a store files whatever is waiting, so that a node reads only what it can use."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from fastapi_cron._jobs.rule import KINDS, Kind

ADDED = "a"
"""Followed by `kind:target`: schedules made at run time, due at their next fire."""
FLAGGED = "d:"
"""Followed by a name: a declared schedule that is stopped, or due sooner than other nodes would expect."""
PAUSED = "p:"
"""Followed by a queue."""


Bypass = Literal["", "execute", Kind]
"""Why a run does not wait for the node's `concurrency`: it was started by hand, or by a declared schedule of a kind."""


class Lane(NamedTuple):
    """The queued runs of one job in one queue."""

    target: str
    queue: str
    bypass: Bypass = ""
    suspect: bool = False
    """Runs that have twice lost their node. A node takes one at a time."""


_BYPASSES: dict[str, Bypass] = {"t": "", "f": "execute", "c": "cron", "i": "interval", "o": "timeout"}
_LETTERS = {bypass: letter for letter, bypass in _BYPASSES.items()}


@lru_cache(maxsize=4096)
def lane_name(target: str, queue: str, bypass: Bypass = "", suspect: bool = False) -> str:
    """The stored form of a `Lane`."""
    letter = _LETTERS[bypass]
    return f"{letter.upper() if suspect else letter}{len(queue)}:{queue}{target}"


@lru_cache(maxsize=4096)
def read_lane(name: str) -> Lane | None:
    """The lane of runs that `name` stands for, if it is one."""
    head, _, rest = name.partition(":")
    if not head[1:].isdecimal() or head[0].lower() not in _BYPASSES:
        return None
    length = int(head[1:])
    return Lane(rest[length:], rest[:length], _BYPASSES[head[0].lower()], head[0].isupper())


def added_lane(kind: str, target: str) -> str:
    """The lane of one job's added schedules of one kind."""
    return f"{ADDED}{kind}:{target}"


def read_added_lane(name: str) -> tuple[str, str] | None:
    """The kind and the target of the added schedules in this lane, if it holds them."""
    kind, _, target = name[1:].partition(":")
    return (kind, target) if name.startswith(ADDED) and kind in KINDS else None


def flagged_schedules(heads: Mapping[str, int]) -> dict[str, int]:
    """The due instant of each declared schedule that has a lane among `heads`."""
    return {lane.removeprefix(FLAGGED): due for lane, due in heads.items() if lane.startswith(FLAGGED)}


def paused_queues(heads: Mapping[str, int]) -> set[str]:
    """The queues that `heads` shows to be paused."""
    return {lane.removeprefix(PAUSED) for lane in heads if lane.startswith(PAUSED)}


def queue_heads(heads: Mapping[str, int]) -> dict[str, int]:
    """When the earliest queued run of each queue is due."""
    due: dict[str, int] = {}
    for name, head in heads.items():
        if lane := read_lane(name):
            due[lane.queue] = min(head, due.get(lane.queue, head))
    return due
