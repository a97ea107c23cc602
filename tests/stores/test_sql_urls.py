"""PostgreSQL and MySQL URLs, as providers and other clients write them, pointed at local servers."""

import traceback

import pytest

from fastapi_cron import ConfigurationError
from fastapi_cron.stores import store_from_url
from tests.servers import mysql, postgresql
from tests.servers.certificates import NAME, OTHER_NAME, certificate
from tests.stores.databases import connects, execute, new_database, opened
from tests.support import free_port

SECRET = "hunter2"
POSTGRESQL = f"postgres://app.ref:{SECRET}@{NAME}:{{port}}/postgres"
MYSQL = f"mysql://app:{SECRET}@{NAME}:{{port}}/jobs"


@pytest.fixture(scope="module")
def postgresql_server():
    """Over TCP, it lets the user app.ref in only with TLS and a password."""
    with postgresql.WithTLS() as server:
        rules = server.folder / "data" / "pg_hba.conf"
        own = "hostssl all app.ref all scram-sha-256\nhost all app.ref all reject\n"
        rules.write_text(own + rules.read_text())
        execute(server.url(), f"CREATE USER \"app.ref\" SUPERUSER PASSWORD '{SECRET}'", "SELECT pg_reload_conf()")
        yield server


@pytest.fixture(scope="module")
def mysql_server():
    """It lets the user app in only with TLS."""
    with mysql.WithTLS() as server:
        execute(server.url(), f"GRANT ALL ON jobs.* TO app@localhost IDENTIFIED BY '{SECRET}' REQUIRE SSL")
        yield server


@pytest.fixture
def fill(request, monkeypatch, tmp_path):
    """`fill(url)` points a URL at the server of its kind. With `public=True`, the system trusts that server."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def fill(url, *, public=False):
        server = request.getfixturevalue("mysql_server" if url.startswith("mysql") else "postgresql_server")
        if public:
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate(server)))
        return url.format(port=server.port, folder=server.folder, pem=certificate(server))

    return fill


def by_address(url):
    return url.replace(NAME, "127.0.0.1")


PRIVATE_AUTHORITY = {
    "heroku": POSTGRESQL,
    "supabase": f"{POSTGRESQL}?sslmode=require&supa=base-pooler.x",
    "supabase on vercel": f"{POSTGRESQL}?workaround=supabase-pooler.vercel&pgbouncer=true",
    "prisma": f"{POSTGRESQL}?schema=public&connection_limit=1&pool_timeout=0",
    "prisma with an authority": f"{POSTGRESQL}?sslaccept=strict&sslcert={{pem}}",
    "node-postgres": f"{POSTGRESQL}?sslmode=no-verify&uselibpqcompat=true",
    "two names for the mode": f"{POSTGRESQL}?sslmode=REQUIRE&ssl=true",
    "no demands": f"{POSTGRESQL}?channel_binding=prefer&gssencmode=disable&sslcompression=0",
    "channel binding": f"{POSTGRESQL}?sslmode=require&channel_binding=require&sslrootcert={{pem}}",
    "rds": f"{POSTGRESQL}?sslmode=verify-full&sslrootcert={{pem}}",
    "cloud sql by address": f"{by_address(POSTGRESQL)}?sslmode=verify-ca&sslrootcert={{pem}}",
    "cloud sql socket": "postgresql://postgres@:{port}/postgres?host={folder}",
    "cloud sql with pg8000": "postgresql+pg8000://postgres@/postgres?unix_sock={folder}/.s.PGSQL.{port}",
    "mysql on heroku": f"{MYSQL}?reconnect=true",
    "mysql on rds": f"{MYSQL}?ssl_ca={{pem}}",
    "mysql on digitalocean": f"{MYSQL}?ssl-mode=REQUIRED",
    "mysql on cloud sql": f"{by_address(MYSQL)}?ssl_ca={{pem}}",
    "mysql with prisma": f"{MYSQL}?sslaccept=accept_invalid_certs&connection_limit=5",
    "mysql with prisma and an authority": f"{MYSQL}?sslaccept=strict&sslcert={{pem}}",
    "mysql with tls on a socket": f"{MYSQL}?unix_socket={{folder}}/socket&ssl-mode=required",
}
PUBLIC_AUTHORITY = {
    "neon": f"{POSTGRESQL}?sslmode=require&channel_binding=require",
    "neon verified": f"{POSTGRESQL}?sslmode=verify-full",
    "planetscale": f"{POSTGRESQL}?sslmode=verify-full&sslrootcert=system",
    "system alone": f"{POSTGRESQL}?sslrootcert=system",
    "prisma": f"{POSTGRESQL}?sslaccept=strict",
    "planetscale with prisma": f"{MYSQL}?sslaccept=strict",
    "planetscale with node": MYSQL + '?ssl={{"rejectUnauthorized":true}}',
    "planetscale with java": f"{MYSQL}?sslMode=VERIFY_IDENTITY",
    "planetscale with go": f"{MYSQL}?tls=true",
    "planetscale with pymysql": f"{MYSQL}?ssl_verify_cert=true&ssl_verify_identity=true",
    "a demand beside a weaker mode": f"{MYSQL}?ssl-mode=preferred&sslaccept=strict",
}


@pytest.mark.parametrize("name", PRIVATE_AUTHORITY)
async def test_a_providers_url_connects(name, fill):
    assert await connects(fill(PRIVATE_AUTHORITY[name]))


@pytest.mark.parametrize("name", PUBLIC_AUTHORITY)
async def test_a_url_that_demands_proof_connects_to_a_server_that_the_system_trusts(name, fill):
    assert await connects(fill(PUBLIC_AUTHORITY[name], public=True))


@pytest.mark.parametrize("name", PUBLIC_AUTHORITY)
async def test_a_url_that_demands_proof_refuses_an_unknown_authority(name, fill):
    with pytest.raises(ConfigurationError, match=r"certificate was rejected.*(sslrootcert|ssl_ca)=/path"):
        await connects(fill(PUBLIC_AUTHORITY[name]))


@pytest.mark.parametrize("name", PUBLIC_AUTHORITY)
async def test_a_url_that_demands_proof_refuses_a_trusted_certificate_for_another_host(name, fill):
    with pytest.raises(ConfigurationError, match="mismatch"):
        await connects(fill(PUBLIC_AUTHORITY[name].replace(NAME, OTHER_NAME), public=True))


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        (f"{POSTGRESQL}?sslmode=require&channel_binding=require", "in place of channel_binding=require.*psycopg"),
        (f"{POSTGRESQL}?sslmode=disable&channel_binding=require", "channel_binding=require needs TLS"),
        (f"{POSTGRESQL}?host={{folder}}&channel_binding=require", "channel_binding=require needs TLS"),
        (f"{POSTGRESQL}?channel_binding=yes", "channel_binding must be one of disable, prefer, require"),
        (f"{POSTGRESQL}?gssencmode=require", "cannot enforce gssencmode.*sslmode=verify-full"),
        (f"{POSTGRESQL}?require_auth=scram-sha-256", "cannot enforce require_auth"),
        (f"{POSTGRESQL}?sslmode=verify-ca", "verify-ca needs sslrootcert="),
        (f"{POSTGRESQL}?sslmode=verify-full&sslrootcert=global-bundle.pem", "sslrootcert names the file 'global-b"),
        (f"{POSTGRESQL}?sslrootcert=system&sslcrl={{pem}}", "sslcrl needs an authority's file"),
        (f"{POSTGRESQL}?sslcert=client.pem", "sslcert names the file 'client.pem'"),
        (f"{POSTGRESQL}?sslmode=require&sslcert={{folder}}/data/PG_VERSION", "which Prisma calls sslcert"),
        (f"{POSTGRESQL}?sslmode=verify-ca&sslrootcert={{folder}}/data/PG_VERSION", "cannot be loaded"),
        (f"{POSTGRESQL}?sslidentity=client.p12", "sslidentity.*sslcert and sslkey"),
        (f"{POSTGRESQL}?sslmode=always", "sslmode must be one of"),
        (f"{POSTGRESQL}?pool_mode=statement", "pool_mode must be one of session, transaction"),
        (f"{POSTGRESQL}?pool_size=5", "the option 'pool_size'.*Correct or remove it"),
        (f"{POSTGRESQL}?password=a&{SECRET}=b", "an option in the URL"),
        (f"{POSTGRESQL}?options=-csearch_path%3Dnowhere", r"\(nowhere\) exists.*CREATE SCHEMA"),
        (f"{POSTGRESQL}?schema=nowhere", "CREATE SCHEMA"),
        (f"{POSTGRESQL}?host=a,b&port=1,2,3", "malformed"),
        (f"postgresql://app:{SECRET},x", "malformed"),
        (f"jdbc:{POSTGRESQL}", "Remove jdbc:"),
        (f"prisma+postgres://127.0.0.1:{{port}}/?api_key={SECRET}", "direct postgres:// URL"),
        (f"{MYSQL.replace(NAME, OTHER_NAME)}?ssl_ca={{pem}}", "mismatch.*ssl-mode=verify-ca"),
        (f"{by_address(MYSQL)}?ssl_ca={{pem}}&ssl-mode=verify_identity", "mismatch"),
        (f"{MYSQL}?ssl_ca=ca.pem", "ssl_ca names the file 'ca.pem'"),
        (f"{MYSQL}?useSSL=true", "the option 'usessl'.*ssl-mode"),
        (f"{MYSQL}?password=a&{SECRET}=b", "an option in the URL"),
        (MYSQL.replace(NAME, f"{NAME}:{{port}},{NAME}"), "takes one host"),
    ],
)
async def test_a_url_is_refused_with_the_remedy_and_without_its_password(url, remedy, fill):
    with pytest.raises(ConfigurationError, match=remedy) as caught:
        await connects(fill(url))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_channel_binding_is_demanded_by_its_variable_too(fill, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(ConfigurationError, match="channel_binding=require"):
        await connects(fill(POSTGRESQL))


async def test_channel_binding_never_falls_back_on_plain_text(url_of):
    with pytest.raises(ConfigurationError, match="no TLS, which the URL's channel_binding=require"):
        await connects(f"{url_of('postgresql')}?channel_binding=require")


async def test_an_engine_on_psycopg_binds_the_channel_itself(fill, engines):
    url = fill(f"{POSTGRESQL}?sslmode=require&channel_binding=require".replace("postgres:", "postgresql:"))
    async with opened(engines(url, driver="psycopg")) as db:
        assert await db.now()


async def test_an_authority_in_the_home_folder_is_found(fill, tmp_path, postgresql_server):
    (tmp_path / "ca.pem").write_bytes(certificate(postgresql_server).read_bytes())
    assert await connects(fill(f"{POSTGRESQL}?sslmode=verify-full&sslrootcert=~/ca.pem"))


@pytest.mark.parametrize(
    "written",
    [
        "postgresql://postgres@127.0.0.1:{closed},127.0.0.1:{port}/postgres?target_session_attrs=read-write",
        "postgresql://postgres:pw@127.0.0.1:{closed},postgres:pw@127.0.0.1:{port}/postgres",
        "postgresql://postgres@/postgres?host=127.0.0.1:{closed}&host=127.0.0.1:{port}",
        "postgresql://postgres@/postgres?host=127.0.0.1,127.0.0.1&port={closed},{port}",
        "postgresql://postgres@127.0.0.1:{closed}/postgres?host={folder}&port={port}",
        "postgresql://postgres@{escaped_folder}:{port}/postgres",
    ],
)
async def test_hosts_are_read_as_libpq_reads_them(written, postgresql_server):
    escaped_folder = str(postgresql_server.folder).replace("/", "%2F")
    assert await connects(written.format(**vars(postgresql_server), closed=free_port(), escaped_folder=escaped_folder))


async def test_a_socket_in_the_query_overrides_the_host(postgresql_server):
    """Over TCP, this user would need a password."""
    server = postgresql_server
    assert await connects(f"postgresql://app.ref@127.0.0.1:{server.port}/postgres?host={server.folder}")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"postgresql://app:{SECRET}@a:1,[::1]:2/shop?sslmode=require", "postgresql://app@a:1,[::1]:2/shop"),
        (f"postgresql://app:{SECRET}@/shop?host=/cloudsql/p:r:i", "postgresql://app@%2Fcloudsql%2Fp:r:i/shop"),
        (f"mysql://app:{SECRET}@[::1]/shop", "mysql://app@[::1]/shop"),
    ],
)
def test_a_url_is_shown_with_its_hosts(url, shown):
    assert str(store_from_url(url)) == shown


async def test_prismas_schema_holds_the_tables(url_of):
    url = new_database(url_of("postgresql"))
    execute(url, 'CREATE SCHEMA "My Jobs"')
    await connects(f"{url}?schema=My%20Jobs")
    assert execute(url, "SELECT schemaname FROM pg_tables WHERE tablename = 'fastapi_cron_runs'") == [("My Jobs",)]


@pytest.mark.parametrize("option", ["unix_socket", "socket", "socketPath"])
async def test_a_mysql_socket_needs_no_tls(option, servers):
    assert await connects(f"mysql://root@/jobs?{option}={servers('mysql').folder}/socket")
