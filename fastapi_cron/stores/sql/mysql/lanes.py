"""Finds what is due in each lane. A level is a priority that has queued rows in a lane."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from fastapi_cron.stores.base import HIDDEN, Record
from fastapi_cron.stores.common import as_json
from fastapi_cron.stores.sql.connection import RECORDS
from fastapi_cron.stores.sql.mysql.reads import IN_SPACE
from fastapi_cron.stores.sql.mysql.statements import QUEUED, batch_table, binary, due_in_level
from fastapi_cron.stores.sql.pool import Rows

PARTS_PER_QUERY = 100
"""How many lanes or levels one statement reads."""
INDEX_PAGE = 100
RECORDS_BY_LANE = f"{RECORDS} FORCE INDEX (by_lane) WHERE {IN_SPACE}"
# MySQL reads the whole lane unless the order names the lane too.
_END_OF_LANE = f"SELECT priority FROM {QUEUED} AND lane = {binary('lane')} ORDER BY"
_PRIORITY_RANGES = f"""SET @batch = :batch;
    SELECT b.lane, ({_END_OF_LANE} lane, priority LIMIT 1), ({_END_OF_LANE} lane DESC, priority DESC LIMIT 1)
    FROM {batch_table("lane")}"""


class Candidate(NamedTuple):
    """A due row. Candidates sort in the order in which they should start."""

    negated_priority: int
    due: int
    id: str
    lane: str


class Lanes:
    """Reads one namespace's indexes by lane.

    Lanes are sent as bytes. Given text, the server sorts even a single lane, which is already in order.
    """

    def __init__(self, run: Callable[..., Awaitable[Rows]]) -> None:
        self._run = run

    async def heads(self) -> dict[str, int]:
        """Return the earliest `due` of every lane that is not hidden."""
        hidden = {"hidden": HIDDEN.encode(), "past_hidden": bytes([ord(HIDDEN) + 1])}
        levels = await self._levels("AND (lane < :hidden OR lane >= :past_hidden)", **hidden)
        heads: dict[str, int] = {}
        for lane, *_, due in [*levels, *await self._earliest_due(f"{RECORDS_BY_LANE} AND lane > ''", ["lane"])]:
            heads[lane] = min(due, heads.get(lane, due))
        return heads

    async def due_records(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        """Return the earliest `limit` due records of each lane, earliest first."""
        source = f"SELECT {', '.join(Record._fields)} FROM {RECORDS_BY_LANE} AND due <= :now"
        wanted = sorted(set(lanes) - {""})
        found: list[Record] = []
        for start in range(0, len(wanted), PARTS_PER_QUERY):
            values = {f"lane{n}": lane.encode() for n, lane in enumerate(wanted[start : start + PARTS_PER_QUERY])}
            sql = " UNION ALL ".join(f"({source} AND lane = :{name} ORDER BY due LIMIT :limit)" for name in values)
            found += map(Record._make, await self._run(sql, now=now, limit=limit, **values))
        return sorted(found, key=lambda record: record.due)

    async def ready(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str]) -> list[Candidate]:
        """Return the due rows in `lanes` that should start first."""
        levels = await self._due_levels(lanes, now)
        ready: list[Candidate] = []
        for start in range(0, len(levels), PARTS_PER_QUERY):
            if ready and len(ready) == limit and ready[-1] < levels[start]:
                break
            found = await self._first_in(levels[start : start + PARTS_PER_QUERY], now, limit, skip, limit)
            ready = sorted([*ready, *found])[:limit]
        return ready

    async def ready_in_each(
        self, lanes: Collection[str], now: int, limit: int, skip: Collection[str]
    ) -> list[Candidate]:
        """Return the first `limit` due rows of each lane."""
        # Paging through long lanes costs a round trip for each. Most lanes have one level, which one query can tell.
        ranges = await self._run(_PRIORITY_RANGES, batch=as_json([[lane] for lane in set(lanes)]))
        levels = [Candidate(-high, now, "", lane) for lane, low, high in ranges if low is not None and low == high]
        levels += await self._due_levels([lane for lane, low, high in ranges if low != high], now)
        found: list[Candidate] = []
        for start in range(0, len(levels), PARTS_PER_QUERY):
            part = levels[start : start + PARTS_PER_QUERY]
            found += await self._first_in(part, now, limit, skip, limit * len(part))
        taken: Counter[str] = Counter()
        ready = []
        for candidate in sorted(found):
            taken[candidate.lane] += 1
            if taken[candidate.lane] <= limit:
                ready.append(candidate)
        return ready

    async def _first_in(
        self, levels: Sequence[Candidate], now: int, limit: int, skip: Collection[str], total: int
    ) -> list[Candidate]:
        """Return the first `limit` due rows of each level, or the first `total` of those."""
        values: dict[str, Any] = {"now": now, "limit": limit, "skip": list(skip), "total": total}
        parts = []
        for number, level in enumerate(levels):
            values |= {f"lane{number}": level.lane, f"priority{number}": -level.negated_priority}
            source = due_in_level(number, "AND grp NOT IN :skip" if skip else "")
            parts.append(f"(SELECT priority, due, id, {number} AS level {source} LIMIT :limit)")
        sql = f"""SELECT -priority, due, id, level FROM ({" UNION ALL ".join(parts)}) AS ready
            ORDER BY priority DESC, due, id LIMIT :total"""
        found = await self._run(sql, **values)
        return [Candidate(rank, due, run_id, levels[number].lane) for rank, due, run_id, number in found]

    async def _due_levels(self, lanes: Collection[str], now: int) -> list[Candidate]:
        """Return a candidate without an id for each level that has a due row, in order."""
        found = await self._levels("AND lane IN :lanes", lanes=[lane.encode() for lane in lanes]) if lanes else []
        return sorted(Candidate(-priority, due, "", lane) for lane, priority, due in found if due <= now)

    async def _levels(self, condition: str, **values: Any) -> Rows:
        """Return the lane, the priority and the earliest due time of each level."""
        return await self._earliest_due(f"{QUEUED} {condition}", ["lane", "priority"], **values)

    async def _earliest_due(self, source: str, columns: Sequence[str], **values: Any) -> Rows:
        """Return each distinct value of `columns` with its earliest `due`.

        This reads a page of the index, then skips to the next distinct value. The server can skip through an index by
        itself, but does not when its statistics date from an emptier table.
        """
        group = ", ".join(columns)
        after = ""
        heads: list[Any] = []
        while True:
            # The page is grouped here, because the server would group long text in a temporary table on disk.
            sql = f"SELECT {group}, due FROM {source} {after} ORDER BY {group}, due LIMIT {INDEX_PAGE}"
            page = await self._run(sql, **values)
            heads += [next(entries) for _, entries in groupby(page, key=lambda entry: entry[:-1])]
            if len(page) < INDEX_PAGE:
                return heads
            values.update(zip(columns, page[-1], strict=False))
            same_lane = "OR lane = :lane AND priority > :priority" if "priority" in columns else ""
            after = f"AND (lane > :lane {same_lane})"
