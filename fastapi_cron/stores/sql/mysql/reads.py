"""How MySQL and MariaDB make the shared reads."""

from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, column, select, table

from fastapi_cron.stores.base import State
from fastapi_cron.stores.common import Index
from fastapi_cron.stores.sql.reads import ONE, ROW, Reads, here, runs

keys = table("fastapi_cron_keys", column("space"), column("run_key"), column("id"))
BY_ID = "FORCE INDEX (PRIMARY)"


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
        in_force = select(ONE).where(here(runs), runs.c.id == keys.c.id, runs.c.run_key == keys.c.run_key)
        return select(keys.c.id, keys.c.run_key).where(
            here(keys),
            self.among(keys.c.run_key, "keys"),
            in_force.with_hint(runs, BY_ID).scalar_subquery().is_not(None),
        )

    def tally(self, state: State) -> Select[Any]:
        return self.counting("queue", state)
