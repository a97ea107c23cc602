"""A signal: the name and the type of a message that workflows can wait for."""

from inspect import Parameter
from typing import Any, Generic, TypeVar, overload
from weakref import WeakSet

from fastapi_cron._jobs.arguments import Arguments
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.text import check_name, label, listing, printable, suggest
from fastapi_cron.errors import ArgumentError, ConfigurationError

T = TypeVar("T")

_declared: "WeakSet[Signal[Any]]" = WeakSet()


class Signal(Generic[T]):
    """A kind of message for workflows, as in `Approval = Signal("approval", Decision)`.

    Send one with `run.signal`, and take it with `flow.wait`. A signal without a type carries no value.
    """

    @overload
    def __init__(self: "Signal[None]", name: str) -> None: ...
    @overload
    def __init__(self, name: str, type: type[T]) -> None: ...
    @overload
    def __init__(self: "Signal[Any]", name: str, type: object) -> None: ...
    def __init__(self, name: str, type: object = None) -> None:
        try:
            self.name = check_name(name)
        except ValueError as error:
            raise ConfigurationError(f"Signal: name: {error}") from None
        self._arguments = Arguments(
            {"value": Parameter("value", Parameter.KEYWORD_ONLY, annotation=type)}, frozenset(), lambda: Any
        )
        if self._arguments.faults:
            raise ConfigurationError(
                f"Signal {printable(name)}: {type!r} cannot travel as JSON. Use plain data or a pydantic model."
            )
        _declared.add(self)

    def __repr__(self) -> str:
        return f"Signal({self.name!r})"


def encode_signal(signal: Signal[Any] | str, value: object, workflow: Job | None) -> tuple[str, str]:
    """A signal's name, and its value as JSON. If it is given by name, the value may be in its JSON form."""
    by_name = isinstance(signal, str)
    for candidate in _named(signal, workflow) if isinstance(signal, str) else [check_signal(signal)]:
        try:
            return candidate.name, candidate._arguments.encode({"value": value}, coerce=by_name)
        except ArgumentError as error:
            problem = f"The signal {printable(candidate.name)}: {error}"
    raise ArgumentError(problem)


def decode_signal(signal: Signal[T], text: str) -> T:
    """The value in what `encode_signal` gave. Raises `ArgumentError`."""
    value: T = signal._arguments.decode(text)["value"]
    return value


def value_parameter(name: str, workflow: Job | None) -> Parameter:
    """The value of the signal with this name, as a parameter. Raises `ArgumentError` if there is no such signal."""
    return _named(name, workflow)[0]._arguments.parameters["value"]


def _named(name: str, job: Job | None) -> list[Signal[Any]]:
    """The declared signals that someone may mean by a name. Those in the workflow's own module hide any others."""
    declared = list(_declared)
    typed = name.strip().casefold()
    found = [each for each in declared if each.name == name] or [e for e in declared if e.name.casefold() == typed]
    if not found:
        names = sorted({each.name for each in declared})
        hint = suggest(typed, names) or (f" The signals are {listing(names)}." if names else "")
        raise ArgumentError(f"There is no Signal named {label(name)!r}.{hint}")
    nearby = set(map(id, getattr(job and job.code.function, "__globals__", {}).values()))
    return [each for each in found if id(each) in nearby] or found


def check_signal(signal: object) -> Signal[Any]:
    """Refuse anything but a `Signal`."""
    if not isinstance(signal, Signal):
        raise ArgumentError(f'Expected a Signal, got {label(repr(signal))}. Declare one: Signal("approval", Decision).')
    return signal
