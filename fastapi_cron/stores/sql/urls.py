"""Reading a database URL without ever repeating its password."""

import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from fastapi_cron.errors import ConfigurationError

MALFORMED = (
    "the database URL is malformed. Write it as postgresql://user:password@host:5432/database or mysql://..., "
    "with any @ in the password or the query as %40."
)


def parse_url(text: str) -> URL:
    """The parts of a URL. One that could be read in two ways is refused, as its host might be part of a password."""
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
    """The URL without its password, and without its query, which may hold one."""
    return URL.create(url.get_backend_name(), url.username, None, url.host, url.port, url.database).render_as_string()


def options_of(url: URL) -> dict[str, str]:
    """The URL's query, with names in one spelling: `SSL-Mode` is `ssl_mode`."""
    return {name.lower().replace("-", "_"): ",".join(values) for name, values in url.normalized_query.items()}
