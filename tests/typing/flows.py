"""Read by mypy, pyright and ty, never run. Each line that ends in "wrong" must be an error, and no other."""

from typing import Any, assert_type

from pydantic import BaseModel

from fastapi_cron import INJECTED, Flow, Run, SchedulerRegistry, Signal, StepFailedError, task


class Decision(BaseModel):
    boxes: list[int]


Approval = Signal("approval", Decision)
Boxes = Signal("boxes", list[int])
Go = Signal("go")


class Billing:
    @task
    async def charge(self, order_id: int) -> bytes:
        return b""


@task
def label(box: int) -> str:
    return ""


@task
async def fulfil(order_id: int, flow: Flow = INJECTED) -> int:
    assert_type(await flow.step(Billing.charge, order_id), bytes)
    assert_type(await flow.using(key=1).step(label, box=1), str)
    assert_type(await flow.step("by name", anything=1), Any)
    assert_type(await flow.map(label, [{"box": 1}]), list[str])
    assert_type(await flow.map(Billing.charge, [], return_exceptions=True), list[bytes | StepFailedError])
    assert_type(await flow.start(Billing.charge, 1), str)
    assert_type(await flow.wait(Approval, timeout="3d"), Decision)
    assert_type(await flow.wait(Boxes), list[int])
    assert_type(flow.sync.using(key="a").step(Billing.charge, 1), bytes)
    assert_type(flow.sync.map(label, []), list[str])
    assert_type(flow.sync.wait(Go), None)
    await flow.step(Billing.charge, "1")  # wrong
    await flow.step(label)  # wrong
    await flow.start(label, bx=1)  # wrong
    await flow.wait("approval")  # wrong
    flow.sync.step(label, "1")  # wrong
    return 0


async def signalling(registry: SchedulerRegistry) -> None:
    run = await registry.enqueue(fulfil, 1)
    assert_type(run, Run[int])
    await run.signal(Approval, Decision(boxes=[1]), id="event")
    await run.signal(Go)
    await run.signal("approval", {"boxes": []})
    await run.signal(Approval, {"boxes": []})  # wrong
    await run.signal(Approval)  # wrong
    registry.sync.get_run(run.id).signal(Approval, 1)  # wrong
