"""How MySQL and MariaDB make the shared reads."""

from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, column, select, table, text

from fastapi_cron.stores.base import State
from fastapi_cron.stores.common import Index
from fastapi_cron.stores.sql.reads import ROW, Reads, here, runs

keys = table("fastapi_cron_keys", column("space"), column("run_key"), column("id"))
BY_ID = "FORCE INDEX (PRIMARY)"
HERE = "space = :space"


def exists(source: str, where: str) -> str:
    """Whether a table has a row `x` that meets a condition on its primary key."""
    # As a scalar subquery, which the optimizer cannot turn into a scan.
    return f"((SELECT 1 FROM {source} AS x {BY_ID} WHERE x.{HERE} AND {where}) IS NOT NULL)"


IN_FORCE = exists(runs.name, "x.id = k.id AND x.run_key = k.run_key")
"""Whether row `k` of the keys table still counts."""


class MySQLReads(Reads):
    """The driver writes a list out, and an index is chosen by a hint."""

    def among(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        return value.bool_op("IN")(bindparam(parameter))

    def through(self, index: Index, query: Select[Any]) -> Select[Any]:
        return query.with_hint(runs, f"FORCE INDEX (by_{'state' if index == 'running' else index})")

    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        wanted = ids.subquery("wanted")
        joined = wanted.join(runs, here(runs) & (runs.c.id == wanted.c.id))
        return select(*ROW).prefix_with("STRAIGHT_JOIN").select_from(joined).with_hint(runs, BY_ID)

    def holders(self) -> Select[Any]:
        k = keys.alias("k")
        return select(k.c.id, k.c.run_key).where(here(k), self.among(k.c.run_key, "keys"), text(IN_FORCE))

    def tally(self, state: State) -> Select[Any]:
        return self.counting("queue", state)
