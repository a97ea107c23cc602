"""What lets a route return the registry's dataclasses as they are."""

from inspect import getdoc
from typing import Any

from pydantic import ConfigDict, with_config


def _describe(schema: dict[str, Any], cls: type) -> None:
    schema["description"] = getdoc(cls)


documented = with_config(ConfigDict(use_attribute_docstrings=True, json_schema_extra=_describe))
"""Puts the docstrings of a dataclass and of its fields into the OpenAPI schema."""
