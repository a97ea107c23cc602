"""Translates the options of a PostgreSQL URL, which may have been written for any client, into asyncpg's."""

import os
import re
import ssl
from dataclasses import dataclass
from typing import Any

from sqlalchemy import URL

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.addresses import Host, check_files
from fastapi_cron.stores.sql.urls import PRISMA_OPTIONS, choose, hosts_of, options_of, tls_context

IGNORED = (
    *("connect_timeout", "fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni"),
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("pgbouncer", "prepare_threshold", "prepared_statement_cache_size", "statement_cache_size", *PRISMA_OPTIONS),
    *("supa", "uselibpqcompat", "workaround"),
)
"""Options for other clients. asyncpg would send them to the server, which would refuse the connection."""
UNMET_DEMANDS = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}
"""libpq's security options that asyncpg lacks, each with the values that demand nothing."""
VARIABLES = ("channel_binding", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", *UNMET_DEMANDS)
"""The options whose defaults come from libpq's variables, such as PGSSLMODE."""
FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
OWN_AUTHORITY = "~/.postgresql/root.crt"
SSL_MODES = {
    **{mode: mode for mode in ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")},
    **dict.fromkeys(("true", "1", "required", "no-verify"), "require"),
    **dict.fromkeys(("false", "0"), "disable"),
}
SEARCH_PATH = re.compile(r"(?i)(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)+)")
USE_PSYCOPG = "give SQLStore an async engine on psycopg, which supports it"


@dataclass(frozen=True, repr=False)
class Address:
    """Where a PostgreSQL server is, and how to connect to it."""

    hosts: list[Host]
    options: dict[str, str]
    """The query of asyncpg's own URL. asyncpg sends the options that it does not know to the server, as settings."""
    arguments: dict[str, Any]
    """Further arguments of `asyncpg.connect`."""
    search_path: str
    pool_mode: str
    channel_binding: bool

    def options_without_search_path(self) -> dict[str, str]:
        """Return the options for a pooler that refuses to be sent a search path."""
        others = SEARCH_PATH.sub("", self.options.get("options", "")).strip()
        options = self.options | {"options": others, "search_path": ""}
        return {name: value for name, value in options.items() if value}


def read_address(url: URL) -> Address:
    """Check the URL's options. One that demands security is either met or refused, and never ignored."""
    options = {name: value for name, value in options_of(url).items() if name not in ("host", "port", *IGNORED)}
    hosts = hosts_of(url)
    if socket := options.pop("unix_sock", ""):  # This is pg8000's name, which Cloud SQL's examples use.
        hosts = [(socket, 0)]
    _translate_ssl_options(options)
    for name in VARIABLES:
        # A service file outranks the variables, and asyncpg reads its ssl options.
        if (value := os.environ.get(_variable(name))) and not ("service" in options and name in ("sslmode", *FILES)):
            options.setdefault(name, value)
    for name, harmless in UNMET_DEMANDS.items():
        if name in options and options.pop(name).lower() not in harmless:
            raise ConfigurationError(
                f"the store's driver, asyncpg, cannot enforce {name} (or {_variable(name)}). "
                f"Write sslmode=verify-full in its place, or {USE_PSYCOPG}."
            )
    binding = choose(options, "channel_binding", {mode: mode for mode in ("disable", "prefer", "require")}) == "require"
    pool_mode = choose(options, "pool_mode", {mode: mode for mode in ("session", "transaction")})
    options.pop("channel_binding", None)
    options.pop("pool_mode", None)
    if binding and any(name.startswith("/") for name, _ in hosts):
        raise ConfigurationError("channel_binding=require needs TLS, which a Unix socket lacks. Remove the option.")
    context = _settle_tls(options, binding)
    arguments = {"user": url.username, "password": url.password, "database": url.database or None, "ssl": context}
    if schema := options.pop("schema", ""):  # Prisma's option.
        options["search_path"] = '"{}"'.format(schema.replace('"', '""'))
    in_options = [re.sub(r"\\(.)", r"\1", path) for path in SEARCH_PATH.findall(options.get("options", ""))]
    search_path = options.get("search_path") or "".join(in_options[-1:])
    return Address(hosts, options, arguments, search_path, pool_mode, binding)


def _variable(option: str) -> str:
    return f"PG{option.replace('_', '').upper()}"


def _translate_ssl_options(options: dict[str, str]) -> None:
    """Replace other clients' options for TLS with libpq's."""
    if "sslidentity" in options:
        raise ConfigurationError("sslidentity is not supported. Give the client's PEM files as sslcert and sslkey.")
    if "sslaccept" in options and "sslcert" in options and "sslkey" not in options:
        options.setdefault("sslrootcert", options.pop("sslcert"))  # In Prisma's URLs, it is the server's authority.
    modes = [choose(options, name, SSL_MODES) for name in ("sslmode", "ssl_mode", "ssl")]
    modes.append(choose(options, "requiressl", {"1": "require", "0": ""}))
    if choose(options, "sslaccept", {"strict": "strict", "accept-invalid-certs": ""}):
        modes.insert(0, "verify-full")
    for name in ("sslmode", "ssl_mode", "ssl", "requiressl", "sslaccept"):
        options.pop(name, None)
    if any(modes):
        options["sslmode"] = next(filter(None, modes))


def _settle_tls(options: dict[str, str], channel_binding: bool) -> ssl.SSLContext | None:
    """Set the `sslmode`. If the system's authorities are to be trusted, which asyncpg cannot do, return a context."""
    mode = choose(options, "sslmode", SSL_MODES)
    system = options.get("sslrootcert", "").lower() == "system"
    if system:
        del options["sslrootcert"]
    if mode == "disable" and channel_binding:
        raise ConfigurationError("channel_binding=require needs TLS. Remove either it or sslmode=disable.")
    if mode == "disable":
        return None
    # Channel binding proves that nobody is between us and the server. asyncpg can prove that only by the certificate.
    # A public authority signs anyone's certificate, so with the system's authorities the host's name must match too.
    if channel_binding or system:
        mode = options["sslmode"] = "verify-full"
    options |= {name: os.path.expanduser(options[name]) for name in FILES if name in options}
    check_files(options, *(FILES if mode in ("require", "verify-ca", "verify-full") else ["sslcert"]))
    has_authority = options.keys() & {"sslrootcert", "service"} or os.path.isfile(os.path.expanduser(OWN_AUTHORITY))
    if (has_authority and not system) or not mode.startswith("verify"):
        return None
    if mode == "verify-ca":
        raise ConfigurationError(
            "sslmode=verify-ca needs sslrootcert=/path/to/the/authority.pem. "
            "For a certificate from a public authority, write sslmode=verify-full instead."
        )
    return _system_context(options)


def _system_context(options: dict[str, str]) -> ssl.SSLContext:
    if unmet := options.keys() & {"sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version"}:
        raise ConfigurationError(f"{min(unmet)} needs an authority's file. Add sslrootcert=/path/to/the/authority.pem.")
    context = tls_context(options, "sslrootcert", "sslcert", "sslkey")
    context.set_alpn_protocols(["postgresql"])  # The server demands this with sslnegotiation=direct.
    return context
