"""What a decorator leaves on a function."""

import inspect
from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from fastapi_cron._injection.plan import ATTRIBUTE
from fastapi_cron._jobs.rule import Kind

_METHODS = frozenset([MethodType, staticmethod, classmethod])


class Mark(NamedTuple):
    """One decorator's arguments. A task has no `kind`."""

    kind: Kind | None
    expression: str
    options: Mapping[str, Any]


def underlying(function: Any) -> Any:
    """The function inside a bound, static or class method."""
    return function.__func__ if type(function) in _METHODS else function


def marks_of(function: object) -> tuple[Mark, ...]:
    """A function's marks, topmost decorator first."""
    function = underlying(function)
    # Other objects are not asked, since lazy proxies and mocks answer to any attribute.
    lookup = getattr if type(function) is FunctionType else inspect.getattr_static
    return lookup(function, ATTRIBUTE, ())


def add_mark(function: object, mark: Mark) -> None:
    """Put a mark above those that the function has."""
    setattr(underlying(function), ATTRIBUTE, (mark, *marks_of(function)))
