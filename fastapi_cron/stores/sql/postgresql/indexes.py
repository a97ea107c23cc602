"""Builds the indexes that the runs table lacks, without blocking its writers."""

import asyncio
import random
from contextlib import suppress
from typing import cast

from fastapi_cron._util.text import describe_error
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.sql.connection import RUNS
from fastapi_cron.stores.sql.pool import Pool
from fastapi_cron.stores.sql.postgresql.drivers import PostgreSQLDriverConnection
from fastapi_cron.stores.sql.postgresql.schema import INDEXES, REPLACED_INDEX

PAUSE = 0.5
"""The longest random wait before a build, which keeps nodes that start together from all beginning the same build."""
RETRY_DELAY = 60

_NAMES = [*INDEXES, REPLACED_INDEX]
# Selects the first index that must be built or dropped.
# A build that was interrupted leaves an index that is not valid. A build in progress holds the lock that is looked for.
_NEXT_STEP = f"""SELECT name, CAST(CAST(relnamespace AS regnamespace) AS text), pg_has_role(relowner, 'USAGE'), EXISTS (
        SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE relation = runs.oid AND datname = current_database() AND mode = 'ShareUpdateExclusiveLock'
            AND usesysid IS NOT NULL)
    FROM pg_class AS runs, unnest(CAST(:names AS text[])) WITH ORDINALITY AS names (name, place)
    WHERE runs.oid = to_regclass('{RUNS}') AND (name = '{REPLACED_INDEX}') = EXISTS (
        SELECT FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
        WHERE indrelid = runs.oid AND relname = name AND (indisvalid OR name = '{REPLACED_INDEX}'))
    ORDER BY place LIMIT 1"""


async def build_indexes(pool: Pool) -> None:
    """Return once every index is ready, whichever node built it."""
    while await pool.run(_NEXT_STEP, names=_NAMES):
        await asyncio.sleep(random.uniform(0, PAUSE))
        for name, schema, owned, building in await pool.run(_NEXT_STEP, names=_NAMES):
            if not owned:
                raise ConfigurationError(f"Only the owner of {RUNS} may change its index {name}.")
            if not building:
                await _build(pool, schema.replace(":", r"\:"), name)


async def keep_building_indexes(pool: Pool, problems: list[str]) -> None:
    """Call `build_indexes` until it succeeds. After a failure, `problems` says what is wrong."""
    while True:
        try:
            await build_indexes(pool)
        except Exception as error:
            with suppress(Exception):  # If the server is down, the node's polls report that.
                if await pool.run(_NEXT_STEP, names=_NAMES):
                    problems[:] = [
                        f"The store lacks an index, so finding and pruning runs is slow. "
                        f"Run `fastapi-cron migrate` as the owner of {RUNS}. ({describe_error(error)})"
                    ]
            await asyncio.sleep(RETRY_DELAY)
        else:
            problems.clear()
            return


async def _build(pool: Pool, schema: str, name: str) -> None:
    async with pool.borrow() as connection:
        if cast(PostgreSQLDriverConnection, connection).owns_session:  # A build waits for every older transaction.
            await connection.run("SET lock_timeout = 0", {})
            await connection.run("SET statement_timeout = 0", {})
        try:
            await connection.run(f"DROP INDEX CONCURRENTLY IF EXISTS {schema}.{name}", {})
            if name != REPLACED_INDEX:
                await connection.run(f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {name} ON {RUNS} {INDEXES[name]}", {})
        except Exception as error:
            if not connection.is_conflict(error):  # Two builds that began together deadlock, and are tried again.
                raise
