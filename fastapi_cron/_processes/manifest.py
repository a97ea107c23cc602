"""What a child is told about the app: where to import each piece, as nothing live can cross to it."""

import inspect
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any, NamedTuple

from fastapi import params

from fastapi_cron._injection.code import Code
from fastapi_cron._injection.plan import Need, name_of
from fastapi_cron._injection.resolver import Injector
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.job import Job, Policy
from fastapi_cron._processes.pickling import pickled
from fastapi_cron._processes.references import Reference, References
from fastapi_cron._settings import Settings
from fastapi_cron._util.text import printable
from fastapi_cron.errors import JobNotFoundError

REMEDY = "Define it at the top level of a module"


class Location(NamedTuple):
    """Where a job's code is: a function, or a class and its attribute."""

    holder: Reference
    attribute: str
    provider: Reference | None


class Listed(NamedTuple):
    """A job. One that a child cannot import can still be enqueued there by name, through its `parameters`."""

    name: str
    policy: Policy
    location: Location | None
    parameters: bytes
    primary: bool
    """Whether passing its function to the registry means this job, and not another job of the same function."""


class PortableSchedule(NamedTuple):
    """A declared schedule."""

    name: str
    job: str
    rule: str
    exclude: Reference | None
    coordinated: bool


class Override(NamedTuple):
    """An item of `dependency_overrides`. If either side cannot be imported, the child's own app has to have it."""

    name: str
    dependency: Reference | None
    replacement: Reference | None
    sketch: object


@dataclass
class Manifest:
    """The parts of a module that a child needs."""

    settings: Settings
    """Only the settings that are plain data."""
    app: list[Reference]
    app_settings: dict[str, Any]
    """The app's title and other plain settings, for a child that cannot import the app."""
    dependencies: list[tuple[Reference, params.Depends]]
    propagate: list[Reference]
    lifespan: Reference | None
    jobs: list[Listed]
    schedules: list[PortableSchedule]
    exclude: Reference | None
    """The module's default `exclude`."""
    calendars: dict[str, Reference | bytes]
    """Where to import each calendar; or else its pickle, if it has one."""


class Survey:
    """Writes the manifest. `faults` has a sentence for everything that a child needs and could not import."""

    def __init__(self, settings: Settings, catalog: Catalog, injector: Injector) -> None:
        self.faults: list[str] = []
        self._references = references = References()
        defaults = {key: value for key, value in settings.defaults.items() if key not in _CODE_OPTIONS}
        self.manifest = Manifest(
            Settings(
                store=settings.store if isinstance(settings.store, str) else None,
                namespace=settings.namespace,
                timezone=settings.timezone,
                defaults=defaults,
                lease=settings.lease,
                max_process_memory=settings.max_process_memory,
            ),
            references.to_app(injector.app),
            _plain_settings(injector.app),
            [
                (found, params.Depends(use_cache=need.marker.use_cache, scope=need.marker.scope))
                for need in settings.dependencies
                if (found := self._require("dependencies", need.dependency))
            ],
            [found for variable in settings.propagate if (found := self._require("propagate", variable))],
            settings.child_lifespan and self._require("child_lifespan", settings.child_lifespan),
            [self._list(job, catalog) for job in catalog.jobs.values()],
            [
                PortableSchedule(
                    name,
                    each.job.name,
                    each.rule.json,
                    each.exclude and references.to(each.exclude),
                    each.coordinator is not None,
                )
                for name, each in catalog.schedules.items()
            ],
            references.to(catalog.exclude) if catalog.exclude else None,
            {name: references.to(dates) or pickled(dates) for name, dates in settings.calendars.items()},
        )
        for job in catalog.jobs.values() if not self.manifest.app else ():
            for dependency in _overridden(job, injector) if job.policy.background else ():
                self._require(f"{printable(job.name)}: dependency_overrides", injector.chosen(dependency))

    def _require(self, subject: str, value: Any) -> Reference | None:
        if (found := self._references.to(value)) is None:
            name = getattr(value, "__qualname__", None) or getattr(value, "name", None) or f"this {name_of(value)}"
            self.faults.append(f"{subject}: a background process cannot import {name}. {REMEDY}.")
        return found

    def _list(self, job: Job, catalog: Catalog) -> Listed:
        location = self._locate(job.code)
        if job.policy.background and (problem := _problem(job.code, location)):
            self.faults.append(f"{printable(job.name)}: a background process cannot import {problem}")
        try:
            chosen = catalog.find(job.code.function)
        except JobNotFoundError:
            chosen = job
        parameters = pickle.dumps([_portable(each) for each in job.code.plan.plain.values()])
        policy = replace(job.policy, backoff=None, retry_on=())
        return Listed(job.name, policy, location, parameters, chosen is job or chosen.code is not job.code)

    def _locate(self, code: Code) -> Location | None:
        holder = self._references.to(code.owner or code.function)
        provider = code.provider and self._references.to(code.provider)
        return Location(holder, code.attribute, provider) if holder and (provider or not code.provider) else None


_CODE_OPTIONS = ("backoff", "retry_on", "exclude", "coordinator")


def _plain_settings(app: object) -> dict[str, Any]:
    return {name: value for name, value in vars(app).items() if name[0] != "_" and type(value) in (str, bool)}


def overrides_for(job: Job, injector: Injector) -> list[Override]:
    """The overrides that are in force among a job's dependencies."""
    pairs = [(each, injector.chosen(each)) for each in _overridden(job, injector)]
    references = References()
    return [Override(name_of(old), references.to(old), references.to(new), sketch(old, new)) for old, new in pairs]


def sketch(*calls: object) -> object:
    """The names and source lines of callables, by which a child recognises those that it cannot import."""
    codes = [getattr(each, "__code__", None) for each in calls]
    return *map(name_of, calls), *(code and (code.co_qualname, code.co_firstlineno) for code in codes)


def _overridden(job: Job, injector: Injector) -> Iterator[Any]:
    seen: set[int] = set()

    def walk(needs: Iterable[Need]) -> Iterator[Any]:
        for need in needs:
            if id(need.dependency) not in seen:
                seen.add(id(need.dependency))
                if (chosen := injector.chosen(need.dependency)) is not need.dependency:
                    yield need.dependency
                yield from walk(injector.plans.of(chosen).needs)

    code = job.code
    return walk([*injector.around, *([Need(code.provider)] if code.provider else []), *code.plan.needs])


def _problem(code: Code, location: Location | None) -> str:
    if inspect.ismethod(code.function) and not isinstance(code.function.__self__, type):
        kind = type(code.function.__self__).__name__
        return f"an instance of {kind}. List the class in services, with Depends(...) for what it needs."
    if location:
        return ""
    parts = filter(None, (code.owner or code.function, code.provider))
    names = dict.fromkeys(getattr(part, "__qualname__", name_of(part)) for part in parts)
    return f"{' or '.join(names)}. {REMEDY}, or drop background=True."


def _portable(parameter: Parameter) -> Parameter:
    if pickled(parameter):
        return parameter
    return parameter.replace(annotation=Any, default=parameter.empty if parameter.default is parameter.empty else None)
