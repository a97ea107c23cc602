"""Converts a job's arguments and result to JSON and back, through the job's annotations."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, time
from functools import cached_property
from inspect import Parameter
from typing import Any, cast

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from fastapi_cron._jobs.fingerprints import fingerprint
from fastapi_cron._jobs.time_zones import add_zones, attributes_of, may_hold_zones, read_with_zones
from fastapi_cron._util.text import UNQUOTED_TIME, clip, printable, suggest
from fastapi_cron.errors import ArgumentError

MAX_SIZE = 1024 * 1024
MAX_DEPTH = 199
"""Pydantic reads 200 levels of JSON, and the object that names the values takes one of them."""

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class Arguments:
    """What callers may pass to one signature. Errors do not name the job, because several jobs may share it."""

    def __init__(
        self, parameters: Mapping[str, Parameter], injected: frozenset[str], returns: Callable[[], Any]
    ) -> None:
        self._injected = injected
        self._returns = returns
        self._rest = next((each for each in parameters.values() if each.kind is Parameter.VAR_KEYWORD), None)
        self.parameters = {name: each for name, each in parameters.items() if each is not self._rest}
        self.required = frozenset(name for name, each in self.parameters.items() if each.default is Parameter.empty)
        self._positional = [name for name, each in self.parameters.items() if each.kind is not Parameter.KEYWORD_ONLY]
        types = {name: each.annotation for name, each in self.parameters.items()}
        self._not_json = frozenset(name for name in types if not _fits_json(types[name]))
        self._types = {name: types[name] for name in types if name not in self._not_json}
        self._simple = {name: types[name] for name in types if types[name] in (int, bool, str)}
        self.faults = [
            f"parameter {name!r} cannot travel as JSON. Inject it with Depends(...), or take an id instead."
            for name in sorted(self._not_json & self.required)
        ]

    def bind(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Give names to positional arguments."""
        names = self._positional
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
            if self._simple.get(name) is not type(value) or not (
                value.isascii() if type(value) is str else abs(value) < 2**63
            ):
                break
        else:  # JSON cannot change booleans, small integers or ASCII text, so there is no need to read them back.
            return _within_limit(to_json(dict(kwargs))).decode()
        if refused := self._not_json & kwargs.keys():
            raise ArgumentError(
                f"argument {min(refused)!r} cannot travel as JSON. Leave it out, or take an id instead."
            )
        valid = self._codec.validate(kwargs)
        if coerce:
            _refuse_numbers_read_as_times(kwargs, valid)
        return self._codec.write(valid, expected=valid if coerce else kwargs)

    def decode(self, text: str) -> dict[str, Any]:
        """The arguments in `text`. Raises `ArgumentError` if they do not fit this signature."""
        if text == "{}" and not self.required:  # Most schedules pass nothing, and so never need a codec built.
            return {}
        try:
            kwargs = self._codec.read(text)
        except ValidationError as error:
            raise ArgumentError(explain(error)) from None
        if not kwargs.keys() >= self.required:
            self.check_names(kwargs)
        return kwargs

    def fingerprint(self, text: str, name: str | None = None) -> str:
        """A short hash of the arguments in `text`, or of the one called `name`. It is the same in every process."""
        try:
            kwargs = self.decode(text)
        except ArgumentError:  # A stored schedule's arguments no longer fit the job. Its run will report that.
            return ""
        return fingerprint(kwargs if name is None else kwargs.get(name, self.parameters[name].default))

    def encode_result(self, value: object) -> str:
        """JSON for a job's return value, converted as for a response model.

        Raises `ArgumentError`, with the reason, for a value that `decode_result` could not give back.
        """
        codec = self._result_codec
        wrapped = {"result": value}
        if self._result_type is Any:  # With no annotation to rebuild it from, the result is kept as plain JSON.
            return codec.write(wrapped, expected={})
        remedy = " Return what the job's annotation says, or correct that."
        if type(value) is not self._result_type:
            wrapped = codec.validate(wrapped, from_attributes=True, remedy=remedy)
        try:
            return codec.write(wrapped, expected=wrapped)
        except ArgumentError:
            # Validation lets a subclass of a model through. Converting it to plain data leaves the annotated fields.
            wrapped = codec.validate(codec.to_plain(wrapped), from_attributes=True, remedy=remedy)
            return codec.write(wrapped, expected=wrapped)

    def decode_result(self, text: str) -> Any:
        """The value in `text`.

        Raises `ValidationError` if the job's return annotation no longer fits it, and `ArgumentError` if it has a time
        zone that this node does not know.
        """
        return self._result_codec.read(text)["result"]

    @cached_property
    def _codec(self) -> "_Codec":
        return _Codec(self._types, self._rest)

    @cached_property
    def _result_type(self) -> Any:
        annotation = self._returns()
        return annotation if _fits_json(annotation) else Any

    @cached_property
    def _result_codec(self) -> "_Codec":
        return _Codec({"result": self._result_type})


class _Codec:
    """Validates, writes and reads a JSON object whose keys have the given types. `rest` is a `**kwargs` parameter."""

    def __init__(self, types: Mapping[str, Any], rest: Parameter | None = None) -> None:
        other_keys = {"extra_items": rest.annotation} if rest else {"closed": True}
        shape = cast(Any, TypedDict)("Arguments", dict(types), total=False, **other_keys)
        # TypeAdapter takes no config for a bare TypedDict, and the TypedDict's own does not reach the serializer.
        self._adapter: TypeAdapter[Any] = TypeAdapter(shape | None, config=_CONFIG)

    def validate(self, values: Mapping[str, Any], from_attributes: bool | None = None, remedy: str = "") -> Any:
        try:
            return self._adapter.validator.validate_python(values, from_attributes=from_attributes, by_name=True)
        except ValidationError as error:
            raise ArgumentError(explain(error) + remedy) from None

    def to_plain(self, values: Mapping[str, Any]) -> Any:
        try:
            return self._adapter.serializer.to_python(values, by_alias=False, round_trip=True, warnings=False)
        except ValueError as error:
            raise _not_json(error) from None

    def read(self, text: str) -> dict[str, Any]:
        return read_with_zones(text, self._parse)

    def write(self, values: Mapping[str, Any], expected: Mapping[str, Any]) -> str:
        """Write `values` as JSON. Make sure that it can be read, and that reading gives back what is `expected`."""
        # Leaving unset fields out preserves `model_fields_set`, but not a default that differs each time.
        for exclude_unset in (bool(expected), False):
            try:
                data = self._adapter.serializer.to_json(
                    values, by_alias=False, round_trip=True, exclude_unset=exclude_unset, warnings=False
                )
            except ValueError as error:
                raise _not_json(error) from None
            _within_limit(data)
            try:
                arrived = self._parse(data)
            except ValidationError as error:
                first = error.errors()[0]
                if not first["loc"]:  # The JSON itself is unreadable, whatever its types.
                    raise _not_json(first["msg"]) from None
                arrived = {}
                changed = [str(first["loc"][0])]
            else:
                changed = [name for name in expected if name not in arrived or not _same(expected[name], arrived[name])]
            if not changed:
                return _within_limit(add_zones(data, values) if self._may_hold_zones else data).decode()
        raise _would_change(changed[0], expected, arrived)

    def _parse(self, text: str | bytes) -> dict[str, Any]:
        values: dict[str, Any] = self._adapter.validator.validate_json(text, by_name=True, by_alias=False)
        return values

    @cached_property
    def _may_hold_zones(self) -> bool:
        return may_hold_zones(self._adapter.core_schema)


def _fits_json(annotation: Any) -> bool:
    if annotation in (Any, int, str, float, bool):
        return True
    try:
        _Codec({"value": annotation})
    except (PydanticUserError, TypeError):
        return False
    return True


def _refuse_numbers_read_as_times(given: Mapping[str, Any], valid: Mapping[str, Any]) -> None:
    """Pydantic reads 1020 or "20270304" as seconds since midnight or since 1970, which nobody means."""
    for name, value in valid.items():
        suspect = isinstance(value, time) or (isinstance(value, datetime) and value.year == 1970)
        if suspect and str(given[name]).strip().isdigit():
            raise ArgumentError(
                f"{name}: the number {given[name]} would be read as {value}. "
                f'Use the form "17:00" or "2027-03-04". {UNQUOTED_TIME}'
            )


def _not_json(cause: object) -> ArgumentError:
    # Pydantic's writer and its reader each report depth in their own words, and neither has an error type for it.
    if "depth exceeded" in str(cause) or "recursion limit" in str(cause):
        return ArgumentError(f"it is nested more than {MAX_DEPTH} levels deep. Flatten it, or pass an id instead.")
    return ArgumentError(f"it cannot travel as JSON ({cause}). Use plain data or a pydantic model.")


def _would_change(name: str, expected: Mapping[str, Any], arrived: Mapping[str, Any]) -> ArgumentError:
    before = type(expected.get(name))
    after = type(arrived.get(name))
    if name in arrived and before is not after:
        return ArgumentError(
            f"{name!r} is of type {before.__name__}, but would arrive as {after.__name__}. "
            "Convert it, or annotate the job with its type."
        )
    return ArgumentError(
        f"{name!r} would not arrive as it was given. Pass exactly the annotated type, "
        "with no secret or excluded field, or pass an id instead."
    )


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_SIZE:
        raise ArgumentError(f"{len(data):,} bytes is over the limit of 1 MiB. Store the data and pass its id.")
    return data


def _same(given: Any, arrived: Any) -> bool:
    """Equality, but also true for NaN and for times in a repeated hour, which Python holds unequal to their copies."""
    if given == arrived:
        return True
    if type(given) is not type(arrived):
        return False
    if isinstance(given, datetime):
        return bool(given.isoformat() == arrived.isoformat())
    if attributes := attributes_of(given):
        return all(_same(getattr(given, name), getattr(arrived, name)) for name in attributes)
    if isinstance(given, dict):
        return given.keys() == arrived.keys() and all(_same(given[key], arrived[key]) for key in given)
    if isinstance(given, list | tuple):
        return len(given) == len(arrived) and all(map(_same, given, arrived))
    return bool(given != given and arrived != arrived)


def explain(error: ValidationError) -> str:
    """Pydantic's first few errors as one sentence, which quotes none of the values."""
    problems = (
        ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")]))
        for each in error.errors()[:5]
    )
    return printable(clip("; ".join(problems), 1000)).removesuffix(".") + "."


def json_object(text: str) -> dict[str, Any] | None:
    """The object in stored JSON, or `None` if the text is empty or damaged."""
    try:
        value = from_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
