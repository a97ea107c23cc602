"""A child's own copy of the app, imported as its parent's manifest says."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastapi import FastAPI

from fastapi_cron.background.manifest import REMEDY, Code, Listed, Manifest, Overrides
from fastapi_cron.background.references import Reference
from fastapi_cron.catalog import Catalog
from fastapi_cron.clock import Clock
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.injection.discovery import Discovery
from fastapi_cron.injection.plan import Need, Plan, Plans, name_of
from fastapi_cron.jobs.job import Definition, Job, Target
from fastapi_cron.jobs.marks import underlying
from fastapi_cron.jobs.rule import load_rule


class Replica(Catalog):
    """The parent's catalog and settings, with this process's own functions and classes in them."""

    def __init__(self, manifest: Manifest, clock: Clock) -> None:
        super().__init__({"timezone": manifest.settings.timezone, **manifest.settings.defaults}, clock.now)
        self.plans = Plans()
        self.unloaded: dict[str, Exception] = {}
        """Why each job that should have been imported was not."""
        self.app = _load_app(manifest.app)
        self._own_overrides = dict(getattr(self.app, "dependency_overrides", {}))
        self.settings = replace(
            manifest.settings,
            dependencies=[Need(_load(each), marker) for each, marker in manifest.dependencies],
            propagate=[_load(each) for each in manifest.propagate],
            child_lifespan=manifest.lifespan and _load(manifest.lifespan),
        )
        for listed in manifest.jobs:
            self._add(listed)
        for name, job, rule, exclude, coordinated in manifest.schedules:
            self.schedules[name] = Definition(name, self.jobs[job], load_rule(rule), coordinator=coordinated or None)
            with suppress(Exception):  # Only `next_runs` would use it here.
                self.schedules[name].exclude = exclude and exclude.load()

    def overriding(self, overrides: Overrides) -> dict[Any, Any]:
        """The app's `dependency_overrides`, with those that the parent has for a job."""
        chosen = dict(self._own_overrides)
        for original, override in overrides:
            dependency = _load(original)
            if override:
                chosen[dependency] = _load(override)
            elif dependency not in chosen:
                raise ConfigurationError(
                    f"dependency_overrides: a background process cannot import the override of {name_of(dependency)}. "
                    f"{REMEDY}, or test with FakeTime, which runs background jobs on threads."
                )
        return chosen

    def _add(self, listed: Listed) -> None:
        try:
            target = self._import(listed.code) if listed.code else self._stand_in(listed)
        except Exception as error:
            self.unloaded[listed.name] = error
            target = self._stand_in(listed)
        job = self.jobs[listed.name] = Job(listed.name, target, listed.policy, self._arguments_of(target.plan))
        if listed.primary:
            self._by_function.setdefault(id(underlying(target.function)), []).append(job)

    def _import(self, code: Code) -> Target:
        found = Discovery([_load(code.holder)], None, (), self.plans).found
        if target := next((each.target for each in found if each.target.attribute == code.attribute), None):
            return replace(target, provider=_load(code.provider)) if code.provider else target
        raise _missing(code.holder)

    def _stand_in(self, listed: Listed) -> Target:
        plan = Plan(elsewhere := _unique_function(), "sync")
        with suppress(Exception):  # Then it takes no arguments here.
            plan.plain = {each.name: each for each in pickle.loads(listed.parameters)}
        return Target(elsewhere, plan)


def _unique_function() -> Callable[[], None]:
    return lambda: None


def _load(reference: Reference) -> Any:
    reference._replace(path=()).load()
    try:
        return reference.load()
    except (AttributeError, KeyError):
        raise _missing(reference) from None


def _missing(reference: Reference) -> ConfigurationError:
    return ConfigurationError(
        f"A background process imported {reference.module}, and did not find the same {'.'.join(reference.path)} "
        f'there as its parent has. {REMEDY}, outside any `if __name__ == "__main__":`.'
    )


def _load_app(reference: Reference | None) -> Any:
    """The app, if importing its module makes it; or else a blank one."""
    if reference:
        reference._replace(path=()).load()
        with suppress(AttributeError):
            if hasattr(app := reference.load(), "router"):
                return app
    return FastAPI()
