"""What a module and an app declare, before anything is opened."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi_cron._engine.environment import Tuning
from fastapi_cron._engine.node import Node
from fastapi_cron._injection.plan import Plans
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.discovery import Discovery
from fastapi_cron._settings import read_settings
from fastapi_cron._util.clock import DAY, Clock
from fastapi_cron.stores.base import Store

HARNESS = "fastapi_cron_harness"
VIRTUAL_TIME = Tuning(
    jitter=False,
    resolution=0,
    rate_margin=0,
    heartbeat_thread=False,
    regular_heartbeat=False,
    start_on_enqueue=False,
    replay_often=True,
    activity_interval=DAY,
)


@dataclass
class Harness:
    """Set on an app's router under `HARNESS` by `fastapi_cron.testing`, to run its nodes in virtual time."""

    store: Store
    clock: Clock
    started: Callable[[Node], None] | None = None
    """Called with each node when it has started."""
    tuning: Tuning = VIRTUAL_TIME


class Blueprint:
    """The checked settings and the jobs of a module on an app. Making one opens nothing and runs no dependency."""

    def __init__(self, options: Mapping[str, Any], app: Any) -> None:
        self.app = app
        self.harness: Harness | None = getattr(app.router, HARNESS, None)
        self.clock = self.harness.clock if self.harness else Clock()
        self.tuning = self.harness.tuning if self.harness else Tuning()
        self.faults: list[str] = []
        self.settings = settings = read_settings(options, self.faults)
        self.plans = Plans()
        self.discovery = Discovery(settings.services, app, settings.dependencies, self.plans)
        defaults = {"timezone": settings.timezone, "coordinator": settings.coordinator, **settings.defaults}
        self.catalog = Catalog(defaults, self.clock.now, settings.calendars)
        while self.discovery.found:
            self.catalog.declare(self.discovery.found.popleft())
        self.catalog.declare_specs(settings.schedules)
        self.faults += self.discovery.faults + self.catalog.faults
