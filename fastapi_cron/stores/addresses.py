"""What the URLs of several stores have in common: lists of hosts, options and certificates."""

import os
import re
import ssl
from collections.abc import Iterable, Mapping

from fastapi_cron._util.text import label
from fastapi_cron.errors import ConfigurationError

Host = tuple[str, int]
"""A name, an IP address or a socket's path, and a port. The port is zero if none was given."""


def read_hosts(text: str) -> list[Host]:
    """Read a list such as `a:5432,[::1],/run/socket`. Raises a `ValueError` that does not quote the text."""
    hosts = []
    for item in map(str.strip, text.split(",")):
        if item.startswith("/") or (item.count(":") > 1 and re.fullmatch(r"(?i)[\da-f:.]+(%\w+)?", item)):
            hosts.append((item, 0))
            continue
        parts = re.fullmatch(r"(?:\[([^\]]+)\]|([^\s:;=@\[\]]*))(?::(\d{0,5}))?", item)
        if not parts or (port := int(parts[3] or 0)) > 65535 or (not item and "," in text):
            raise ValueError("not a list of hosts")
        hosts.append((parts[1] or parts[2], port))
    return hosts


def show_hosts(hosts: Iterable[Host]) -> str:
    """Write hosts as a URL lists them."""
    names = ((f"[{name}]" if ":" in name and not name.startswith("/") else name, port) for name, port in hosts)
    return ",".join(f"{name}:{port}" if port else name for name, port in names)


def name_option(name: str, query: str) -> str:
    """Name an option in an error, unless the query has a password, whose unescaped `&` may have begun that name."""
    return "an option" if "password" in query.lower() else f"the option '{label(name)}'"


def check_files(options: Mapping[str, str], *names: str) -> None:
    """Refuse any of these options that names a missing file. The `ssl` module's own error names no file."""
    for name in names:
        if name in options and not os.path.isfile(options[name]):
            raise ConfigurationError(
                f"{name} names the file '{label(options[name])}', which does not exist. Give the full path of the file."
            )


def certificate_fault(error: BaseException | None) -> str | None:
    """Return why the server's certificate was rejected, if that is what led to a driver's error."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"the server's certificate was rejected ({error.verify_message.rstrip('.')})."
        error = error.__cause__ or error.__context__
    return None
