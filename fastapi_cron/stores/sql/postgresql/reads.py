"""How PostgreSQL makes the shared reads."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Select,
    Text,
    any_,
    bindparam,
    column,
    func,
    select,
    table,
    text,
)

from fastapi_cron.stores.base import State
from fastapi_cron.stores.common import Index
from fastapi_cron.stores.sql.postgresql.schema import CONDITIONS, INDEXED_ID
from fastapi_cron.stores.sql.reads import ROW, Reads, constant, here, runs

counts = table("fastapi_cron_counts", column("space"), column("queue"), column("state"), column("change"))


class PostgreSQLReads(Reads):
    """A list is one array, and an index is chosen by repeating its condition."""

    indexed_id = INDEXED_ID

    def among(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        return value == any_(bindparam(parameter).cast(ARRAY(Text)))

    def through(self, index: Index, query: Select[Any]) -> Select[Any]:
        return query.where(text(CONDITIONS[index]))

    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        return select(*ROW).where(here(runs), runs.c.id == any_(func.array(ids.scalar_subquery())))

    def holders(self) -> Select[Any]:
        key = runs.c.run_key
        return select(runs.c.id, key).where(here(runs), key != constant(""), self.among(key, "keys"))

    def tally(self, state: State) -> Select[Any]:
        columns: list[ColumnElement[Any]] = [counts.c.queue, constant(state), func.sum(counts.c.change)]
        changes = select(*columns)
        return changes.where(here(counts), counts.c.state == constant(state)).group_by(counts.c.queue)
