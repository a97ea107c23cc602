import asyncio

import pytest
from fastapi import FastAPI

from fastapi_cron import INJECTED, Flow, ScheduleModule, task
from tests.cli.conftest import cli, data
from tests.flows.support import Approval, Number, recorded
from tests.support import eventually

APP = f"{__name__}:app"
step = recorded("step")


@task
async def review(flow: Flow = INJECTED) -> list[int]:
    await flow.map(step, [{}, {}])
    return [*(await flow.wait(Approval, timeout="3d")).boxes, await flow.wait(Number)]


module = ScheduleModule(services=[review, step])
app = FastAPI(lifespan=module)


def on_a_node(action):
    async def main():
        async with module.run() as registry:
            return await action(registry)

    return asyncio.run(main())


@pytest.fixture
def run_id(store):
    async def start(registry):
        run = await registry.enqueue(review)

        async def is_waiting():
            return (await run.refresh()).waiting_for == "signal approval"

        await eventually(is_waiting)
        return run.id

    return on_a_node(start)


def test_steps_are_listed(run_id):
    assert [(each["name"], each["state"]) for each in data("steps", APP, run_id)] == [
        ("step", "succeeded"),
        ("approval", "waiting"),
    ]
    assert "2 of 2" in cli("steps", APP, run_id).stdout


def test_a_list_of_runs_says_what_a_workflow_waits_for(run_id):
    assert "waiting for signal approval" in cli("runs", APP, "--job", "review").stdout


def test_signals_are_sent(run_id):
    for _ in ("twice", "counts once"):
        cli("signal", APP, run_id, "approval", '{"approved": true, "boxes": [1]}', "--id", "a")
    cli("signal", APP, run_id, "number", -2)

    async def result(registry):
        return await (await registry.get_run(run_id)).result(60)

    assert on_a_node(result) == [1, -2]
    assert "has finished" in cli("signal", APP, run_id, "number", 3, code=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [(["aproval"], "Did you mean 'approval'"), (["approval", "{}"], "approved"), (["approval", "yes"], "not JSON")],
)
def test_a_bad_signal_is_refused(run_id, words, message):
    assert message in cli("signal", APP, run_id, *words, code=2).stderr
