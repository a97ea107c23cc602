"""Context variables that follow a run from where it was enqueued."""

from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from pydantic import JsonValue, TypeAdapter, ValidationError

from fastapi_cron.errors import ArgumentError

MAX_SIZE = 16 * 1024
_UNSET = object()
_SAVED = TypeAdapter(dict[str, tuple[Literal["json"], JsonValue] | tuple[Literal["uuid"], UUID]])


@dataclass(frozen=True)
class Computed:
    """As a propagated variable's default: what is saved is the answer of `compute`, unless that is `None`."""

    compute: Callable[[], JsonValue]

    def get(self, unset: object, /) -> object:
        """The value to save."""
        return unset if (value := self.compute()) is None else value


class Propagation:
    """Saves and restores a set of context variables, by their names."""

    def __init__(self, variables: Iterable[ContextVar[Any]]) -> None:
        self.variables = {variable.name: variable for variable in variables}
        self._sources = {name: _source(variable) for name, variable in self.variables.items()}

    def capture(self) -> str:
        """The values that are set here, as JSON; or nothing."""
        if not self.variables:
            return ""
        values = {
            name: ("uuid" if isinstance(value, UUID) else "json", value)
            for name, source in self._sources.items()
            if (value := source.get(_UNSET)) is not _UNSET
        }
        if not values:
            return ""
        try:
            text = _SAVED.dump_json(_SAVED.validate_python(values)).decode()
        except ValidationError as error:
            name = error.errors()[0]["loc"][0]
            raise ArgumentError(
                f"propagate: {name!r} must hold JSON data or a UUID. Propagate an id instead."
            ) from None
        if len(text) > MAX_SIZE:
            raise ArgumentError("propagate: the values are over the limit of 16 KiB. Propagate an id instead.")
        return text

    def restore(self, text: str) -> None:
        """Set the saved values in the current context."""
        for name, (_, value) in _SAVED.validate_json(text).items():
            if name in self.variables:
                self.variables[name].set(value)


def _source(variable: ContextVar[Any]) -> ContextVar[Any] | Computed:
    try:
        default = Context().run(variable.get)
    except LookupError:
        return variable
    return default if isinstance(default, Computed) else variable
