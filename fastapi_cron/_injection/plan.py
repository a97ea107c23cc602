"""Reads a function's signature as FastAPI does, and records how to fill each parameter."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter
from types import FunctionType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from fastapi import params
from pydantic.fields import FieldInfo
from starlette.background import BackgroundTasks
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.websockets import WebSocket

from fastapi_cron.context import INJECTED, JobContext

ATTRIBUTE = "__fastapi_cron__"
"""Where the decorators record their arguments on a function."""
SINGLETON = "__fastapi_cron_singleton__"

Style = Literal["async", "sync", "inline", "async generator", "generator"]
"""What kind of callable it is. A "sync" one runs on a thread, and an "inline" class is built on the event loop."""
Given = Literal["context", "request", "response", "tasks"]
_GIVEN: dict[type, Given] = {
    JobContext: "context",
    HTTPConnection: "request",
    Response: "response",
    BackgroundTasks: "tasks",
}

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


class Ambient:
    """Base class for dependencies that need no `Depends()`, and whose constructor is safe to call on the event loop."""


class Need(NamedTuple):
    """A parameter that a dependency fills."""

    dependency: Callable[..., Any]
    marker: params.Depends = params.Depends()
    name: str = ""
    annotation: Any = None

    @property
    def key(self) -> object:
        """Identifies a singleton or a lifespan-scoped dependency. Needs with equal keys share one value."""
        return self.dependency, self.marker.scope


@dataclass(slots=True, eq=False)
class Plan:
    """How to call a job or a dependency: where the value of each parameter comes from."""

    call: Callable[..., Any]
    style: Style
    needs: list[Need] = field(default_factory=list)
    given: list[tuple[str, Given]] = field(default_factory=list)
    """Parameters that the run supplies by their type, such as `JobContext` and `Request`."""
    defaults: list[tuple[str, FieldInfo]] = field(default_factory=list)
    """Optional headers, queries and the like, which get their defaults because there is no request."""
    plain: dict[str, Parameter] = field(default_factory=dict)
    """Parameters without a marker: a job's arguments, or a dependency's query parameters."""
    http_only: list[str] = field(default_factory=list)
    """Descriptions of the parameters that only a real request can fill."""
    websockets: list[str] = field(default_factory=list)
    """The names of the parameters that take a `WebSocket`."""
    faults: list[str] = field(default_factory=list)
    only_context: bool = True
    """Whether the `JobContext` is the only thing injected, if anything is."""
    coroutine: bool = False
    """Whether `call` is itself an `async def`, rather than a wrapper around one."""

    @property
    def injected(self) -> frozenset[str]:
        """The names of the parameters that are not the caller's to pass."""
        return frozenset([need.name for need in self.needs] + [name for name, _ in (*self.given, *self.defaults)])

    def returns(self) -> Any:
        """The return annotation, or `Any` if there is none that can be read."""
        try:
            return _resolve(_signature(self.call).return_annotation, self.call)
        except (NameError, ValueError):
            return Any


class Plans:
    """A cache of plans, so that each signature is read once."""

    def __init__(self) -> None:
        # Keys are ids, as callables may be unhashable. Each plan keeps its callable, and so its key, alive.
        self._plans: dict[object, Plan] = {}

    def of(self, call: Callable[..., Any], *, method: bool = False) -> Plan:
        """The plan for `call`. If it is an unbound `method`, its first parameter is left out."""
        key = id(call), method
        return self._plans.get(key) or self._plans.setdefault(key, _read(call, method))

    def of_job(self, function: Callable[..., Any], *, method: bool) -> Plan:
        """Like `of`, but closures of one function share a plan, whose `call` is the first of them."""
        if sys.version_info >= (3, 14) or type(function) is not FunctionType or function.__dict__.keys() - {ATTRIBUTE}:
            return self.of(function, method=method)
        parts = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        key = id(function.__code__), method, *map(id, parts), *map(id, function.__annotations__.values())
        return self._plans.get(key) or self._plans.setdefault(key, _read(function, method))


def is_singleton(call: object) -> bool:
    """Whether `call` is a class marked with `@singleton`, or a subclass of one."""
    return isinstance(call, type) and hasattr(call, SINGLETON)


def read_marker(marker: object) -> Need | None:
    """Read an item of a `dependencies` list. Return `None` unless it is a valid `Depends(...)`."""
    annotation, found = (None, marker) if isinstance(marker, params.Depends) else _split(marker)
    dependency = isinstance(found, params.Depends) and (found.dependency or annotation)
    return Need(dependency, found) if isinstance(found, params.Depends) and callable(dependency) else None


def name_of(call: object) -> str:
    """A callable's name, for errors."""
    return str(getattr(call, "__name__", type(call).__name__))


def _read(call: Callable[..., Any], method: bool) -> Plan:
    plan = Plan(call, _style(call))
    # @singleton replaces the class's signature with one meant for routes, so read its __init__ instead.
    function = inspect.getattr_static(call, "__init__") if is_singleton(call) else call
    has_self = method or is_singleton(call)
    try:
        parameters = list(_signature(function).parameters.values())
    except ValueError:  # Some builtins have no signature. They are called without arguments.
        return plan
    for parameter in parameters[1 if has_self else 0 :]:
        if parameter.kind is not Parameter.VAR_POSITIONAL:
            _add_parameter(plan, parameter, function)
    if any(given == "request" for _, given in plan.given):
        # The function serves either kind of connection, as those made by dishka's @inject do. A run is like a request.
        plan.defaults += [(name, FieldInfo(default=None)) for name in plan.websockets]
    else:
        plan.http_only += [f"a WebSocket ({name})" for name in plan.websockets]
    plan.only_context = not plan.needs and not plan.defaults and all(given == "context" for _, given in plan.given)
    plan.coroutine = inspect.iscoroutinefunction(call)
    return plan


def _add_parameter(plan: Plan, parameter: Parameter, function: Callable[..., Any]) -> None:
    name = parameter.name
    default = parameter.default
    try:
        annotation = _resolve(parameter.annotation, function)
    except NameError as error:
        annotation = Any
        if not (isinstance(default, params.Depends) and default.dependency):
            plan.faults.append(f"the annotation of {name!r} cannot be read ({error}). Import the name at run time.")
            return
    bare, marker = _split(annotation)
    marker = default if isinstance(default, params.Depends | params.Param | params.Body) else marker
    wanted = (marker.dependency or bare) if isinstance(marker, params.Depends) else bare
    if (
        get_origin(wanted) in (Union, UnionType)
        and len(members := [each for each in get_args(wanted) if each is not NoneType]) == 1
    ):
        (wanted,) = members
    bases = wanted.__mro__ if isinstance(wanted, type) else ()
    given = next((kind for base, kind in _GIVEN.items() if base in bases), None)
    if parameter.kind is Parameter.POSITIONAL_ONLY:
        plan.faults.append(f"parameter {name!r} is positional-only. Remove the / from the signature.")
    elif WebSocket in bases:
        plan.websockets.append(name)
    elif given:
        plan.given.append((name, given))
    elif isinstance(marker, params.Depends) and (wanted is Any or not callable(wanted)):
        plan.faults.append(f"Depends() on {name!r} has nothing to call. Annotate it with a class, or pass a function.")
    elif isinstance(marker, params.Depends) or Ambient in bases:
        plan.needs.append(Need(wanted, marker if isinstance(marker, params.Depends) else params.Depends(), name, bare))
    elif default is INJECTED:
        plan.faults.append(f"{name!r} is INJECTED, but its annotation has no Depends(...). Add one.")
    elif marker is None:
        plan.plain[name] = parameter.replace(annotation=annotation)
    elif marker is not default and default is not Parameter.empty:
        plan.defaults.append((name, FieldInfo(default=default)))
    elif not marker.is_required():
        plan.defaults.append((name, marker))
    else:
        plan.http_only.append(f'{type(marker).__name__}("{marker.alias or name}")')


def _split(annotation: Any) -> tuple[Any, params.Depends | params.Param | params.Body | None]:
    """An annotation's type, and the last FastAPI marker attached to it."""
    if type(annotation).__name__ == "TypeAliasType":
        return _split(annotation.__value__)
    if get_origin(annotation) is not Annotated:
        return annotation, None
    inner, *extras = get_args(annotation)
    bare, marker = _split(inner)
    markers = [extra for extra in extras if isinstance(extra, params.Depends | params.Param | params.Body)]
    return bare, markers[-1] if markers else marker


def _resolve(annotation: Any, call: Callable[..., Any]) -> Any:
    if annotation is Parameter.empty:
        return Any
    if isinstance(annotation, type):
        return annotation
    scopes = [layer.__globals__ for layer in _layers(call) if hasattr(layer, "__globals__")]
    names = scopes[-1] if scopes else {}
    return get_type_hints(SimpleNamespace(__annotations__={"hint": annotation}), names, include_extras=True)["hint"]


def _layers(call: Any) -> Iterator[Any]:
    """`call`, then each callable that it wraps or delegates to."""
    yield call
    if isinstance(call, partial):
        yield from _layers(call.func)
    elif isinstance(call, type):
        yield from _layers(inspect.getattr_static(call, "__init__"))
    elif "__wrapped__" in getattr(call, "__dict__", ()):
        yield from _layers(call.__wrapped__)
    elif callable(call) and not inspect.isroutine(call):
        yield from _layers(call.__call__)


def _style(call: Callable[..., Any]) -> Style:
    if isinstance(call, type):
        bare = all(inspect.getattr_static(call, name) is vars(object)[name] for name in ("__init__", "__new__"))
        return "inline" if bare or issubclass(call, Ambient) else "sync"
    layers = list(_layers(call))
    if any(map(inspect.isasyncgenfunction, layers)):
        return "async generator"
    if any(map(inspect.isgeneratorfunction, layers)):
        return "generator"
    return "async" if any(map(inspect.iscoroutinefunction, layers)) else "sync"
