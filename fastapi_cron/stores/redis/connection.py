"""The store's operations, each as a call of the script."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any, cast

from redis.exceptions import ResponseError

from fastapi_cron.stores.base import CHANGEABLE, Change, Connection, Query, Record, Row, State, Verdict, Wake, in_turn
from fastapi_cron.stores.redis.encoding import (
    pack,
    pack_query,
    pack_range,
    read_numbers,
    read_records,
    read_rows,
    row_fields,
    split,
)
from fastapi_cron.stores.redis.listener import Listener
from fastapi_cron.stores.redis.repair import Repairer
from fastapi_cron.stores.redis.script import Script

DONE = ord("1")
START = 0, 0
"""Where the script begins to look for a query's rows."""
FIRST_PAGE = 100
LARGEST_PAGE = 2000

changeable_fields = attrgetter(*CHANGEABLE)


class RedisConnection(Connection):
    """One namespace in Redis."""

    def __init__(self, script: Script, repairer: Repairer) -> None:
        self._script = script
        self._repairer = repairer
        self._listeners: list[Listener] = []

    async def now(self) -> int:
        return int(await self._call("now"))

    async def insert(self, rows: Sequence[Row]) -> list[str]:
        ids = [row.id for row in rows]
        others = split(await self._call("insert", pack([len(ids), *ids, *row_fields(rows)])))
        return [other or own for other, own in zip(others, ids, strict=True)]

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        fields: list[object] = [len(rows), *[row.id for _, row in rows]]
        for expected, row in rows:
            fields.append(expected)
            fields += changeable_fields(row)
        return [flag == DONE for flag in await self._call("update", pack(fields))]

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        ids, tokens = zip(*claims, strict=True)
        return [flag == DONE for flag in await self._call("renew", pack([len(ids), *ids, until, *tokens]))]

    async def peek(
        self,
        lanes: Collection[str],
        now: int,
        limit: int,
        skip: Collection[str] = (),
        each: bool = False,
        brief: bool = False,
    ) -> list[Row]:
        fields = [now, limit, int(each), int(brief), len(skip), *skip, *set(lanes)]
        rows = read_rows(await self._call("peek", pack(fields)))
        return sorted(rows, key=in_turn) if each else rows

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        nonce = secrets.token_hex(12)
        return read_rows(await self._call("claim", pack([nonce, now, limit, token, until, *set(lanes)])))

    async def heads(self) -> dict[str, int]:
        reply = await (self._repairer.check() if self._repairer.check_is_due() else self._script("heads"))
        return dict(read_numbers(reply))

    async def fetch(self, ids: Sequence[str], brief: bool = False) -> list[Row]:
        distinct = set(ids)
        return read_rows(await self._call("fetch", pack([len(distinct), *distinct, int(brief)])))

    async def find(self, query: Query) -> list[Row]:
        return await (self._find_newest(query) if query.due_by is None else self._find_any(query))

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        return [await self._delete(query) for query in queries]

    async def count(self) -> dict[tuple[str, State], int]:
        counters = ((name.partition(":"), rows) for name, rows in read_numbers(await self._call("count")))
        return {(queue, cast(State, state)): rows for (state, _, queue), rows in counters}

    async def read(self, names: Sequence[str]) -> list[Record]:
        return read_records(await self._call("read", pack(list(set(names)))))

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        return read_records(await self._call("scan", pack_range(prefix, after, limit)))

    async def scan_names(self, prefix: str, after: str, limit: int) -> list[str]:
        return split(await self._call("scan_names", pack_range(prefix, after, limit)))[:-1]

    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        records = read_records(await self._call("due", pack([now, limit, *set(lanes)])))
        return sorted(records, key=attrgetter("due", "name"))

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        ids = [change.row.id for change in changes if change.row]
        fields: list[object] = [len(ids), *ids]
        for expected, record, row in changes:
            fields += (expected, 1, *record, *row_fields([row])) if row else (expected, 0, *record)
        return cast(list[Verdict], split(await self._call("swap", pack(fields))))

    async def listen(self, wake: Wake) -> None:
        self._listeners.append(listener := Listener(self._script, wake))
        await listener.started()

    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        await self._call("notify", pack(list(chain.from_iterable((hints or {}).items()))))

    async def close(self) -> None:
        try:
            await self._repairer.close()
            while self._listeners:
                await self._listeners.pop().close()
        finally:
            await self._script.driver.close()

    async def _call(self, operation: str, fields: bytes = b"") -> Any:
        try:
            return await self._script(operation, fields)
        except ResponseError as error:
            # A script that meets a lost key fails with a plain ResponseError. The subclasses have other causes.
            if type(error) is not ResponseError:
                raise
        await self._repairer.check()
        return await self._script(operation, fields)

    async def _find_newest(self, query: Query) -> list[Row]:
        """Read from the highest id down, until that has cost as much as reading the query's range of `since`."""
        rows: list[Row] = []
        before = query.before
        size = min(max(query.limit, FIRST_PAGE), LARGEST_PAGE)
        read = 0
        while before != "" and (left := query.limit - len(rows)):
            rest = replace(query, before=before, limit=left)
            page, floor, rows_by_since = await self._call("find_newest", pack_query(rest, size=size))
            if 0 < rows_by_since < read:
                return rows + await self._find_by_since(rest)
            rows += read_rows(page)
            before = floor.decode()
            read += size
            size = min(2 * size, LARGEST_PAGE)
        return rows

    async def _find_by_since(self, query: Query) -> list[Row]:
        """Read each state's whole range of `since`, and keep the rows with the highest ids."""
        rows: list[Row] = []
        for state in query.states:
            since_by = [query.since_by]
            while since_by:
                part = replace(query, states=[state], since_by=since_by[0])
                above = rows[-1].id if len(rows) == query.limit else ""
                if reply := await self._call("find_by_since", pack_query(part, above=above)):
                    page, *since_by = reply
                    found = read_rows(page)
                else:
                    since_by = []
                    found = await self._find_newest(part)
                rows = sorted({row.id: row for row in rows + found}.values(), reverse=True)[: query.limit]
        return rows

    async def _find_any(self, query: Query) -> list[Row]:
        rows: dict[str, Row] = {}
        place = START
        while place and (left := query.limit - len(rows)):
            page, place = await self._call("find_any", pack_query(query, place=place, limit=left))
            rows |= {row.id: row for row in read_rows(page)}
        return sorted(rows.values(), reverse=True)

    async def _delete(self, query: Query) -> int:
        total = 0
        place = START
        while place and (left := query.limit - total):
            deleted, place = await self._call("delete", pack_query(query, place=place, limit=left))
            total += deleted
        return total
