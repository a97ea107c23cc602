"""The objects in which apps keep a URL, such as pydantic's `PostgresDsn`."""

import re
from typing import Any, Protocol

from pydantic import AnyUrl, MongoDsn, PostgresDsn, Secret, SecretStr


class SQLAlchemyURL(Protocol):
    """SQLAlchemy's `URL`, which is not imported because SQLAlchemy is optional."""

    def render_as_string(self, hide_password: bool = ...) -> str:
        """The URL as text."""


StoreURL = str | AnyUrl | PostgresDsn | MongoDsn | SecretStr | Secret[Any] | SQLAlchemyURL


def unwrap_url(value: object) -> Any:
    """Return the text of a `StoreURL`, including its password. Any other value is returned as it is."""
    if isinstance(value, SecretStr | Secret):
        value = value.get_secret_value()
    if isinstance(value, MongoDsn):
        # pydantic adds the default port, which an SRV address must not have.
        return re.sub(r"^(mongodb\+srv://[^/?]*):27017(?=[/?]|$)", r"\1", str(value))
    if isinstance(value, AnyUrl | PostgresDsn):
        return str(value)
    # Looked up on the class, because a MongoDB client has an attribute of every name.
    render = getattr(type(value), "render_as_string", None)
    return render(value, hide_password=False) if render else value
