"""What the tests of the SQL store share."""

import uuid
from contextlib import asynccontextmanager

from sqlalchemy import NullPool, create_engine, make_url, text

from fastapi_cron.stores import SQLStore, store_from_url

KINDS = ("postgresql", "mysql")
SYNC_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql"}
ASYNC_DRIVERS = {"postgresql": "asyncpg", "mysql": "asyncmy"}


def with_driver(url, drivers):
    """The URL, with one driver, or the one that `drivers` has for its kind."""
    url = make_url(url)
    kind = url.get_backend_name()
    return url.set(drivername=f"{kind}+{drivers if isinstance(drivers, str) else drivers[kind]}")


def execute(url, *statements):
    """Run SQL as an administrator would, and return the last statement's rows."""
    engine = create_engine(with_driver(url, SYNC_DRIVERS), poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        for statement in statements:
            result = connection.execute(text(statement))
        return result.all() if result.returns_rows else None


def new_database(url):
    """The URL of an empty database on the same server."""
    name = f"db_{uuid.uuid4().hex}"
    execute(url, f"CREATE DATABASE {name}")
    return make_url(url).set(database=name)


def account(url, login, password, grant):
    """The URL of a new user, who has one grant."""
    url = make_url(url)
    if url.get_backend_name() == "postgresql":
        execute(
            url,
            f"CREATE USER {login} PASSWORD '{password}'",
            f"GRANT {grant} ON ALL TABLES IN SCHEMA public TO {login}",
        )
    else:
        execute(url, f"CREATE USER {login} IDENTIFIED BY '{password}'", f"GRANT {grant} ON {url.database}.* TO {login}")
    return url.set(username=login, password=password)


async def connects(url):
    """Whether the store at a URL of any kind answers. A refusal is raised."""
    connection = await store_from_url(url).connect("default")
    try:
        return bool(await connection.now())
    finally:
        await connection.close()


@asynccontextmanager
async def opened(source, namespace="default"):
    connection = await SQLStore(source).connect(namespace)
    try:
        yield connection
    finally:
        await connection.close()
