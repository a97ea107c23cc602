"""Parses database URLs, and keeps their passwords out of errors and logs."""

import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from fastapi_cron.errors import ConfigurationError

MALFORMED = (
    "the database URL is malformed. Write it as postgresql://user:password@host:5432/database or mysql://..., "
    "with any @ in the password or the query as %40."
)


def parse_url(text: str) -> URL:
    """Parse a URL. An ambiguous URL is refused, because what looks like its host might be part of a password."""
    scheme, _, rest = text.strip().partition("://")
    login, at, address = rest.rpartition("@")
    if re.search(r"@.*[/?]|^[^:]*(:\d+)?/.*\?.*=", login):
        raise ConfigurationError(MALFORMED)
    try:
        url = make_url(f"{scheme.lower()}://{login.replace('@', '%40')}{at}{address}")
    except (ArgumentError, ValueError):
        url = None  # Raised outside the handler, so that no traceback quotes the URL.
    if url is None or not 0 <= (url.port or 0) < 65536:
        raise ConfigurationError(MALFORMED)
    return url


def describe_url(url: URL) -> str:
    """Return the URL without its password, and without its query, which may also hold a password."""
    return URL.create(url.get_backend_name(), url.username, None, url.host, url.port, url.database).render_as_string()


def options_of(url: URL) -> dict[str, str]:
    """Return the URL's query options with normalised names: `SSL-Mode` becomes `ssl_mode`."""
    return {name.lower().replace("-", "_"): ",".join(values) for name, values in url.normalized_query.items()}
