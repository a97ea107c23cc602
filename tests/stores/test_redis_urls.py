"""Redis URLs, as providers and other clients write them."""

import traceback

import pytest

from fastapi_cron import ConfigurationError
from fastapi_cron.stores import store_from_url
from tests.servers.certificates import NAME, OTHER_NAME, certificate
from tests.servers.redis import SERVICE, Main, Watcher
from tests.stores.databases import connects

SECRET = "s3cr3t"


@pytest.fixture(scope="module")
def server():
    server = Main("unixsocket socket")
    server.take_tls(certificate(server))
    with server:
        yield server


@pytest.fixture(scope="module")
def guarded_sentinel():
    """A sentinel and a master that have different passwords."""
    with Main() as master, Watcher(master) as watcher:
        master.ask("CONFIG", "SET", "requirepass", SECRET)
        watcher.ask("SENTINEL", "SET", SERVICE, "auth-pass", SECRET)
        watcher.ask("ACL", "SETUSER", "default", f">other-{SECRET}")
        yield f"redis+sentinel://:{SECRET}@127.0.0.1:{watcher.port}/{SERVICE}"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://", "redis://localhost:6379/0"),
        (f"  REDIS://User:{SECRET}@Cache.Example:7000/3/\n", "redis://cache.example:7000/3"),
        (f"redis://:{SECRET}@{SECRET}@[::1]", "redis://[::1]:6379/0"),
        (f"redis://host?db=2&password={SECRET}", "redis://host:6379/2"),
        (f"rediss://:{SECRET}@host/?ssl_cert_reqs=CERT_REQUIRED", "rediss://host:6379/0"),
        (f"unix://:{SECRET}@/run/redis.sock?db=4", "unix:///run/redis.sock?db=4"),
        (f"valkey://:{SECRET}[@host", "redis://host:6379/0"),
        ("valkeys://host?ssl=true&family=0", "rediss://host:6379/0"),
        ("redis://?host=cache&port=7000", "redis://cache:7000/0"),
        (f"Redis+Sentinel://:{SECRET}@a,[::1]:5000/My%20Set/2", "redis+sentinel://a:26379,[::1]:5000/My Set/2"),
        (f"rediss+sentinel://a/jobs?sentinel_password={SECRET}", "rediss+sentinel://a:26379/jobs/0"),
        (f"valkey+cluster://u:{SECRET}@a:7000, b/", "redis+cluster://a:7000,b:6379/0"),
        ("unix:///run/redis@main/socket", "unix:///run/redis@main/socket?db=0"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown):
    assert str(store_from_url(url)) == shown


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        *((f"redis://user:{SECRET}{mark}{SECRET}@host/0", "percent-encode") for mark in "/?#\N{ACCOUNT OF}"),
        *((f"redis://{SECRET}:123{mark}{SECRET}@host", "percent-encode") for mark in "/?#"),
        (f"redis://:{SECRET}", "percent-encode"),
        (f"unix://:a@/{SECRET}@/socket", "percent-encode"),
        (f"redis://:{SECRET}@host/jobs", "6379/0"),
        (f"redis://:{SECRET}@host?db=first", "malformed"),
        (f"redis://host?password=a&{SECRET}=b", "Check the names"),
        (f"rediss://:{SECRET}@host?ssl_cert_reqs=maybe", "none, optional or required"),
        (f"redis://:{SECRET}@host?ssl_cert_reqs=none", "Start it with rediss://"),
        (f"rediss://:{SECRET}@host?ssl_ca_certs=/no/ca.pem", "ssl_ca_certs names the file '/no/ca.pem'"),
        (f"redis://:{SECRET}@host?pool_size=5", "the option 'pool_size'"),
        (f"redis://:{SECRET}@a,b", r"needs \+sentinel or \+cluster"),
        (f"redis://host:6380,password={SECRET},ssl=True", "malformed"),
        (f"redis+socket://:{SECRET}@/run/redis.sock", "unix:///path"),
        (f"redis+sentinel://:{SECRET}@host", "names no service"),
        (f"redis+sentinel://user:1/{SECRET}@host", "percent-encode"),
        (f"sentinel://:{SECRET}@a:26379;sentinel://:{SECRET}@b:26379", r"as redis\+sentinel://"),
        (f"redis+cluster://:{SECRET}@host/1", "only database 0"),
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url, remedy):
    with pytest.raises(ConfigurationError, match=remedy) as caught:
        store_from_url(url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "written",
    [
        "valkey://127.0.0.1:{port}",
        "unix://{folder}/socket",
        "valkeys://{name}:{tls_port}?ssl_ca_certs={pem}",
        "rediss://127.0.0.1:{tls_port}?ssl_cert_reqs=CERT_NONE",
        "rediss://127.0.0.1:{tls_port}?ssl_ca_certs={pem}&ssl_check_hostname=false",
    ],
)
async def test_a_url_connects(written, server):
    assert await connects(written.format(**vars(server), name=NAME, pem=certificate(server)))


async def test_a_self_signed_certificate_is_refused_with_the_options_that_accept_it(server):
    with pytest.raises(ConfigurationError, match=r"self.signed.*ssl_ca_certs=.*ssl_cert_reqs=none"):
        await connects(f"rediss://{NAME}:{server.tls_port}")


async def test_a_trusted_certificate_for_another_host_is_refused(server):
    with pytest.raises(ConfigurationError, match="mismatch"):
        await connects(f"rediss://{OTHER_NAME}:{server.tls_port}?ssl_ca_certs={certificate(server)}")


async def test_a_sentinel_and_its_master_are_reached_over_tls(server):
    pem = certificate(server)
    with Watcher(server, tls=pem) as watcher:
        options = f"ssl_ca_certs={pem}&ssl_check_hostname=false"
        assert await connects(f"rediss+sentinel://{NAME}:{watcher.tls_port}/{SERVICE}?{options}")


async def test_the_sentinels_have_a_password_of_their_own(guarded_sentinel):
    assert await connects(f"{guarded_sentinel}?sentinel_password=other-{SECRET}")


@pytest.mark.parametrize("query", ["", f"?sentinel_password={SECRET}"])
async def test_a_sentinel_that_refuses_the_login_names_the_option_and_no_password(guarded_sentinel, query):
    with pytest.raises(Exception, match="sentinel_password=") as caught:
        await connects(guarded_sentinel + query)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
