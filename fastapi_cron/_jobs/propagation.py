"""Context variables that are saved when a run is enqueued, and restored for each of its attempts."""

from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from pydantic import ConfigDict, JsonValue, TypeAdapter
from pydantic_core import from_json

from fastapi_cron._jobs.arguments import MAX_DEPTH
from fastapi_cron.errors import ArgumentError

MAX_SIZE = 16 * 1024
_UNSET = object()
_SAVED = TypeAdapter(
    dict[str, tuple[Literal["json"], JsonValue] | tuple[Literal["uuid"], UUID]],
    config=ConfigDict(ser_json_inf_nan="constants"),
)


@dataclass(frozen=True)
class Computed:
    """Use it as a propagated variable's default, to save what `compute` returns. `None` saves nothing."""

    compute: Callable[[], JsonValue]

    def get(self, unset: object, /) -> object:
        """The value to save, or `unset`. It mirrors `ContextVar.get`."""
        return unset if (value := self.compute()) is None else value


class Propagation:
    """Saves and restores a set of context variables, by their names."""

    def __init__(self, variables: Iterable[ContextVar[Any]]) -> None:
        self.variables = {variable.name: variable for variable in variables}
        self._sources = {name: _source(variable) for name, variable in self.variables.items()}

    def capture(self) -> str:
        """The variables that are set in the current context, as JSON. The text is empty if none is."""
        if not self._sources:
            return ""
        values = {name: value for name, source in self._sources.items() if (value := source.get(_UNSET)) is not _UNSET}
        if not values:
            return ""
        if (text := _write(values)) is None:
            name = next(name for name in values if _write({name: values[name]}) is None)
            raise ArgumentError(
                f"propagate: {name!r} must hold JSON data or a UUID, nested at most {MAX_DEPTH - 1} levels deep. "
                "Propagate an id instead."
            )
        if len(text) > MAX_SIZE:
            raise ArgumentError("propagate: the values are over the limit of 16 KiB. Propagate an id instead.")
        return text

    def restore(self, text: str) -> None:
        """Set the saved values in the current context."""
        for name, (_, value) in _SAVED.validate_json(text).items():
            if name in self.variables:
                self.variables[name].set(value)


def _write(values: dict[str, object]) -> str | None:
    """The values as JSON, or `None` if they could not be read back."""
    tagged = {name: ("uuid" if isinstance(value, UUID) else "json", value) for name, value in values.items()}
    try:
        data = _SAVED.dump_json(_SAVED.validate_python(tagged))
        from_json(data)
    except ValueError:
        return None
    return data.decode()


def _source(variable: ContextVar[Any]) -> ContextVar[Any] | Computed:
    try:
        default = Context().run(variable.get)
    except LookupError:
        return variable
    return default if isinstance(default, Computed) else variable
