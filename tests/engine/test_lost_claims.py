"""When a run is taken from a node, and when it must not be."""

from dataclasses import replace

import pytest

from fastapi_cron import Event, JobContext, interval, task
from tests.engine.interference import lasting, late_reply, late_request, once, outcomes, refuse
from tests.support import heard


async def test_a_node_that_claims_its_own_rescued_run_stops_the_earlier_attempt(world):
    worker = await world.start(job := lasting(world, 100))
    await world.start()
    refuse(world.line(worker), "renew")
    await worker.enqueue(job)
    await world.advance(15)
    assert [attempt for _, attempt in job.starts] == [1, 2]
    assert job.ends == [True]


async def test_the_end_of_a_replaced_attempt_leaves_the_new_attempt_its_claim(world):
    worker = await world.start(job := lasting(world, 30))
    await world.start()
    refuse(world.line(worker), "renew")
    run = await worker.enqueue(job)
    await world.advance(15)
    world.line(worker).mend()
    await world.advance(60)
    assert await outcomes(run) == ["lost", "succeeded"]


async def test_a_refused_renewal_that_is_read_late_does_not_disturb_the_next_claim(world):
    worker = await world.start(job := lasting(world, 30))
    await world.start()
    line = world.line(worker)
    refuse(line, "renew", "claim")
    run = await worker.enqueue(job)
    once(line, "claim", lambda call: call())
    await world.advance(12)
    refuse(line, "claim")
    once(line, "fetch", late_reply(world, 4))
    await world.advance(2)
    line.mend()
    await world.advance(60)
    assert await outcomes(run) == ["lost", "succeeded"]


async def test_a_renewal_that_is_refused_because_the_run_has_just_ended_reports_no_loss(world):
    """The attempt has not begun, so the run's log cannot show that the stored ending is this node's own."""
    old = await world.start(task(name="job")(lambda: None))
    events = heard(old, Event.EXECUTION_RETRYING, Event.EXECUTION_CANCELLED)
    once(world.line(old), "update", late_reply(world, 1.5))
    refuse_later_claims = once(world.line(old), "claim", late_request(world, 60), when=lambda *_: world.elapsed > 0)
    web = await world.start(new := task(name="job")(lambda locale: None), work=False)
    await web.enqueue(new, locale="de")
    await world.advance(3)
    assert refuse_later_claims
    assert [event.type for event in events] == [Event.EXECUTION_RETRYING]
    await world.advance(60)


@pytest.mark.parametrize("first", ["heartbeat", "rescuer"])
async def test_after_a_suspend_the_other_nodes_get_a_lease_in_which_to_renew(world, first):
    world.tuning = replace(world.tuning, regular_heartbeat=True)
    worker = await world.start(job := lasting(world, 100))
    watcher = await world.start()
    run = await worker.enqueue(job)
    await world.advance(1)
    world.jump(60)
    once(world.line(worker), "now", late_request(world, 4))
    if first == "rescuer":
        once(world.line(watcher), "now", late_request(world, 2))
    await world.advance(150)
    assert await outcomes(run) == ["succeeded"]


async def test_expired_runs_that_were_read_before_an_outage_are_not_rescued_after_it(world):
    worker = await world.start(job := lasting(world, 60))
    watcher = await world.start()
    run = await worker.enqueue(job)
    await world.advance(1)
    world.line(worker).cut()

    async def outage(call):
        rows = await call()
        world.line(watcher).cut()
        await world.sleep(2)
        world.line(watcher).mend()
        world.line(worker).mend()
        await world.sleep(2)
        return rows

    def finds_the_run(query):
        return query.states == ["running"] and query.due_by and world.elapsed >= 11

    found = once(world.line(watcher), "find", outage, when=finds_the_run)
    await world.advance(100)
    assert found
    assert await outcomes(run) == ["succeeded"]


async def test_a_cancel_through_the_runs_own_node_does_not_wait_for_a_heartbeat(world):
    registry = await world.start(job := lasting(world, 100))
    run = await registry.enqueue(job)
    await world.advance(0.1)
    await run.cancel()
    await world.advance()
    assert job.ends == [True]


async def test_a_cancel_that_arrives_as_the_attempt_ends_wins(world):
    @task
    async def job(ctx: JobContext):
        await (await other.get_run(ctx.run_id)).cancel()

    worker = await world.start(job)
    other = await world.start()
    run = await worker.enqueue(job)
    await world.advance()
    assert (await run.refresh()).state == "cancelled"


async def test_nodes_do_not_keep_waking_each_other_while_a_run_waits_for_its_key(world):
    """A store may send a wake-up for a write that it has refused."""
    job = interval("1h", immediately=True)(lasting(world, 5))
    nodes = [await world.start(job) for _ in range(2)]
    await world.advance()
    writes = []

    async def count(operation, call):
        if operation == "update":
            writes.append(call.args)
        if len(writes) > 100:
            raise ConnectionError("too many writes")
        return await call()

    for node in nodes:
        world.line(node).intercept = count
    await (await nodes[0].get(job)).trigger()
    await world.advance(4)
    assert len(writes) < 100


async def test_a_run_that_ends_during_a_heartbeat_keeps_its_expiry(world):
    """Claims with different leases are renewed in turn, so the task ends between the two calls."""

    @interval("1d", immediately=True, lease=40)
    async def long():
        await world.sleep(100)

    world.tuning = replace(world.tuning, regular_heartbeat=True)
    worker = await world.start(long, job := lasting(world, 2))
    await world.advance(0.1)
    run = await worker.enqueue(job)
    once(world.line(worker), "renew", late_reply(world, 3))
    await world.advance(2.5)
    db = await world.store.connect("default")
    (ended,) = await db.fetch([run.id])
    assert ended.state == "succeeded"
    await world.advance(5)
    assert await db.fetch([run.id]) == [ended]
