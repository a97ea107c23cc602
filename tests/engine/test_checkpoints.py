"""A checkpoint that has been stored stays, whatever it races."""

import asyncio

from fastapi_cron import JobContext, interval, task
from fastapi_cron.stores import MemoryStore
from tests.engine.interference import lasting, late_reply, late_request, lose_reply, once, outcomes, real_timers, refuse
from tests.support import Switchboard, eventually, running


def checkpointing(world, *, at, lasts):
    async def job(ctx: JobContext):
        job.found.append(dict(ctx.data))
        await world.sleep(at)
        ctx.data["page"] = 7
        ctx.checkpoint()
        await real_timers()
        await world.sleep(lasts - at)

    job.found = []
    return task(job)


async def test_a_cancel_that_read_the_run_before_a_checkpoint_keeps_the_checkpoint(world):
    worker = await world.start(job := checkpointing(world, at=2, lasts=100))
    other = await world.start()
    run = await other.get_run((await worker.enqueue(job)).id)
    await world.advance(1)

    async def checkpoint_first(call):
        await world.advance(2)
        assert (await run.refresh()).data == {"page": 7}
        return await call()

    once(world.line(other), "update", checkpoint_first)
    assert await run.cancel()
    assert (await run.refresh()).data == {"page": 7}


async def test_a_rescue_that_read_the_run_before_a_checkpoint_is_refused(world):
    worker = await world.start(job := checkpointing(world, at=12, lasts=18))
    rescuer = await world.start()
    refuse(world.line(worker), "renew")
    rescues = once(world.line(rescuer), "update", late_request(world, 4))
    run = await worker.enqueue(job)
    await world.advance(16)
    assert rescues
    assert (await run.refresh()).data == {"page": 7}
    assert await outcomes(run) == ["running"]


async def test_a_run_whose_checkpoint_has_an_unread_reply_is_still_renewed(world):
    worker = await world.start(job := checkpointing(world, at=1, lasts=40))
    await world.start()

    async def blocked_loop(call):
        """Only the heartbeat goes on, so the node cannot act on what the heartbeat finds either."""
        answer = await call()
        env = worker._node.env
        env.call_soon = lambda *_: None
        await world.sleep(25)
        del env.call_soon
        return answer

    once(world.line(worker), "update", blocked_loop)
    run = await worker.enqueue(job)
    await world.advance(60)
    assert await outcomes(run) == ["succeeded"]


async def test_a_checkpoint_whose_reply_is_lost_does_not_cost_the_claim(world):
    worker = await world.start(job := checkpointing(world, at=1, lasts=1.2))
    lost = once(world.line(worker), "update", lose_reply)
    run = await worker.enqueue(job)
    await world.advance(5)
    assert lost
    assert await outcomes(run) == ["succeeded"]


async def test_a_run_that_ends_while_its_checkpoint_is_being_written_is_finished(world):
    worker = await world.start(job := checkpointing(world, at=1, lasts=2))
    once(world.line(worker), "update", late_reply(world, 3))
    run = await worker.enqueue(job)
    await world.advance(5)
    assert (await run.refresh()).state == "succeeded"


async def test_a_run_that_ends_while_its_checkpoint_waits_in_a_batch_moves_its_schedule_first(world):
    @interval("1h", immediately=True)
    async def poll(ctx: JobContext):
        await world.sleep(1.2)
        ctx.checkpoint()
        await real_timers()
        await world.sleep(1)
        ctx.reschedule("2h")

    worker = await world.start(poll, neighbour := lasting(world, 1))
    line = world.line(worker)
    await worker.enqueue(neighbour)
    refuse(line, "update")
    await world.advance(1.3)
    writes = []

    async def record(operation, call):
        if operation == "update":
            writes.extend(row.state for _, row in call.args[0] if row.job == "poll")
        return await call()

    line.intercept = record
    once(line, "update", late_reply(world, 2))
    await world.advance(5)
    assert writes == ["running", "succeeded"]


async def test_a_checkpoint_that_comes_due_after_its_run_has_ended_is_not_written(world):
    @task
    async def job(ctx: JobContext):
        ctx.checkpoint()

    async def refuse_a_second_write(call):
        refuse(line, "update")
        return await call()

    worker = await world.start(job)
    line = world.line(worker)
    once(line, "update", refuse_a_second_write)
    await worker.enqueue(job)
    await world.advance()
    await real_timers()
    await world.advance()
    assert (await worker.health()).store_reachable


async def test_a_checkpoint_made_while_the_last_is_being_written_is_written_too():
    line = Switchboard(MemoryStore())
    sent = asyncio.Event()
    answer = asyncio.Event()

    async def hold_reply(call):
        done = await call()
        sent.set()
        await answer.wait()
        return done

    @task
    async def job(ctx: JobContext):
        ctx.checkpoint()
        await sent.wait()
        ctx.data["page"] = 2
        ctx.checkpoint()
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_later(0.05, answer.set)  # After the second checkpoint has become due.
        await asyncio.Event().wait()

    async def saved():
        return (await run.refresh()).data == {"page": 2}

    async with running(job, store=line, shutdown_timeout=0) as registry:
        once(line, "update", hold_reply)
        run = await registry.enqueue(job)
        await eventually(saved, 5)
