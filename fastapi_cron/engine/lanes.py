"""Lanes: the labels under which a store files whatever is waiting, so that a node reads only what it can use."""

from functools import lru_cache
from typing import NamedTuple

from fastapi_cron.jobs.rule import KINDS

ADDED = "a"
"""Followed by `kind:target`: schedules made at run time, due at their next fire."""
FLAGGED = "d:"
"""Followed by a name: a declared schedule that is stopped, or due sooner than other nodes would expect."""
PAUSED = "p:"
"""Followed by a queue."""


class Lane(NamedTuple):
    """The queued runs of one job in one queue."""

    target: str
    queue: str
    declared: bool = False
    """Runs of a declared schedule, which do not wait for the node's `concurrency`."""
    suspect: bool = False
    """Runs that have twice lost their node. A node takes one at a time."""


_LETTERS = "tTfF"


@lru_cache(maxsize=4096)
def lane_name(target: str, queue: str, declared: bool = False, suspect: bool = False) -> str:
    """The stored form of a `Lane`."""
    return f"{_LETTERS[2 * declared + suspect]}{len(queue)}:{queue}{target}"


@lru_cache(maxsize=4096)
def read_lane(name: str) -> Lane | None:
    """The lane of runs that `name` stands for, if it is one."""
    head, _, rest = name.partition(":")
    if not head[1:].isdecimal() or head[0] not in _LETTERS:
        return None
    length, letter = int(head[1:]), _LETTERS.index(head[0])
    return Lane(rest[length:], rest[:length], letter >= 2, letter % 2 == 1)


def added_lane(kind: str, target: str) -> str:
    """The lane of one job's added schedules of one kind."""
    return f"{ADDED}{kind}:{target}"


def read_added_lane(name: str) -> tuple[str, str] | None:
    """The kind and the target of the added schedules in this lane, if it holds them."""
    kind, _, target = name[1:].partition(":")
    return (kind, target) if name.startswith(ADDED) and kind in KINDS else None
