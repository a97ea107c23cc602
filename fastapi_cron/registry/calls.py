"""The types that let a checker match a call's arguments to its job."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

JobRef = str | Callable[..., Any]
"""A job's name, or its function or method."""


class Method(Protocol[P, R]):
    """A method read from its class, such as `Reports.email`. The parameter named `self` sets it apart."""

    def __call__(method, /, self: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...
