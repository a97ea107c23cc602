"""Reading a Redis URL. Errors never quote the URL, because any part of a malformed URL may be the password."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import RedisError
from redis.asyncio import ConnectionPool, SSLConnection
from redis.asyncio.connection import parse_url

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.addresses import Host, check_files, name_option, read_hosts, show_hosts

# The engine bounds each call in time. An old server's refusal of the RESP3 greeting would quote the password.
DEFAULTS = {"protocol": 2, "socket_timeout": None}
SCHEME = re.compile(r"(?:redis|valkey)(?P<tls>s?)(?:\+(?P<kind>sentinel|cluster))?|(?P<unix>unix)")
FORMS = (
    "Write redis://host:6379/0, redis+sentinel://host1:26379,host2:26379/service/0, "
    "redis+cluster://host1:6379,host2:6379 or unix:///path. For TLS, write rediss in place of redis."
)
MALFORMED = (
    "the Redis URL is malformed. Put any login before the host, as user:password@, and percent-encode any of "
    f"/ ? # @ [ ] in the password or an option, as urllib.parse.quote(text, safe='') does. {FORMS}"
)
LOGIN = ("username", "password")


@dataclass(frozen=True)
class Address:
    """What a URL says about where the server is."""

    options: Mapping[str, Any] = field(repr=False)
    """The options of a redis-py connection pool."""
    hosts: list[Host]
    kind: str = ""
    """Either "sentinel" or "cluster", if the URL's scheme says so."""
    service: str = ""
    sentinel_login: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def tls(self) -> bool:
        """Whether connections use TLS."""
        return self.options.get("connection_class") is SSLConnection

    def __str__(self) -> str:
        database = self.options.get("db", 0)
        if "path" in self.options:
            return f"unix://{self.options['path']}?db={database}"
        scheme = "+".join(filter(None, ["rediss" if self.tls else "redis", self.kind]))
        return "/".join(filter(None, [f"{scheme}://{show_hosts(self.hosts)}", self.service, str(database)]))


def read_url(url: str) -> Address:
    """Check a URL, and return its address."""
    written, _, rest = url.strip().partition("://")
    if not (scheme := SCHEME.fullmatch(written.lower())):
        raise ConfigurationError(f"the Redis URL has an unknown scheme. {FORMS}")
    kind = scheme["kind"] or ""
    parsed = None
    with suppress(ValueError):
        parsed = _parse_socket(rest) if scheme["unix"] else _parse_hosts(f"redis{scheme['tls']}", kind, rest)
    if parsed is None or "#" in url:
        raise ConfigurationError(MALFORMED)
    options, hosts, service = parsed
    if len(hosts) > 1 and not kind:
        raise ConfigurationError(f"the Redis URL has several hosts, which needs +sentinel or +cluster. {FORMS}")
    if kind == "sentinel" and not service:
        raise ConfigurationError("the Sentinel URL names no service. Write redis+sentinel://host:26379/mymaster/0.")
    if kind == "cluster" and options.get("db"):
        raise ConfigurationError("a Redis Cluster has only database 0. Remove the number, and set a namespace instead.")
    query = rest.partition("?")[2]
    login = {name: options.pop(f"sentinel_{name}") for name in LOGIN if service and f"sentinel_{name}" in options}
    options.pop("family", None)  # It tells a Node.js client to try IPv6, which Python always does.
    _settle_tls(options, bool(scheme["tls"]))
    for name, value in options.items():
        if not _accepted({"connection_class": options.get("connection_class"), name: value}):
            raise ConfigurationError(
                f"redis-py does not accept {name_option(name, query)} of the Redis URL. Check the names and values "
                "against those of redis.asyncio.Connection; ssl_cert_reqs is none, optional or required."
            )
    return Address(DEFAULTS | options, hosts, kind, service, login)


def _parse_socket(rest: str) -> tuple[dict[str, Any], list[Host], str]:
    parts = urlsplit(f"unix://{rest}")
    if not parts.path or (parts.netloc and (not parts.netloc.endswith("@") or "@" in parts.path)):
        raise ValueError
    return dict(parse_url(f"unix://{rest}")), [], ""


def _parse_hosts(scheme: str, kind: str, rest: str) -> tuple[dict[str, Any], list[Host], str]:
    """Return the options, the hosts and the Sentinel service."""
    # The brackets are escaped because `urlsplit` refuses a list of IPv6 addresses.
    parts = urlsplit(f"//{rest.replace('[', '%5B').replace(']', '%5D')}")
    login, at, listed = parts.netloc.rpartition("@")
    service = ""
    database = parts.path
    if kind == "sentinel":
        service, _, database = parts.path.lstrip("/").partition("/")
    # An unescaped password would be cut short and taken for the host, the port or the path, which are shown.
    if not re.fullmatch(r"/*\d*/*", database) or "@" in service + parts.query:
        raise ValueError
    hosts = read_hosts(unquote(listed).lower())
    options = parse_url(f"{scheme}://{login}{at}{show_hosts(hosts[:1])}/{database}?{parts.query}")
    default_host = options.get("host", "localhost")
    default_port = int(options.get("port", 6379)) if not kind else {"sentinel": 26379, "cluster": 6379}[kind]
    return dict(options), [(host or default_host, port or default_port) for host, port in hosts], unquote(service)


def _settle_tls(options: dict[str, Any], tls: bool) -> None:
    if options.get("ssl", "").lower() == str(tls).lower():
        del options["ssl"]
    if not tls:
        if any(name.startswith("ssl") for name in options):
            raise ConfigurationError("the Redis URL has an ssl option, but does not use TLS. Start it with rediss://.")
        return
    check_files(options, "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
    options["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    # Left to itself, redis-py 5 would accept a trusted certificate that was issued for any other host.
    options["ssl_check_hostname"] = options["ssl_cert_reqs"] != "none" and options.get("ssl_check_hostname", True)


def _accepted(options: dict[str, Any]) -> bool:
    with suppress(TypeError, ValueError, AttributeError, RedisError):
        given = {name: value for name, value in options.items() if value is not None}
        return bool(ConnectionPool(**given).make_connection())  # type: ignore[no-untyped-call]
    return False
