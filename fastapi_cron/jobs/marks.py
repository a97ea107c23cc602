"""What a decorator leaves on a function."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastapi_cron.jobs.rule import Kind

ATTRIBUTE = "__fastapi_cron__"


class Mark(NamedTuple):
    """One decorator's arguments. A task has no `kind`."""

    kind: Kind | None
    expression: str
    options: Mapping[str, Any]


def underlying(function: Any) -> Any:
    """The function inside a bound, static or class method."""
    return (
        function.__func__
        if inspect.ismethod(function) or isinstance(function, staticmethod | classmethod)
        else function
    )


def marks_of(function: object) -> tuple[Mark, ...]:
    """A function's marks, topmost decorator first."""
    # Static lookup, since lazy proxies and mocks answer to any attribute.
    function = underlying(function)
    attributes = function.__dict__ if inspect.isfunction(function) else None
    marks = attributes.get(ATTRIBUTE) if attributes is not None else inspect.getattr_static(function, ATTRIBUTE, None)
    return marks or ()


def add_mark(function: object, mark: Mark) -> None:
    """Put a mark above those that the function has."""
    setattr(underlying(function), ATTRIBUTE, (mark, *marks_of(function)))
