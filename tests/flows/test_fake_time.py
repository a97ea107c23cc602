"""Testing a workflow as users do, and tracing it."""

import uuid

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import INJECTED, Flow, ScheduleModule, SchedulerRegistry, StepFailedError, task
from fastapi_cron.testing import AsyncFakeTime, FakeTime
from tests.flows.support import Approval, Decision, recorded
from tests.telemetry.test_opentelemetry import Traced


def app_with(*services):
    return FastAPI(lifespan=ScheduleModule(services=services))


def test_an_approval_through_a_route_and_a_restart():
    ship = recorded("ship")

    @task(background=True)
    def order(flow: Flow = INJECTED) -> int:
        decision = flow.sync.wait(Approval, timeout="3d")
        return flow.sync.step(ship, len(decision.boxes))

    app = app_with(order, ship)

    @app.post("/approve/{run_id}")
    def approve(run_id: str, decision: Decision, registry: SchedulerRegistry = Depends()):
        registry.sync.get_run(run_id).signal(Approval, decision)

    with FakeTime(app) as time, TestClient(app) as client:
        run = time.registry.enqueue(order)
        time.advance("2d")
        time.restart(down="1h", crash=True)
        client.post(f"/approve/{run.id}", json={"approved": True, "boxes": [1, 2]})
        run = time.registry.get_run(run.id)
        assert run.result() == 2
        assert [step.name for step in run.steps()] == ["approval", "ship"]


async def test_a_function_that_is_not_repeatable_shows():
    step = recorded("step")
    effects = []

    @task
    async def workflow(flow: Flow = INJECTED):
        effects.append("sent")
        await flow.step(step)
        await flow.start(step)

    async with AsyncFakeTime(app_with(workflow, step)) as time:
        await (await time.registry.enqueue(workflow)).result()
    assert effects == ["sent"] * 3


async def test_a_random_key_shows_and_does_not_hang():
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.using(key=uuid.uuid4()).step(step)

    async with AsyncFakeTime(app_with(workflow, step)) as time:
        await (await time.registry.enqueue(workflow)).result()
    assert len(step.calls) > 1


async def test_waiting_for_a_result_passes_as_much_time_as_nested_workflows_need():
    @task
    async def inner(flow: Flow = INJECTED) -> str:
        await flow.sleep("365d")
        return "renewed"

    @task
    async def outer(flow: Flow = INJECTED) -> str:
        return await flow.step(inner)

    async with AsyncFakeTime(app_with(outer, inner)) as time:
        assert await (await time.registry.enqueue(outer)).result() == "renewed"


async def test_a_steps_failure_is_raised_into_the_test_only_if_its_workflow_does_not_handle_it():
    step = recorded("step")
    step.broken = {0}

    @task
    async def workflow(handles: bool, flow: Flow = INJECTED):
        try:
            await flow.step(step)
        except StepFailedError:
            if not handles:
                raise

    async with AsyncFakeTime(app_with(workflow, step)) as time:
        await time.registry.enqueue(workflow, True)
        assert [run.state for run in await time.drain()] == ["failed", "succeeded"]
        await time.registry.enqueue(workflow, False)
        with pytest.raises(StepFailedError, match="step is broken") as raised:
            await time.drain()
    assert isinstance(raised.value.__cause__, ValueError)


async def test_a_steps_span_is_under_its_workflows():
    traced = Traced()
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.step(step)
        await flow.map(step, [{}])

    async with traced.time(workflow, step) as time:
        await (await time.registry.enqueue(workflow)).result()
    spans = traced.named("workflow")
    assert [span.parent.span_id for span in traced.named("step")] == [span.context.span_id for span in spans[:2]]
    assert {span.attributes["fastapi_cron.outcome"] for span in spans} == {"waiting", "succeeded"}
    assert all(span.status.is_ok for span in spans)
