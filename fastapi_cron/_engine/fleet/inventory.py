"""What a node's code declares, in the form in which it is published to the other nodes."""

import re
from dataclasses import dataclass, field

from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.job import Job

_GENERIC_WORDS = frozenset(["fastapi", "api", "app", "backend", "server", "service", "web", "worker", "the"])


@dataclass
class Inventory:
    """The names of a node's jobs and schedules."""

    jobs: dict[str, list[str]]
    """The names of the jobs, by queue."""
    rules: dict[str, list[str]]
    """The names of the schedules that fire from the store, by rule."""
    local: list[str] = field(default_factory=list)
    """The names of the other schedules, unless they are among `jobs`."""
    packages: dict[str, list[str]] = field(default_factory=dict)
    """The names of the jobs that use the store, by the top-level package of their code, or "" for a script."""
    title: str = ""
    """The app's title."""
    workflows: list[str] = field(default_factory=list)
    """The names of the jobs that take a `Flow`."""

    @classmethod
    def of(cls, catalog: Catalog, title: str) -> "Inventory":
        """The inventory of this node."""
        inventory = cls({}, {}, title=title)
        for name, job in catalog.jobs.items():
            inventory.jobs.setdefault(job.policy.queue, []).append(name)
            if job.workflow:
                inventory.workflows.append(name)
            schedule = catalog.schedules.get(name)
            if not (schedule and schedule.local):
                inventory.packages.setdefault(_package_of(job), []).append(name)
        for name, schedule in catalog.schedules.items():
            if not schedule.local:
                inventory.rules.setdefault(schedule.rule.json, []).append(name)
            elif name not in catalog.jobs:
                inventory.local.append(name)
        return inventory

    def declares(self, name: str) -> bool:
        """Whether it has a job or a schedule of this name."""
        return any(name in names for names in (*self.jobs.values(), *self.rules.values(), self.local))

    def clash_with(self, other: "Inventory") -> tuple[str, str, str] | None:
        """A job that both have, but seemingly from different apps: its name, its source here, and its source there."""
        theirs = {name: package for package, names in other.packages.items() for name in names}
        unrelated = _are_unrelated(self.title, other.title)
        for package, names in self.packages.items():
            for name in filter(theirs.__contains__, names):
                if package and theirs[name] not in ("", package):
                    return name, f"the package {package!r}", repr(theirs[name])
                if unrelated:
                    return name, f"the app {self.title!r}", repr(other.title)
        return None


def _are_unrelated(*titles: str) -> bool:
    """Whether two titles name different things. One app's titles may differ by a version, a role or an environment."""
    first, second = (set(re.findall(r"\b[^\W\d_]+\b", title.casefold())) - _GENERIC_WORDS for title in titles)
    return bool(first and second) and first.isdisjoint(second)


def _package_of(job: Job) -> str:
    """A script has no package, since the same file has another name when a server imports it."""
    package = str(getattr(job.code.owner or job.code.function, "__module__", "")).partition(".")[0]
    return "" if package in ("__main__", "__mp_main__") else package
