"""Finds jobs in the listed services, and in the classes that routes depend on."""

import importlib
import inspect
import pkgutil
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from fastapi import params, routing
from starlette.applications import Starlette
from starlette.routing import BaseRoute

from fastapi_cron._injection.code import Code
from fastapi_cron._injection.plan import Need, Plans, is_singleton
from fastapi_cron._jobs.job import default_name
from fastapi_cron._jobs.marks import Mark, marks_of, underlying
from fastapi_cron._util.text import describe_error


class Found(NamedTuple):
    """A decorated function, and the name that its job has by default."""

    name: str
    code: Code
    marks: tuple[Mark, ...]


class Discovery:
    """Searches an app and its services for jobs. `around` is the module's `dependencies` option."""

    def __init__(self, services: Iterable[object], app: Any, around: Sequence[Need], plans: Plans) -> None:
        self.found: deque[Found] = deque()
        self.faults: list[str] = []
        self.singletons: list[Need] = []
        """Every singleton class that something depends on, whether or not it has jobs."""
        self.mounted: list[tuple[str, Starlette]] = []
        """The apps that are mounted in this one, with their paths or hosts."""
        self._lifespan_scoped: set[object] = set()
        self._plans = plans
        self._listed: dict[int, object] = {}
        self._followed: set[int] = set()
        self._provided: dict[type, Callable[..., Any]] = {}

        self._scan_routes(getattr(app, "routes", ()))
        self.route_scoped = set(self._lifespan_scoped)
        """The dependencies with `scope="lifespan"` that FastAPI builds for routes."""
        for service in services:
            self._add_service(service)
        for need in around:
            self._follow(need)
        # A listed instance takes precedence over a dependency on its class. Scanning one class may find further ones.
        while self._provided:
            cls, provider = self._provided.popitem()
            if not any(type(service) is cls for service in self._listed.values()):
                self._scan(cls, provider)
        self._listed.clear()

    def _add_service(self, service: Any) -> None:
        if isinstance(service, str):
            self._import(service.strip())
        elif isinstance(service, ModuleType):
            self._scan_module(service)
        elif isinstance(service, type):
            self._scan(service, service)
        elif marks_of(_unwrap(service)):
            self._add_function(service)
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
            frames = traceback.extract_tb(error.__traceback__)
            # Point at the innermost top-level statement that failed. If the module was not found, there is none.
            places = [f" at {each.filename}, line {each.lineno}" for each in frames if each.name == "<module>"]
            self.faults.append(
                f"services: {name!r} cannot be imported ({describe_error(error)}){''.join(places[-1:])}."
            )
        else:
            self._scan_module(module)

    def _scan_module(self, module: ModuleType) -> None:
        for member in list(vars(module).values()):
            if inspect.isclass(member):
                if member.__module__ == module.__name__ and not inspect.isabstract(member) and any(_methods(member)):
                    self._scan(member, member)
            elif marks_of(inner := _unwrap(member)) and getattr(inner, "__module__", None) == module.__name__:
                self._add_function(member)
        for name in _submodules(getattr(module, "__path__", ())):
            self._import(f"{module.__name__}.{name}")

    def _add_function(self, function: Any) -> None:
        if self._is_new(function):
            inner = _unwrap(function)
            self._add(default_name(inner), Code(function, self._plans.of_job(inner, method=False)), marks_of(inner))

    def _scan(self, service: Any, provider: Callable[..., Any] | None) -> bool:
        """Add the jobs of an instance, or of a class that `provider` builds. Return whether there are any."""
        cls = service if provider else type(service)
        methods = list(_methods(cls))
        if self._is_new(service):
            for attribute, function, marks in methods:
                if isinstance(function, staticmethod | classmethod):
                    bound = getattr(service, attribute)
                    code = Code(bound, self._plans.of_job(bound, method=False), cls, attribute)
                else:
                    plan = self._plans.of_job(_unwrap(function), method=True)
                    code = Code(function if provider else getattr(service, attribute), plan, cls, attribute, provider)
                self._add(f"{cls.__name__}.{attribute}", code, marks)
            if provider:
                self._follow(Need(provider))
        return bool(methods)

    def _add(self, name: str, code: Code, marks: tuple[Mark, ...]) -> None:
        self.found.append(Found(name, code, marks))
        for need in code.plan.needs:
            self._follow(need)

    def _is_new(self, service: object) -> bool:
        known = id(service) in self._listed
        self._listed[id(service)] = service
        return not known

    def _scan_routes(self, routes: Sequence[BaseRoute]) -> None:
        # An older FastAPI copies the routes of an included router, so there is nothing to expand.
        expand: Callable[..., Iterator[Any]] = getattr(routing, "iter_route_contexts", iter)
        for found in expand(routes):
            # FastAPI 0.137 keeps an included WebSocket route or mount one level down.
            route = getattr(found, "starlette_route", None) or found
            if dependant := getattr(route, "dependant", None):
                for need in self._plans.of(dependant.call).needs:
                    self._follow(need)
                for each in dependant.dependencies:
                    self._follow(Need(each.call, params.Depends(scope=each.scope)))
            else:
                inner = getattr(route, "app", None)
                while inner is not None and not isinstance(inner, Starlette):  # There may be middleware around it.
                    inner = inspect.getattr_static(inner, "app", None)
                if inner is not None:
                    self.mounted.append((getattr(route, "host", None) or route.path or "/", inner))
                self._scan_routes(getattr(route, "routes", ()))

    def _follow(self, need: Need) -> None:
        """Walk a dependency and its own dependencies, noting singletons and classes that have jobs."""
        call = need.dependency
        if need.marker.scope == "lifespan":
            self._lifespan_scoped.add(call)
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
    """The attribute name, function and marks of each job in a class. An undecorated override inherits the marks."""
    marked: dict[str, tuple[Any, tuple[Mark, ...]]] = {}
    for base in reversed(cls.__mro__[:-1]):
        for attribute, member in vars(base).items():
            if marks := marks_of(_unwrap(member)):
                marked[attribute] = member, marks
            elif attribute in marked:
                marked[attribute] = member, marked[attribute][1] if callable(underlying(member)) else ()
    return ((attribute, function, marks) for attribute, (function, marks) in marked.items() if marks)


def _unwrap(member: Any) -> Any:
    """The job inside a wrapper that was written without `functools.wraps`. Any other `member` is returned as it is."""
    if type(member) is FunctionType and member.__code__.co_flags & inspect.CO_VARARGS and not marks_of(member):
        for cell in member.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                if type(inner := cell.cell_contents) is FunctionType and marks_of(inner):
                    return inner
    return member


def _submodules(folders: Iterable[str]) -> Iterator[str]:
    """The modules of a package, and those in its folders that have no `__init__.py`."""
    names = {child.name for child in pkgutil.iter_modules(list(folders))}
    yield from sorted(names - {"__main__"})
    for root in map(Path, folders):
        for folder in sorted(root.glob("*/")):
            # Such a folder may hold scripts or migrations, which must not be run by importing them.
            for file in sorted(folder.rglob("*.py")) if folder.name not in names else ():
                parts = file.relative_to(root).with_suffix("").parts
                if (
                    all(map(str.isidentifier, parts))
                    and parts[-1] != "__main__"
                    and b"fastapi_cron" in file.read_bytes()
                ):
                    yield ".".join(parts).removesuffix(".__init__")
