"""Finding jobs in the listed services, and in the classes that routes depend on."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from fastapi import params
from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute

from fastapi_cron.injection.plan import Need, Plans, is_singleton
from fastapi_cron.jobs.job import Target, default_name
from fastapi_cron.jobs.marks import Mark, marks_of, underlying
from fastapi_cron.text import describe_error


class Found(NamedTuple):
    """A decorated function, and the name that its job has by default."""

    name: str
    target: Target
    marks: tuple[Mark, ...]


class Discovery:
    """The jobs of an app and its services."""

    def __init__(self, services: Iterable[object], app: Any, around: Sequence[Need], plans: Plans) -> None:
        self.found: list[Found] = []
        self.faults: list[str] = []
        self.singletons: list[Need] = []
        """Every singleton that was met, with or without jobs."""
        self.lifespan_scoped: dict[object, Need] = {}
        """Every dependency with `scope="lifespan"` that was met."""
        self._plans = plans
        self._listed: dict[int, object] = {}
        self._followed: set[int] = set()
        self._provided: dict[type, Callable[..., Any]] = {}

        self._scan_routes(getattr(app, "routes", ()))
        self.route_scoped = set(self.lifespan_scoped)
        """Those of `lifespan_scoped` that FastAPI builds for routes."""
        for service in services:
            self._add_service(service)
        for need in around:
            self._follow(need)
        # What is listed wins over what is merely depended on. Scanning a class may turn up more.
        while self._provided:
            cls, provider = self._provided.popitem()
            if not any(type(service) is cls for service in self._listed.values()):
                self._scan(cls, provider)

    def _add_service(self, service: Any) -> None:
        if isinstance(service, str):
            self._import(service.strip())
        elif isinstance(service, ModuleType):
            self._scan_module(service)
        elif isinstance(service, type):
            self._scan(service, service)
        elif marks := marks_of(service):
            self._add_function(service, marks)
        elif inspect.isroutine(service):
            self.faults.append(f"services: {default_name(service)} is not a job. Decorate it with @cron or @task.")
        elif not self._scan(service, None):
            self.faults.append(
                f"services: this {type(service).__name__} has no jobs. List classes, functions or modules."
            )

    def _import(self, name: str) -> None:
        try:
            module = importlib.import_module(name)
        except Exception as error:
            self.faults.append(f"services: {name!r} cannot be imported ({describe_error(error)}).")
        else:
            self._scan_module(module)

    def _scan_module(self, module: ModuleType) -> None:
        for member in list(vars(module).values()):
            is_class = inspect.isclass(member)
            if (is_class or marks_of(member)) and getattr(member, "__module__", None) == module.__name__:
                if not is_class:
                    self._add_function(member, marks_of(member))
                elif not inspect.isabstract(member) and any(_methods(member)):
                    self._scan(member, member)
        for child in pkgutil.iter_modules(getattr(module, "__path__", ())):
            if child.name != "__main__":
                self._import(f"{module.__name__}.{child.name}")

    def _add_function(self, function: Any, marks: tuple[Mark, ...]) -> None:
        if self._is_new(function):
            self._add(default_name(function), Target(function, self._plans.of_job(function, method=False)), marks)

    def _scan(self, service: Any, provider: Callable[..., Any] | None) -> bool:
        """Add the jobs of a class that `provider` builds, or of an instance. Says whether it has any."""
        cls = service if provider else type(service)
        methods = list(_methods(cls))
        if self._is_new(service):
            for attribute, function, marks in methods:
                if provider and not isinstance(function, staticmethod | classmethod):
                    target = Target(function, self._plans.of_job(function, method=True), cls, attribute, provider)
                else:
                    bound = getattr(service, attribute)
                    target = Target(bound, self._plans.of_job(bound, method=False), cls, attribute)
                self._add(f"{cls.__name__}.{attribute}", target, marks)
            if provider:
                self._follow(Need(provider))
        return bool(methods)

    def _add(self, name: str, target: Target, marks: tuple[Mark, ...]) -> None:
        self.found.append(Found(name, target, marks))
        for need in target.plan.needs:
            self._follow(need)

    def _is_new(self, service: object) -> bool:
        known = id(service) in self._listed
        self._listed[id(service)] = service
        return not known

    def _scan_routes(self, routes: Sequence[BaseRoute]) -> None:
        for route in iter_route_contexts(routes):
            if dependant := getattr(route, "dependant", None):
                for need in self._plans.of(dependant.call).needs:
                    self._follow(need)
                for each in dependant.dependencies:
                    self._follow(Need(each.call, params.Depends(scope=each.scope)))
            else:
                self._scan_routes(getattr(route, "routes", ()))

    def _follow(self, need: Need) -> None:
        call = need.dependency
        if need.marker.scope == "lifespan":
            self.lifespan_scoped.setdefault(call, need)
        if isinstance(need.annotation, type) and not isinstance(call, type) and any(_methods(need.annotation)):
            self._provided.setdefault(need.annotation, call)
        if id(call) in self._followed:
            return
        self._followed.add(id(call))
        if isinstance(call, type) and any(_methods(call)):
            self._provided[call] = call
        if is_singleton(call):
            self.singletons.append(need)
        for inner in self._plans.of(call).needs:
            self._follow(inner)


def _methods(cls: type) -> Iterator[tuple[str, Any, tuple[Mark, ...]]]:
    """Each job of a class: its attribute, its function and its marks. An override keeps what it inherits."""
    marked: dict[str, tuple[Any, tuple[Mark, ...]]] = {}
    for base in reversed(cls.__mro__[:-1]):
        for attribute, member in vars(base).items():
            function = _behind_wrapper(member, attribute)
            if marks := marks_of(function):
                marked[attribute] = function, marks
            elif attribute in marked:
                marked[attribute] = member, marked[attribute][1] if callable(underlying(member)) else ()
    return ((attribute, function, marks) for attribute, (function, marks) in marked.items() if marks)


def _behind_wrapper(member: object, name: str) -> object:
    """The decorated method inside a wrapper that was written without `functools.wraps`; or else `member`."""
    if isinstance(member, FunctionType) and member.__name__ != name and not marks_of(member):
        for cell in member.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                inner = cell.cell_contents
                if isinstance(inner, FunctionType) and inner.__name__ == name and marks_of(inner):
                    return inner
    return member
