"""Translates the options of a MySQL URL, which may have been written for any client, into asyncmy's."""

import ipaddress
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import URL

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.addresses import check_files, name_option
from fastapi_cron.stores.sql.urls import PRISMA_OPTIONS, choose, hosts_of, options_of, tls_context

MODES = ("disabled", "preferred", "required", "verify-ca", "verify-identity")
"""The TLS modes, from the weakest to the strictest."""
MODE_NAMES = {
    **{mode: mode for mode in MODES},
    **dict.fromkeys(("disable", "false", "0"), "disabled"),
    "prefer": "preferred",
    **dict.fromkeys(("require", "skip-verify", '{"rejectunauthorized":false}'), "required"),
    **dict.fromkeys(("verify-full", "true", "1", '{"rejectunauthorized":true}'), "verify-identity"),
}
MODE_OPTIONS = ("ssl_mode", "sslmode", "ssl", "tls")
DEMANDS = {
    "sslaccept": {"strict": "verify-identity", "accept-invalid-certs": "required"},
    "ssl_verify_cert": {"true": "verify-ca", "false": ""},
    "ssl_verify_identity": {"true": "verify-identity", "false": ""},
}
"""Prisma's and PyMySQL's options, and the least mode that each of their values demands."""
ALIASES = {"socket": "unix_socket", "socketpath": "unix_socket", "sslcert": "ssl_ca"}
"""Prisma's and Node.js's names. In Prisma's URLs, `sslcert` is the server's authority."""
FILES = ("ssl_ca", "ssl_cert", "ssl_key")
IGNORED = ("charset", "connect_timeout", "reconnect", *PRISMA_OPTIONS)


@dataclass(frozen=True, repr=False)
class Address:
    """Where a MySQL server is, and how to connect to it."""

    arguments: dict[str, Any]
    """The arguments of `asyncmy.connect`, except `ssl`."""
    mode: str
    context: ssl.SSLContext


def read_address(url: URL) -> Address:
    """Check the URL's options. Any that is not known is refused, because it might demand security."""
    options = {ALIASES.get(name, name): value for name, value in options_of(url).items()}
    (host, port), *others = hosts_of(url)
    if others:
        raise ConfigurationError("a MySQL URL takes one host. Name the primary, or a proxy that follows it.")
    if not url.database:
        raise ConfigurationError("the URL names no database. Write it as mysql://user:password@host/database.")
    if unknown := options.keys() - {*MODE_OPTIONS, *DEMANDS, *FILES, *IGNORED, "unix_socket"}:
        raise ConfigurationError(
            f"the store does not support {name_option(min(unknown), ' '.join(options))} in the URL. It takes ssl-mode, "
            "ssl_ca, ssl_cert, ssl_key and unix_socket. For any other, give SQLStore an AsyncEngine."
        )
    mode = _tls_mode(options, host)
    verify = mode.startswith("verify")
    check_files(options, *(FILES if verify else FILES[1:]))
    context = tls_context(options, "ssl_ca", "ssl_cert", "ssl_key", verify=verify)
    context.check_hostname = mode == "verify-identity"
    arguments = {
        "host": host or "localhost",
        "port": port or 3306,
        "unix_socket": options.get("unix_socket"),
        "user": url.username,
        "password": (url.password or "").encode(),
        "database": url.database,
    }
    return Address(arguments, mode, context)


def _tls_mode(options: Mapping[str, str], host: str) -> str:
    named = [mode for name in MODE_OPTIONS if (mode := choose(options, name, MODE_NAMES))]
    demanded = [mode for name, meanings in DEMANDS.items() if (mode := choose(options, name, meanings))]
    if named or demanded:
        mode = max([*named[:1], *demanded], key=MODES.index)
    elif "ssl_ca" in options:
        # A certificate rarely lists an IP address. A name is checked, because ssl_ca may hold public authorities.
        mode = "verify-ca" if _is_ip_address(host) else "verify-identity"
    else:
        mode = "preferred"
    # Like MySQL's own client, use TLS on a Unix socket only when it is demanded.
    return "disabled" if mode == "preferred" and "unix_socket" in options else mode


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
