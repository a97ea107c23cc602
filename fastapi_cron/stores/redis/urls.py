"""Reading a Redis URL. Errors never quote the URL, because any part of a malformed URL may be the password."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis import RedisError
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import parse_url

from fastapi_cron.errors import ConfigurationError

# The engine bounds each call in time. An old server's refusal of the RESP3 greeting would quote the password.
DEFAULTS = {"protocol": 2, "socket_timeout": None}


def read_url(url: str) -> dict[str, Any]:
    """Turn a URL into the options of a redis-py connection pool."""
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in ("redis", "rediss", "unix"):
        raise ConfigurationError(
            "a Redis URL starts with redis://, rediss:// or unix://. "
            "For Sentinel or Cluster, pass your own client: RedisStore(client)."
        )
    options = _parse(f"{scheme}://{rest}")
    if options is None:
        raise ConfigurationError(
            "the Redis URL is malformed. Write redis://user:password@host:6379/0?option=value or unix:///path, and "
            "percent-encode any of / ? # @ [ ] in the password or an option, as urllib.parse.quote(text, safe='') does."
        )
    if scheme != "rediss" and any(name.startswith("ssl") for name in options):
        raise ConfigurationError("the Redis URL has an ssl option, but does not use TLS. Start it with rediss://.")
    if "ssl_cert_reqs" in options:
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    if not _accepted(options):
        raise ConfigurationError(
            "redis-py does not accept an option after the ? of the Redis URL. Check the names and values against "
            "those of redis.asyncio.Connection; ssl_cert_reqs is none, optional or required."
        )
    return options


def _parse(url: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        # An unescaped password would be cut short and taken for the host, the port or the path, which are shown.
        if parts.scheme == "unix":
            sound = bool(parts.path) and (not parts.netloc or (parts.netloc.endswith("@") and "@" not in parts.path))
        else:
            sound = bool(re.fullmatch(r"/*\d*/*", parts.path)) and "@" not in parts.query
        if sound and "#" not in url:
            return DEFAULTS | parse_url(url)
    return None


def _accepted(options: dict[str, Any]) -> bool:
    with suppress(TypeError, ValueError, AttributeError, RedisError):
        return bool(ConnectionPool(**options).make_connection())  # type: ignore[no-untyped-call]
    return False
