"""Parses database URLs, and keeps their passwords out of errors and logs."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.addresses import Host, read_hosts, show_hosts

MALFORMED = (
    "the database URL is malformed. Write it as postgresql://user:password@host:5432/database or mysql://..., "
    "with any @ in the password or the query as %40."
)
PRISMA_OPTIONS = ("connection_limit", "pool_timeout", "socket_timeout", "max_idle_connection_lifetime")
"""These tune Prisma's own pool."""


class AddressError(ConnectionError):
    """The server cannot be used as its URL asks. At startup this is a `ConfigurationError`, and later an outage."""


def parse_url(text: str) -> URL:
    """Parse a URL. An ambiguous URL is refused, because what looks like its host might be part of a password."""
    scheme, _, rest = text.strip().partition("://")
    rest = rest.replace(f",{rest.partition('@')[0]}@", ",")  # pydantic repeats the login for each host.
    login, at, address = rest.rpartition("@")
    if re.search(r"@.*[/?]|^[^:]*(:\d+)?/.*\?.*=", login):
        raise ConfigurationError(MALFORMED)
    hosts = re.split("[/?]", address)[0]
    # SQLAlchemy's URL has room for one host, so a list goes where SQLAlchemy itself keeps one: in the query.
    listed = {"host": unquote(hosts)} if "," in hosts else {}
    address = address.removeprefix(hosts) if listed else address
    with suppress(ArgumentError, ValueError):  # Their messages quote the URL.
        url = make_url(f"{scheme.lower()}://{login.replace('@', '%40')}{at}{address}")
        return url.set(query={**listed, **url.query})
    raise ConfigurationError(MALFORMED)


def hosts_of(url: URL) -> list[Host]:
    """Return the hosts, if the URL names any. As in libpq, the options `host` and `port` override the URL's own."""
    options = options_of(url)
    with suppress(ValueError):
        hosts = read_hosts(options.get("host") or unquote(url.host or ""))
        ports = [int(port or 0) for port in options.get("port", str(url.port or 0)).split(",")]
        if all(0 <= port < 65536 for port in ports):
            pairs = zip(hosts, ports * len(hosts) if len(ports) == 1 else ports, strict=True)
            return [(name, own_port or port) for (name, own_port), port in pairs]
    raise ConfigurationError(MALFORMED)


def describe_url(url: URL) -> str:
    """Return the URL without its password, and without its query, which may also hold a password."""
    user = f"{quote(url.username, safe='')}@" if url.username else ""
    hosts = quote(show_hosts(hosts_of(url)), safe=":,[]")
    return f"{url.get_backend_name()}://{user}{hosts}" + (f"/{quote(url.database)}" if url.database else "")


def options_of(url: URL) -> dict[str, str]:
    """Return the URL's query options with normalised names: `SSL-Mode` becomes `ssl_mode`."""
    return {name.lower().replace("-", "_"): ",".join(values) for name, values in url.normalized_query.items()}


def choose(options: Mapping[str, str], name: str, meanings: Mapping[str, str]) -> str:
    """Return what an option's value means, however it is capitalised, or "" if the option is not given."""
    value = options.get(name, "").lower().replace("_", "-").replace(" ", "")
    if value and value not in meanings:
        raise ConfigurationError(f"the URL's {name} must be one of {', '.join(meanings)}.")
    return meanings.get(value, "")


def tls_context(
    options: Mapping[str, str], authority: str, certificate: str, key: str, *, verify: bool = True
) -> ssl.SSLContext:
    """Make a context from the files in the options of these names. It trusts the system's authorities by default."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif authority in options:
            context.load_verify_locations(options[authority])
        else:
            context.load_default_certs()
        if certificate in options:
            context.load_cert_chain(options[certificate], options.get(key), lambda: options.get("sslpassword", ""))
    except OSError as error:
        raise ConfigurationError(f"the URL's {authority}, {certificate} or {key} cannot be loaded: {error}") from None
    return context
