"""Lists the ways to find the rows that match a `Query`. The servers' statistics are too stale to choose among them."""

from typing import Literal, NamedTuple

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import STATES, Query, State

Index = Literal["running", "state", "queue", "job", "since", "expiry", "late_expiry"]
"""An index of the runs. `expiry` is asked only for a `due` before `NEVER`, and `late_expiry` for a `due` after it."""

RANGES: dict[Index, str] = {"since": "since", "expiry": "due", "late_expiry": "due"}
"""The column that each of these indexes is sorted by. They hold no queued rows. The other indexes are sorted by id."""


class Plan(NamedTuple):
    """Where to look for a query's rows. Exactly one field is set."""

    indexes: tuple[tuple[State, Index], ...] = ()
    """Read one index for each state."""
    label: int | None = None
    """Read the rows that have the label at this position in the query."""
    key: bool = False
    """Read the row that holds the query's key."""


def plans_for(query: Query) -> list[Plan]:
    """Return the plans that may be the cheapest. If there are several, the first reads the newest rows first."""
    if query.key is not None:
        return [Plan(key=True)]
    by_id: list[Index] = []
    if query.job is not None:
        by_id.append("job")
    if query.queue is not None:
        by_id.append("queue")
    fallback: Index = by_id[0] if by_id else "state"

    def through(index: Index) -> Plan:
        special: dict[State, Index] = {"running": "running", "queued": fallback if index in RANGES else index}
        return Plan(tuple((state, special.get(state, index)) for state in STATES if state in query.states))

    if query.spare:
        return [through("job")]  # The spared rows must be counted in this index anyway.
    ranges: list[Index] = []
    if query.due_by is not None and query.due_by < NEVER:
        ranges.append("expiry")
    elif query.due_from is not None and query.due_from > NEVER:
        ranges.append("late_expiry")
    if ranges and query.due_by is not None and not by_id and not query.labels:
        return [through(ranges[0])]  # Any of the matches will do, so the index's own order is good enough.
    if query.since_from is not None or query.since_by is not None:
        ranges.append("since")
    labels = [Plan(label=position) for position in range(len(query.labels))]
    return list(dict.fromkeys([*labels, *map(through, [*(by_id or ["state"]), *ranges])]))
