"""A run's ending moves its schedule exactly once, and only under the run's claim."""

from datetime import timedelta

import pytest

from fastapi_cron import Event, JobContext, interval
from tests.engine.interference import late_request, once, outcomes
from tests.support import heard


def rescheduling(world, *choices):
    """An hourly job whose executions take a second each, and pick these seconds since the start for the next fire."""
    began = world.now

    async def poll(ctx: JobContext):
        poll.starts.append(world.elapsed)
        turn = len(poll.starts) - 1
        await world.sleep(1)
        if turn < len(choices):
            ctx.reschedule(began + timedelta(seconds=choices[turn]))

    poll.starts = []
    return interval("1h", name="poll", immediately=True)(poll)


async def test_an_attempt_that_lost_its_claim_does_not_move_the_schedule(world):
    job = rescheduling(world, 50, 80)
    loser = await world.start(job)
    await world.advance()
    await world.start(job)
    world.line(loser).cut()
    await world.advance(20, every_chore=True)
    world.line(loser).mend()
    await world.advance(80)
    assert job.starts[2:] == [80]


@pytest.mark.parametrize("returns", [False, True], ids=["dies", "returns"])
@pytest.mark.parametrize("writes", [1, 2, 3], ids=["ending saved", "schedule moved", "run finished"])
async def test_an_ending_is_completed_once_whichever_write_is_its_nodes_last(world, writes, returns):
    job = rescheduling(world, 50)
    first = await world.start(job)
    await world.advance()
    second = await world.start(job)
    finished = [heard(node, Event.EXECUTION_FINISHED) for node in (first, second)]
    made = []
    moves = []

    async def count_moves(operation, call):
        answer = await call()
        if operation == "swap" and call.args[0][0].record.name.endswith("poll") and answer == ["applied"]:
            moves.append(world.elapsed)
        return answer

    async def cut_after_the_write(operation, call):
        answer = await count_moves(operation, call)
        if operation == "update" or (operation == "swap" and moves):
            made.append(operation)
        if len(made) == writes:
            world.line(first).cut()
            if returns:
                raise ConnectionError("no reply")
        return answer

    world.line(first).intercept = cut_after_the_write
    world.line(second).intercept = count_moves
    await world.advance(20, every_chore=True)
    if returns:
        world.line(first).intercept = count_moves
    await world.advance(20, every_chore=True)
    (run,) = await second.runs("poll")
    assert made == ["update", "swap", "update"][:writes]
    assert await outcomes(run) == ["succeeded"]
    assert len(moves) == 1
    assert sum(map(len, finished)) == 1
    await world.advance(60)
    assert job.starts == [0, 50]


async def test_an_ending_that_was_never_saved_is_executed_again(world):
    job = rescheduling(world, 50, 80)
    doomed = await world.start(job)
    await world.advance()
    await world.start(job)
    world.line(doomed).cut()
    await world.advance(100, every_chore=True)
    assert job.starts == [0, 10, 80]


async def test_a_move_that_reaches_the_store_after_a_later_runs_choice_is_refused(world):
    job = rescheduling(world, 20, 80)
    stalled = await world.start(job)
    await world.advance()
    await world.start(job)
    line = world.line(stalled)

    async def stall(call):
        line.cut()
        try:
            return await late_request(world, 30)(call)
        finally:
            line.mend()

    moves = once(line, "swap", stall, when=lambda changes: changes[0].record.name.endswith("poll"))
    await world.advance(100, every_chore=True)
    assert moves
    assert job.starts == [0, 20, 80]


async def test_a_move_is_made_again_if_the_schedule_was_changed_since_it_was_read(world):
    job = rescheduling(world, 50)
    worker = await world.start(job)
    await world.advance()
    other = await world.start(job)

    async def edit_first(call):
        handle = await other.get("poll")
        await handle.stop()
        await handle.start()
        return await call()

    once(world.line(worker), "update", edit_first)
    await world.advance(100)
    assert job.starts == [0, 50]


async def test_two_endings_in_one_batch_may_move_the_same_schedule(world):
    @interval("1h", overlap="allow")
    async def poll(ctx: JobContext, seconds: int = 0):
        await world.sleep(1)
        ctx.reschedule(seconds or "1h")

    registry = await world.start(poll)
    handle = await registry.get("poll")
    runs = [await handle.trigger(seconds=seconds) for seconds in (50, 80)]
    await world.advance(2)
    assert [(await run.refresh()).state for run in runs] == ["succeeded", "succeeded"]
    assert (await registry.get("poll")).next_run() == world.now + timedelta(seconds=79)


@pytest.mark.parametrize("last_write", ["update", "swap"], ids=["ending saved", "schedule moved"])
@pytest.mark.parametrize("redefined", [False, True])
async def test_a_rescued_ending_leaves_the_choice_of_a_later_overlapping_run(world, last_write, redefined):
    began = world.now

    def define(**options):
        async def poll(ctx: JobContext, seconds: int = 0):
            await world.sleep(1)
            ctx.reschedule(began + timedelta(seconds=seconds))

        return interval("1h", name="poll", overlap="allow", **options)(poll)

    async def cut_after_the_write(operation, call):
        answer = await call()
        if operation == last_write and (operation == "update" or call.args[0][0].record.name.endswith("poll")):
            world.line(first).cut()
        return answer

    first = await world.start(define())
    await (await first.get("poll")).trigger(seconds=500)
    await world.advance()
    world.line(first).intercept = cut_after_the_write
    second = await world.start(define())
    await world.advance(2)
    await (await second.get("poll")).trigger(seconds=800)
    await world.advance(2)
    if redefined:
        await world.start(define(missed="skip"))
    await world.advance(30, every_chore=True)
    assert [await outcomes(run) for run in await second.runs("poll")] == [["succeeded"]] * 2
    assert (await second.get("poll")).next_run() == began + timedelta(seconds=800)


async def test_a_choice_from_before_the_clock_was_set_back_does_not_block_later_ones(world):
    @interval("1h", overlap="allow")
    async def poll(ctx: JobContext):
        ctx.reschedule(50)

    registry = await world.start(poll)
    await (await registry.get("poll")).execute()
    world.clock.jump(-600_000)
    await world.advance(1)
    await (await registry.get("poll")).execute()
    assert (await registry.get("poll")).next_run() == world.now + timedelta(seconds=50)
