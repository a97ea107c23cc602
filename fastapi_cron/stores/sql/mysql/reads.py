"""MySQL's and MariaDB's form of the shared queries."""

from typing import Any, Literal

from sqlalchemy import ColumnElement, FromClause, Select, bindparam, column, literal_column, select, table, text

from fastapi_cron.stores.base import BRIEF
from fastapi_cron.stores.sql.plans import Index
from fastapi_cron.stores.sql.reads import ROW, Reads, in_namespace, runs

keys = table("fastapi_cron_keys", column("space"), column("run_key"), column("id"))
BY_ID = "FORCE INDEX (PRIMARY)"
IN_SPACE = "space = :space"


def exists(source: str, where: str) -> str:
    """Return SQL that tests whether a table has a row `x` that meets a condition on its primary key."""
    # Unlike EXISTS, a scalar subquery cannot be turned into a scan by the optimizer.
    return f"((SELECT 1 FROM {source} AS x {BY_ID} WHERE x.{IN_SPACE} AND {where}) IS NOT NULL)"


KEY_IS_HELD = exists(runs.name, "x.id = k.id AND x.run_key = k.run_key")
"""SQL that tests whether the run in row `k` of the keys table still has that key."""


class MySQLReads(Reads):
    """Lets the driver expand a list into literals, and chooses an index with a hint."""

    brief_body = literal_column(f"LEFT(body, {4 * BRIEF})")  # The body is bytes, and a character has up to four.

    def is_in(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        return value.bool_op("IN")(bindparam(parameter))

    def use_index(self, index: Index | Literal["primary"], query: Select[Any]) -> Select[Any]:
        name = {"primary": "PRIMARY", "running": "by_state", "late_expiry": "by_expiry"}.get(index, f"by_{index}")
        return query.with_hint(runs, f"FORCE INDEX ({name})")

    def use_label_index(self, source: FromClause, query: Select[Any]) -> Select[Any]:
        return query.with_hint(source, BY_ID)

    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        wanted = ids.subquery("wanted")
        joined = wanted.join(runs, in_namespace(runs) & (runs.c.id == wanted.c.id))
        return select(*ROW).prefix_with("STRAIGHT_JOIN").select_from(joined).with_hint(runs, BY_ID)

    def holders(self) -> Select[Any]:
        k = keys.alias("k")
        return select(k.c.id, k.c.run_key).where(in_namespace(k), self.is_in(k.c.run_key, "keys"), text(KEY_IS_HELD))
