"""Waiting for `health().problems` to change."""

from tests.support import eventually


async def problems_of(registry):
    return (await registry.health()).problems


async def only_problem(registry):
    """Wait until there is a problem, and return its sentence."""
    (problem,) = await eventually(lambda: problems_of(registry))
    return problem


async def until_healthy(registry):
    async def is_healthy():
        return not await problems_of(registry)

    await eventually(is_healthy)
