"""A job's arguments and result, to JSON and back through its annotations."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from inspect import Parameter
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python
from typing_extensions import TypedDict

from fastapi_cron._util.text import clip, digest, printable, suggest
from fastapi_cron.errors import ArgumentError

MAX_SIZE = 1024 * 1024
_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_ANYTHING = TypeAdapter[Any](Any)


class Arguments:
    """What callers may pass to one signature. Its errors do not name the job, as jobs share it."""

    def __init__(
        self, parameters: Mapping[str, Parameter], injected: frozenset[str], returns: Callable[[], Any]
    ) -> None:
        self._injected, self._returns = injected, returns
        self._rest = next((each for each in parameters.values() if each.kind is Parameter.VAR_KEYWORD), None)
        self.parameters = {name: each for name, each in parameters.items() if each is not self._rest}
        self.required = frozenset(name for name, each in self.parameters.items() if each.default is Parameter.empty)
        types = {name: each.annotation for name, each in self.parameters.items()}
        self._opaque = frozenset(name for name in types if not _travels(types[name]))
        self._types = {name: types[name] for name in types if name not in self._opaque}
        self._exact = {name: types[name] for name in types if types[name] in (int, bool, str)}
        self.faults = [
            f"parameter {name!r} cannot travel as JSON. Inject it with Depends(...), or take an id instead."
            for name in sorted(self._opaque & self.required)
        ]

    def bind(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Give names to positional arguments."""
        names = [name for name, each in self.parameters.items() if each.kind is not Parameter.KEYWORD_ONLY]
        if len(args) > len(names):
            raise ArgumentError(f"it takes {len(names)} positional arguments, but {len(args)} were given.")
        if twice := kwargs.keys() & names[: len(args)]:
            raise ArgumentError(f"argument {min(twice)!r} was given twice.")
        return dict(zip(names, args, strict=False), **kwargs)

    def check_names(self, kwargs: Mapping[str, Any]) -> None:
        """Refuse unknown, injected and missing arguments."""
        if kwargs.keys() == self.required:
            return
        for name in kwargs.keys() - self.parameters.keys():
            if name in self._injected:
                raise ArgumentError(f"{name!r} is injected, so it is not the caller's to pass. Remove it.")
            if not self._rest:
                hint = suggest(str(name), self.parameters) or f" It takes {', '.join(self.parameters) or 'none'}."
                if name in ("delay", "at", "priority", "queue", "unique", "session"):
                    hint = f" To set the run's {name}, write registry.using({name}=...).enqueue(...)."
                raise ArgumentError(f"unknown argument {clip(repr(name), 80)}.{hint}")
        if not kwargs.keys() >= self.required:
            raise ArgumentError(f"missing argument {', '.join(map(repr, sorted(self.required - kwargs.keys())))}.")

    def encode(self, kwargs: Mapping[str, Any], *, coerce: bool = False) -> str:
        """JSON from which `decode` gives equal arguments. With `coerce`, text from settings is converted first."""
        self.check_names(kwargs)
        for name, value in kwargs.items():
            if self._exact.get(name) is not type(value) or not (
                value.isascii() if type(value) is str else abs(value) < 2**63
            ):
                break
        else:  # These can only arrive as they are, so reading them back would prove nothing.
            return _within_limit(to_json(dict(kwargs))).decode()
        if self._opaque and (opaque := self._opaque & kwargs.keys()):
            raise ArgumentError(f"argument {min(opaque)!r} cannot travel as JSON. Leave it out, or take an id instead.")
        try:
            valid = self._adapter.validator.validate_python(kwargs, by_name=True)
        except ValidationError as error:
            raise ArgumentError(explain(error)) from None
        return _pack(self._adapter, valid, valid if coerce else kwargs)

    def decode(self, text: str) -> dict[str, Any]:
        """The arguments in `text`. Raises `ArgumentError` if they do not fit this signature."""
        if text == "{}" and not self.required:
            return {}
        try:
            kwargs = _unpack(self._adapter, text)
        except ValidationError as error:
            raise ArgumentError(explain(error)) from None
        if not kwargs.keys() >= self.required:
            self.check_names(kwargs)
        return kwargs

    def fingerprint(self, text: str, name: str | None = None) -> str:
        """A short stand-in for the arguments in `text`, or for one of them. It is the same in every process."""
        try:
            kwargs = self.decode(text)
        except ArgumentError:  # A stored schedule's arguments have gone stale. Its run will say so.
            return ""
        return digest(_canonical(kwargs if name is None else kwargs.get(name, self.parameters[name].default)))

    def encode_result(self, value: object) -> str:
        """JSON for a job's return value, converted as for a response model. Raises `ArgumentError` if that fails."""
        adapter, wrapped = self._result_adapter, {"result": value}
        if self._result_type is Any:  # Without an annotation to rebuild it from, it is kept in its plain JSON form.
            return _pack(adapter, wrapped, None)
        if type(value) is not self._result_type:
            wrapped = _convert(adapter, wrapped)
        try:
            return _pack(adapter, wrapped, wrapped)
        except ArgumentError:
            # Validation lets a subclass of a model through. Going by way of plain data leaves the annotated fields.
            plain = adapter.serializer.to_python(wrapped, by_alias=False, round_trip=True, warnings=False)
            wrapped = _convert(adapter, plain)
            return _pack(adapter, wrapped, wrapped)

    def decode_result(self, text: str) -> Any:
        """The value in `text`. Raises `ValidationError` if the job's return annotation no longer fits it."""
        return _unpack(self._result_adapter, text)["result"]

    @cached_property
    def _adapter(self) -> TypeAdapter[dict[str, Any]]:
        return _adapter(self._types, **({"extra_items": self._rest.annotation} if self._rest else {}))

    @cached_property
    def _result_type(self) -> Any:
        annotation = self._returns()
        return annotation if _travels(annotation) else Any

    @cached_property
    def _result_adapter(self) -> TypeAdapter[dict[str, Any]]:
        return _adapter({"result": self._result_type})


def _adapter(types: Mapping[str, Any], **extra: Any) -> TypeAdapter[dict[str, Any]]:
    shape = cast(Any, TypedDict)("Arguments", dict(types), total=False, **(extra or {"closed": True}))
    # A bare TypedDict takes no config, and its own does not reach the serializer.
    return TypeAdapter(shape | None, config=_CONFIG)


def _travels(annotation: Any) -> bool:
    if annotation in (Any, int, str, float, bool):
        return True
    try:
        _adapter({"value": annotation})
    except (PydanticUserError, TypeError):
        return False
    return True


def _convert(adapter: TypeAdapter[dict[str, Any]], wrapped: dict[str, Any]) -> dict[str, Any]:
    try:
        values: dict[str, Any] = adapter.validator.validate_python(wrapped, from_attributes=True, by_name=True)
    except ValidationError as error:
        raise ArgumentError(f"{explain(error)} Return what the job's annotation says, or correct that.") from None
    return values


def _unpack(adapter: TypeAdapter[dict[str, Any]], text: str | bytes) -> dict[str, Any]:
    values: dict[str, Any] = adapter.validator.validate_json(text, by_name=True, by_alias=False)
    return values


def _pack(adapter: TypeAdapter[dict[str, Any]], values: dict[str, Any], given: Mapping[str, Any] | None) -> str:
    """Write `values` as JSON, and make sure that reading it gives back what was `given`."""
    # Leaving unset fields out preserves `model_fields_set`, but not a default that differs each time.
    for exclude_unset in (given is not None, False):
        try:
            data = adapter.serializer.to_json(
                values, by_alias=False, round_trip=True, exclude_unset=exclude_unset, warnings=False
            )
        except ValueError as error:
            raise ArgumentError(f"it cannot travel as JSON ({error}). Use plain data or a pydantic model.") from None
        _within_limit(data)
        if given is None:
            return data.decode()
        try:
            arrived = _unpack(adapter, data)
        except ValidationError as error:
            arrived, changed = {}, [str(error.errors()[0]["loc"][0])]
        else:
            changed = [name for name in given if name not in arrived or not _same(given[name], arrived[name])]
        if not changed:
            return data.decode()
    name, before, after = changed[0], type((given or {}).get(changed[0])), type(arrived.get(changed[0]))
    if name in arrived and before is not after:
        raise ArgumentError(
            f"{name!r} is of type {before.__name__}, but would arrive as {after.__name__}. "
            "Convert it, or annotate the job with its type."
        )
    raise ArgumentError(
        f"{name!r} would not arrive as it was given. Pass exactly the annotated type, "
        "with no secret or excluded field, or pass an id instead."
    )


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_SIZE:
        raise ArgumentError(f"{len(data):,} bytes is over the limit of 1 MiB. Store the data and pass its id.")
    return data


def _canonical(value: Any) -> str:
    """Text for a value that does not depend on the order of its sets and dicts."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        value = _ANYTHING.dump_python(value, warnings=False)
    if isinstance(value, dict):
        return str(sorted(map(_canonical, value.items())))
    if isinstance(value, set | frozenset):
        return str(sorted(map(_canonical, value)))
    if isinstance(value, list | tuple):
        return str(list(map(_canonical, value)))
    return repr(to_jsonable_python(value, fallback=repr, bytes_mode="hex"))


def _same(given: Any, arrived: Any) -> bool:
    """Equality, but true for NaN and for times in a repeated hour, which Python holds unequal to their copies."""
    if given == arrived:
        return True
    if type(given) is not type(arrived):
        return False
    if isinstance(given, datetime):
        return bool(given.isoformat() == arrived.isoformat())
    if isinstance(given, BaseModel):
        return all(_same(getattr(given, part), getattr(arrived, part)) for part in _MODEL_PARTS)
    if dataclasses.is_dataclass(given):
        return all(_same(getattr(given, each.name), getattr(arrived, each.name)) for each in dataclasses.fields(given))
    if isinstance(given, dict):
        return given.keys() == arrived.keys() and all(_same(given[key], arrived[key]) for key in given)
    if isinstance(given, list | tuple):
        return len(given) == len(arrived) and all(map(_same, given, arrived))
    return bool(given != given and arrived != arrived)


_MODEL_PARTS = ("__dict__", "__pydantic_extra__", "__pydantic_private__")


def explain(error: ValidationError) -> str:
    """Pydantic's first few complaints as a sentence, which quotes no value."""
    problems = (
        ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")]))
        for each in error.errors()[:5]
    )
    return printable(clip("; ".join(problems), 1000)) + "."


def json_object(text: str) -> dict[str, Any] | None:
    """The object in stored JSON, unless it is absent or damaged."""
    try:
        value = from_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
