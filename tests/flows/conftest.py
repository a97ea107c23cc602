from dataclasses import replace

import pytest

from tests.support import a_world


@pytest.fixture(params=["replayed after every call", "replayed after waits"])
async def world(request):
    """Every test passes both with the replays that `FakeTime` adds, and with only those of production."""
    async with a_world() as world:
        if request.param == "replayed after waits":
            world.tuning = replace(world.tuning, replay_often=False, start_on_enqueue=True)
        yield world
