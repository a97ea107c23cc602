"""A child's own copy of the app, imported as its parent's manifest says."""

import pickle
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from fastapi import FastAPI

from fastapi_cron._injection.code import Code
from fastapi_cron._injection.plan import Need, Plan, Plans
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.discovery import Discovery
from fastapi_cron._jobs.job import ScheduleDefinition
from fastapi_cron._jobs.rule import load_rule
from fastapi_cron._processes.manifest import REMEDY, Listed, Location, Manifest, Override, sketch
from fastapi_cron._processes.references import Reference
from fastapi_cron._util.clock import Clock
from fastapi_cron.errors import ConfigurationError


class Replica(Catalog):
    """The parent's catalog and settings, with this process's own functions and classes in them."""

    def __init__(self, manifest: Manifest, clock: Clock) -> None:
        defaults = {"timezone": manifest.settings.timezone, **manifest.settings.defaults}
        super().__init__(defaults, clock.now, _load_calendars(manifest))
        self.plans = Plans()
        self.unloaded: dict[str, Exception] = {}
        """Why each job that should have been imported was not."""
        self.app = _load_app(manifest.app) or _StandInApp(manifest.app_settings)
        self._overrides: dict[Any, Any] = getattr(self.app, "dependency_overrides", {})
        self.settings = replace(
            manifest.settings,
            dependencies=[Need(_load(each), marker) for each, marker in manifest.dependencies],
            propagate=[_load(each) for each in manifest.propagate],
            child_lifespan=manifest.lifespan and _load(manifest.lifespan),
        )
        for listed in manifest.jobs:
            self._load_job(listed)
        for name, job, rule, exclude, coordinated in manifest.schedules:
            self.schedules[name] = ScheduleDefinition(
                name, self.jobs[job], load_rule(rule, self.calendars), _load_exclude(exclude), coordinated or None
            )
        self.exclude = _load_exclude(manifest.exclude)
        self._at_import = dict(self._overrides)

    def overriding(self, overrides: list[Override]) -> dict[Any, Any]:
        """A job's `dependency_overrides`: those that the parent has, and those that `child_lifespan` has set."""
        chosen = {}
        own = {sketch(*pair): pair for pair in self._at_import.items()}
        for each in overrides:
            if each.dependency and each.replacement:
                chosen[_load(each.dependency)] = _load(each.replacement)
            elif each.sketch in own:
                chosen.update([own[each.sketch]])
            else:
                raise ConfigurationError(
                    f"dependency_overrides: a background process cannot import the override of {each.name}. "
                    f"{REMEDY}, or test with FakeTime, which runs background jobs on threads."
                )
        return chosen | {old: new for old, new in self._overrides.items() if self._at_import.get(old) is not new}

    def _load_job(self, listed: Listed) -> None:
        try:
            code = self._import(listed.location) if listed.location else self._stand_in(listed)
        except Exception as error:
            self.unloaded[listed.name] = error
            code = self._stand_in(listed)
        self.add(listed.name, code, listed.policy, primary=listed.primary)

    def _import(self, location: Location) -> Code:
        found = Discovery([_load(location.holder)], None, (), self.plans).found
        if code := next((each.code for each in found if each.code.attribute == location.attribute), None):
            return replace(code, provider=_load(location.provider)) if location.provider else code
        raise _missing(location.holder)

    def _stand_in(self, listed: Listed) -> Code:
        def elsewhere() -> None:
            """Nothing calls it: a child executes only the jobs that it has imported."""

        plan = Plan(elsewhere, "sync")
        with suppress(Exception):  # Then it takes no arguments here.
            plan.plain = {each.name: each for each in pickle.loads(listed.parameters)}
        return Code(elsewhere, plan)


def _load(reference: Reference) -> Any:
    reference._replace(path=()).load()
    try:
        return reference.load()
    except (AttributeError, KeyError):
        raise _missing(reference) from None


def _load_exclude(reference: Reference | None) -> Any:
    with suppress(Exception):  # Only `next_runs` would use it here.
        return reference and reference.load()


def _load_calendars(manifest: Manifest) -> dict[str, Any]:
    calendars = {}
    for name, source in manifest.calendars.items():
        with suppress(Exception):  # Only the registry's calls would use it here, and they say that it is missing.
            if source:
                calendars[name] = pickle.loads(source) if isinstance(source, bytes) else source.load()
    return calendars


def _missing(reference: Reference) -> ConfigurationError:
    return ConfigurationError(
        f"A background process imported {reference.module}, and did not find the same {'.'.join(reference.path)} "
        f'there as its parent has. {REMEDY}, outside any `if __name__ == "__main__":`.'
    )


def _load_app(references: list[Reference]) -> Any:
    """The app, if importing a module makes it."""
    for reference in references:
        reference._replace(path=()).load()
        with suppress(AttributeError):
            if hasattr(app := reference.load(), "router"):
                return app
    return None


class _StandInApp(FastAPI):
    """Takes the place of an app that a factory made. Calling the factory again would repeat its side effects."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        vars(self).update(settings)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ConfigurationError(
            "A background process cannot import the app, so request.app has no routes there. "
            f"{REMEDY}, as in `app = create_app()`, or pass what the job needs as an argument."
        )

    openapi = url_path_for = _refuse
    routes = property(_refuse)
