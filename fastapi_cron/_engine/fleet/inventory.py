"""What a node's code declares, in the form in which it is published to the other nodes."""

from dataclasses import dataclass, field

from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.job import Job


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
    """The names of the jobs that use the store, by the top-level package of their code."""

    @classmethod
    def of(cls, catalog: Catalog) -> "Inventory":
        """The inventory of this node."""
        inventory = cls({}, {})
        for name, job in catalog.jobs.items():
            inventory.jobs.setdefault(job.policy.queue, []).append(name)
            schedule = catalog.schedules.get(name)
            if not (schedule and schedule.local) and (package := _package_of(job)):
                inventory.packages.setdefault(package, []).append(name)
        for name, schedule in catalog.schedules.items():
            if not schedule.local:
                inventory.rules.setdefault(schedule.rule.json, []).append(name)
            elif name not in catalog.jobs:
                inventory.local.append(name)
        return inventory

    def declares(self, name: str) -> bool:
        """Whether it has a job or a schedule of this name."""
        return any(name in names for names in (*self.jobs.values(), *self.rules.values(), self.local))

    def clashes_with(self, other: "Inventory") -> list[tuple[str, str, str]]:
        """The jobs that both have, but from different packages: each name, with this package and the other one."""
        theirs = {name: package for package, names in other.packages.items() for name in names}
        return [
            (name, package, theirs[name])
            for package, names in self.packages.items()
            for name in names
            if theirs.get(name, package) != package
        ]


def _package_of(job: Job) -> str | None:
    """A script has no package, since the same file has another name when a server imports it."""
    package = str(getattr(job.code.owner or job.code.function, "__module__", "")).partition(".")[0]
    return None if package in ("__main__", "__mp_main__") else package
