"""Answering a `Query`. Each read names its index, so that no plan changes as the data grows."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from fastapi_cron.stores.base import Query, State
from fastapi_cron.stores.mongodb.driver import Document, among, select
from fastapi_cron.stores.mongodb.schema import ENDED, ID_ONLY, NOT_RUNNING, Space

NEWEST_FIRST = [("_id", -1)]
FIRST_PROBE = 100
"""When several indexes could serve a query, this many entries of each are read first, to compare them."""


class _Plan(NamedTuple):
    """The name of an index, and the conditions of a query that narrow the scan of that index."""

    hint: str
    bounds: Document

    @property
    def sorted_by_id(self) -> bool:
        return self.hint not in ("due", "since")


class Queries:
    """Finds one namespace's rows through the most selective index."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._runs = space.runs

    async def without_spare(self, query: Query) -> Query:
        """Return an equivalent query that uses `before` in place of `spare`."""
        if not query.spare:
            return query
        history = self.condition(Query(query.states, query.job))
        found = await select(
            self._runs, history, "job", projection=ID_ONLY, sort=NEWEST_FIRST, skip=query.spare - 1, limit=1
        )
        before = self._space.id_of(found[0]) if found else ""
        return replace(query, spare=0, before=before if query.before is None else min(before, query.before))

    def condition(self, query: Query) -> Document:
        """The filter for a query that has no `spare`."""
        # As an expression, the labels cannot be used to scan the index. The plan decides which label is.
        has_labels = {"$setIsSubset": [{"$literal": list(query.labels)}, {"$ifNull": ["$labels", []]}]}
        fields = {
            "space": self._space.name,
            "state": among(query.states),
            "job": query.job,
            "queue": query.queue,
            "token": query.token,
            "key": None if query.key is None else {"$gt": "", "$eq": query.key},
            "_id": None if query.before is None else {"$lt": self._space.name + query.before},
            "due": _between(query.due_from, query.due_by),
            "since": _between(query.since_from, query.since_by),
            "$expr": has_labels if query.labels else None,
        }
        return {field: value for field, value in fields.items() if value is not None}

    async def find(self, query: Query, projection: Document | None, *, newest: bool) -> list[Document]:
        """Return up to `limit` matches, highest id first. Unless `newest` is set, any of the matches will do."""
        found = []
        for states in _state_groups(query):
            found += await self._find(replace(query, states=states), projection, newest)
        # A row that changed state between two reads was found twice.
        distinct = {document["_id"]: document for document in found}
        return sorted(distinct.values(), key=itemgetter("_id"), reverse=True)[: query.limit]

    async def _find(self, query: Query, projection: Document | None, newest: bool) -> list[Document]:
        condition = self.condition(query)
        plans = _plans(query, condition, newest)

        async def read(plan: _Plan, **narrower: Document) -> list[Document]:
            order = NEWEST_FIRST if newest or narrower else None
            wanted = condition | plan.bounds | narrower
            return await select(self._runs, wanted, plan.hint, projection=projection, sort=order, limit=query.limit)

        if len(plans) == 1:
            return await read(plans[0])
        # Look ever deeper, until one index has no more entries or the newest entries of one hold the whole answer.
        depth = max(FIRST_PROBE, query.limit)
        while True:
            reached = []
            for plan in plans:
                order = NEWEST_FIRST if plan.sorted_by_id else None
                entry = await select(
                    self._runs, plan.bounds, plan.hint, projection=ID_ONLY, sort=order, skip=depth, limit=1
                )
                if not entry:
                    return await read(plan)
                if plan.sorted_by_id:
                    reached.append((entry[0]["_id"], plan))
            if reached:
                oldest, sparsest = min(reached, key=itemgetter(0))
                found = await read(sparsest, _id={**condition.get("_id", {}), "$gte": oldest})
                if len(found) == query.limit:
                    return found
            depth *= 8


def _between(first: int | None, last: int | None) -> Document | None:
    return {operator: value for operator, value in (("$gte", first), ("$lte", last)) if value is not None} or None


def _filter_of_index(states: Sequence[State]) -> Document:
    # The server does not see that one list of states is part of another, and would read the whole partial index.
    return {"$and": [{"state": among(states)}]}


def _state_groups(query: Query) -> list[Sequence[State]]:
    """Split the states where the query needs an index that leaves some states out."""
    if query.key is not None or (query.queue is None and query.since_from is None and query.since_by is None):
        return [query.states]
    groups = ([state for state in query.states if state in group] for group in (["queued"], ["running"], ENDED))
    return [group for group in groups if group]


def _plans(query: Query, condition: Document, newest: bool) -> list[_Plan]:
    """The indexes that could serve the query. Those that are usually the most selective come first."""

    def bounds(*fields: str) -> Document:
        return {field: condition[field] for field in ("space", "state", *fields) if field in condition}

    if query.key is not None:
        return [_Plan("key", bounds("key"))]
    plans = [_Plan("labels", {**bounds("_id"), "labels": label}) for label in query.labels]
    if query.due_by is not None:
        plans.append(_Plan("due", bounds("due")))
    if "since" in condition and set(query.states) <= set(ENDED):
        plans.append(_Plan("since", bounds("since", "_id") | _filter_of_index(ENDED)))
    if query.job is not None:
        plans.append(_Plan("job", bounds("job", "_id")))
    if query.queue is not None and "running" not in query.states:
        plans.append(_Plan("queue", bounds("queue", "_id") | _filter_of_index(NOT_RUNNING)))
    if not plans or (newest and not any(plan.sorted_by_id for plan in plans)):
        plans.append(_Plan("state", bounds("_id")))
    return plans
