"""The record that a decorator leaves on a function, for discovery to find."""

import inspect
from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from fastapi_cron._injection.plan import ATTRIBUTE
from fastapi_cron._jobs.rule import Kind

_METHODS = frozenset([MethodType, staticmethod, classmethod])


class Mark(NamedTuple):
    """One decorator's arguments. `kind` is `None` for `@task`."""

    kind: Kind | None
    expression: str
    options: Mapping[str, Any]


def underlying(function: Any) -> Any:
    """The function inside a bound, static or class method."""
    return function.__func__ if type(function) in _METHODS else function


def marks_of(function: object) -> tuple[Mark, ...]:
    """A function's marks, topmost decorator first."""
    function = underlying(function)
    # getattr is safe only on plain functions: lazy proxies and mocks return something for any attribute.
    lookup = getattr if type(function) is FunctionType else inspect.getattr_static
    marks: tuple[Mark, ...] = lookup(function, ATTRIBUTE, ())
    # dishka's @inject does not copy the attributes of the function that it wraps.
    return marks or getattr(lookup(function, "__dishka_orig_func__", None), ATTRIBUTE, ())


def add_mark(function: object, mark: Mark) -> None:
    """Record one more decorator on a function. Decorators apply from the bottom up, so it goes first."""
    setattr(underlying(function), ATTRIBUTE, (mark, *marks_of(function)))
