"""Keeping the node's list of problems up to date."""

from collections.abc import Awaitable, Callable, Mapping

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.service import Service
from fastapi_cron._util.clock import SECOND

Check = Callable[[], Awaitable[Mapping[str, str]]]
"""Returns a sentence for each problem that it finds, by key."""


class Monitor(Service):
    """Periodically runs the checks that look for problems."""

    activity = "Looking for problems"
    interval = 2 * SECOND

    def __init__(self, env: Environment, *checks: Check) -> None:
        super().__init__(env)
        self._checks = checks

    async def step(self) -> None:
        found: dict[str, str] = {}
        for check in self._checks:
            found |= await check()
        self._env.problems.replace(found)
