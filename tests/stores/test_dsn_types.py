"""A store's URL, in the objects that an app's settings keep it in."""

import pytest
from fastapi import Depends
from pydantic import AnyUrl, MariaDBDsn, MongoDsn, MySQLDsn, PostgresDsn, RedisDsn, Secret, SecretStr
from pymongo import AsyncMongoClient
from sqlalchemy import make_url
from sqlalchemy.orm import Session

from fastapi_cron import ScheduleModule, task
from fastapi_cron.stores import MongoStore, RedisStore, SQLStore, store_from_url
from tests.stores.databases import account
from tests.support import running


@task
async def double(number: int) -> int:
    return 2 * number


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        ("postgresql", PostgresDsn),
        ("postgresql", lambda url: Secret[PostgresDsn](PostgresDsn(url))),
        ("postgresql", lambda url: Depends(lambda: PostgresDsn(url))),
        ("mysql", MySQLDsn),
        ("mysql", lambda url: MariaDBDsn(url.replace("mysql", "mariadb"))),
        ("redis", RedisDsn),
        ("redis", AnyUrl),
        ("sqlite", SecretStr),
    ],
)
async def test_a_url_object_is_a_store(kind, wrap, url_of, namespace):
    async with running(double, store=wrap(url_of(kind)), namespace=namespace) as registry:
        assert await (await registry.enqueue(double, 2)).result(20) == 4


async def test_a_sqlalchemy_url_keeps_its_password(url_of, namespace):
    url = account(url_of("mysql"), f"u{namespace[:20]}", "p@/s s", "ALL")
    async with running(double, store=url, namespace=namespace) as registry:
        assert (await registry.health()).ok


async def test_a_psycopg_dsn_serves_the_store_and_the_apps_sync_sessions(url_of, namespace, engines):
    url = make_url(url_of("postgresql"))
    parts = {"username": url.username, "password": "changethis", "host": url.host, "port": url.port}
    dsn = PostgresDsn.build(scheme="postgresql+psycopg", path=url.database, **parts)
    async with running(double, store=dsn, namespace=namespace) as registry:
        with Session(engines(str(dsn), sync=True)) as session, session.begin():
            run = await registry.using(session=session).enqueue(double, 3)
        assert await run.result(20) == 6


async def test_a_store_is_copied_to_a_dsn(url_of, namespace):
    module = ScheduleModule(services=[double], store=url_of("sqlite"), namespace=namespace, work=False)
    async with module.run() as registry:
        run = await registry.enqueue(double, 4)
    await module.copy_to(RedisDsn(url_of("redis")))
    async with running(double, store=url_of("redis"), namespace=namespace) as registry:
        assert await (await registry.get_run(run.id)).result(20) == 8


@pytest.mark.parametrize(
    ("make", "dsn", "shown"),
    [
        (SQLStore, PostgresDsn("postgres://app:pw@127.0.0.1:1/shop"), "postgres://app@127.0.0.1:1/shop"),
        (RedisStore, RedisDsn("rediss://:pw@127.0.0.1:1"), "rediss://127.0.0.1:1/0"),
        (MongoStore, MongoDsn("mongodb://app:pw@127.0.0.1:1/shop"), "mongodb://127.0.0.1:1/shop"),
        (store_from_url, MongoDsn("mongodb+srv://app:pw@db.invalid/shop"), "mongodb+srv://db.invalid/shop"),
    ],
)
def test_a_store_is_made_from_a_dsn(make, dsn, shown):
    assert str(make(dsn)) == shown


async def test_a_mongodb_client_is_not_taken_for_a_url():
    async with AsyncMongoClient("mongodb://127.0.0.1:1/shop", connect=False) as client:
        assert "your own client" in str(MongoStore(client))
