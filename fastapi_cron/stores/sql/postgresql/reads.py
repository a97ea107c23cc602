"""PostgreSQL's form of the shared queries."""

from typing import Any, Literal

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Select,
    Text,
    any_,
    bindparam,
    column,
    func,
    literal_column,
    select,
    table,
    text,
    true,
    union_all,
)

from fastapi_cron.stores.base import BRIEF, State
from fastapi_cron.stores.sql.plans import Index
from fastapi_cron.stores.sql.postgresql.schema import CONDITIONS, INDEXED_ID
from fastapi_cron.stores.sql.reads import ROW, Reads, constant, in_namespace, runs

counts = table("fastapi_cron_counts", column("space"), column("queue"), column("state"), column("change"))

COUNT = union_all(
    select(runs.c.queue, constant("running"), func.count())
    .where(in_namespace(runs), text(CONDITIONS["running"]))
    .group_by(runs.c.queue),
    select(counts.c.queue, counts.c.state, func.sum(counts.c.change))
    .where(in_namespace(counts))
    .group_by(counts.c.queue, counts.c.state),
)
"""Selects the number of runs by queue and state. The counts table leaves out the running runs."""


class PostgreSQLReads(Reads):
    """Passes a list as one array, and chooses a partial index by repeating that index's condition."""

    indexed_id = INDEXED_ID
    # A SQL_ASCII database counts bytes, so `substr` could cut a character in two.
    brief_body = literal_column(f"CASE WHEN getdatabaseencoding() = 'UTF8' THEN substr(body, 1, {BRIEF}) ELSE body END")

    def is_in(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        return value == any_(bindparam(parameter).cast(ARRAY(Text)))

    def use_index(self, index: Index | Literal["primary"], query: Select[Any]) -> Select[Any]:
        return query if index == "primary" else query.where(text(CONDITIONS[index]))

    def read_in_order(self, index: Index, state: State, ids: Select[Any]) -> Select[Any]:
        if index != "state":
            return ids
        # The index by queue serves here too, because a further index would slow every write by a tenth.
        source = f"FROM {runs.name} WHERE space = :space AND state = '{state}' AND {CONDITIONS['queue']}"
        listing = f"""WITH RECURSIVE queues (each_queue) AS ((SELECT queue {source} ORDER BY queue LIMIT 1)
            UNION ALL SELECT (SELECT queue {source} AND queue > each_queue ORDER BY queue LIMIT 1)
                FROM queues WHERE each_queue IS NOT NULL) TABLE queues"""
        queues = text(listing).columns(column("each_queue")).subquery("queues")
        newest = ids.where(text("queue = each_queue")).lateral("newest")
        return select(newest.c.id).select_from(queues.join(newest, true()))

    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        return select(*ROW).where(in_namespace(runs), runs.c.id == any_(func.array(ids.scalar_subquery())))

    def holders(self) -> Select[Any]:
        key = runs.c.run_key
        return select(runs.c.id, key).where(in_namespace(runs), key != constant(""), self.is_in(key, "keys"))
