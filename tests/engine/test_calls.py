"""`debounce`, `max_delay`, `unique_for`, `expires` and `Fail`."""

import asyncio

import pytest

from fastapi_cron import ConfigurationError, Fail, JobContext, RunCancelledError, RunFailedError, interval, task


def recording(world, lasts=0, **options):
    calls = []

    async def job(ctx: JobContext, text: str = "", fails: int = 0):
        calls.append((world.elapsed, text))
        if lasts:
            await world.sleep(lasts)
        if ctx.attempt <= fails:
            raise ValueError

    job.calls = calls
    return task(**options)(job)


async def test_a_debounced_run_starts_after_the_latest_call_with_its_arguments(world):
    job = recording(world)
    nodes = [await world.start(job), await world.start(job)]
    runs = []
    for index, text in enumerate("abc"):
        runs.append(await nodes[index % 2].using(unique=7, debounce=30).enqueue(job, text))
        await world.advance(20)
    await world.advance(100)
    assert job.calls == [(70, "c")]
    assert len({run.id for run in runs}) == 1
    assert runs[-1].kwargs == (await runs[0].refresh()).kwargs == {"text": "c"}


async def test_max_delay_counts_from_the_first_call(world):
    registry = await world.start(job := recording(world))
    for text in "abcde":
        await registry.using(unique=7, debounce=30, max_delay=50).enqueue(job, text)
        await world.advance(20)
    await world.advance(100)
    assert job.calls == [(50, "c"), (110, "e")]


@pytest.mark.parametrize("ending", ["success", "failure", "cancel", "retry"])
async def test_calls_during_a_run_make_one_successor_which_waits_for_it_however_it_ends(world, ending):
    registry = await world.start(job := recording(world, lasts=100, retries=int(ending == "retry"), backoff=10))
    debounced = registry.using(unique=7, debounce=5)
    first = await debounced.enqueue(job, "a", fails=int(ending in ("failure", "retry")))
    await world.advance(10)
    successors = [await debounced.enqueue(job, text) for text in "bc"]
    await world.advance(50)
    if ending == "cancel":
        await first.cancel()
    await world.advance(500)
    assert successors[0].id == successors[1].id != first.id
    assert job.calls[-1] == ({"cancel": 60, "retry": 215}.get(ending, 105), "c")
    assert [text for _, text in job.calls].count("c") == 1


async def test_a_call_just_after_a_run_has_ended_is_not_followed_by_older_arguments(world):
    registry = await world.start(job := recording(world, lasts=10))
    debounced = registry.using(unique=7, debounce=1)
    await debounced.enqueue(job, "a")
    await world.advance(2)
    await debounced.enqueue(job, "b")

    async def keep_the_successor_waiting(operation, call):
        if operation == "peek" and len(call.args) == 3:  # The look of whoever hands the key on.
            raise ConnectionError
        return await call()

    world.line(registry).intercept = keep_the_successor_waiting
    await world.advance(10)
    await debounced.enqueue(job, "c")
    world.line(registry).mend()
    await world.advance(100)
    assert [text for _, text in job.calls] == ["a", "c"]


async def test_simultaneous_debounced_calls_make_one_run(world):
    registry = await world.start(job := recording(world))
    runs = await asyncio.gather(*(registry.using(unique=7, debounce=1).enqueue(job, str(n)) for n in range(20)))
    await world.advance(5)
    assert len({run.id for run in runs}) == len(job.calls) == 1


async def test_unique_for_holds_the_key_after_a_success_and_keeps_the_run(world):
    registry = await world.start(job := recording(world))
    once = registry.using(unique="event", unique_for="3d")
    first = await once.enqueue(job, "a")
    await world.advance("71h")
    repeat = await once.enqueue(job, "b")
    assert (repeat.id, repeat.state) == (first.id, "succeeded")
    await world.advance("2h")
    assert (await once.enqueue(job, "c")).id != first.id
    await world.advance()
    assert [text for _, text in job.calls] == ["a", "c"]


async def test_unique_for_ends_on_time_although_the_run_is_kept_longer(world):
    registry = await world.start(job := recording(world))
    first = await registry.using(unique="event", unique_for="1m").enqueue(job)
    await world.advance("1m")
    assert (await registry.using(unique="event").enqueue(job)).id != first.id
    assert (await first.refresh()).state == "succeeded"


async def test_unique_for_frees_the_key_after_a_failure(world):
    registry = await world.start(job := recording(world))
    once = registry.using(unique="event", unique_for="1d")
    failed = await once.enqueue(job, fails=1)
    await world.advance()
    assert (await once.enqueue(job)).id != failed.id


async def test_runs_with_new_features_are_pruned_like_others(world):
    registry = await world.start(job := recording(world))
    await registry.using(tags={"a": 1}).enqueue_many(job, [{}, {"fails": 1}])
    for wait, left in (("23h", ["failed", "succeeded"]), ("2h", ["failed"]), ("30d", [])):
        await world.advance(wait)
        assert [run.state for run in await registry.runs()] == left


@pytest.mark.parametrize("given", ["on the job", "in using"])
async def test_a_run_that_has_not_begun_in_time_expires_although_its_queue_is_paused(world, given):
    registry = await world.start(job := recording(world, expires=60 if given == "on the job" else None))
    await registry.pause_queue("default")
    run = await registry.using(delay=10, expires=60 if given == "in using" else None).enqueue(job)
    await world.advance(69)
    assert (await run.refresh()).state == "queued"
    await world.advance(2)
    assert "expired" in (await run.refresh()).error
    with pytest.raises(RunCancelledError, match="expired"):
        await run.result()


async def test_an_expired_run_does_not_start_even_if_its_reminder_was_lost(world):
    job = recording(world, expires=60)
    producer = await world.start(job, work=False)

    async def lose_records(operation, call):
        return ["applied"] * len(call.args[0]) if operation == "swap" else await call()

    world.line(producer).intercept = lose_records
    run = await producer.enqueue(job)
    await world.advance(61)
    await world.start(job)
    await world.advance(1)
    assert job.calls == []
    assert (await run.refresh()).state == "cancelled"


async def test_a_run_that_has_begun_does_not_expire_between_its_attempts(world):
    registry = await world.start(job := recording(world, expires=5, retries=1, backoff=60))
    run = await registry.enqueue(job, fails=1)
    await world.advance(100)
    assert (await run.refresh()).state == "succeeded"


async def test_a_retry_by_hand_starts_the_expiry_again(world):
    registry = await world.start(job := recording(world, expires=60))
    await registry.pause_queue("default")
    run = await registry.enqueue(job)
    await world.advance(100)
    await run.retry()
    await world.advance(59)
    assert (await run.refresh()).state == "queued"
    await world.advance(2)
    assert (await run.refresh()).state == "cancelled"


async def test_an_expired_run_frees_its_order_key(world):
    registry = await world.start(job := recording(world, order_key="fails"), queues=["default"])
    await registry.using(queue="nobody", expires=60).enqueue(job, "a")
    await registry.enqueue(job, "b")
    await world.advance(70)
    assert [text for _, text in job.calls] == ["b"]


async def test_a_fire_expires_counting_from_its_instant(world):
    registry = await world.start(interval(10, name="job", expires=3)(lambda: None))
    await registry.pause_queue("default")
    await world.advance(14)
    assert [run.state for run in await registry.runs()] == ["cancelled"]


@pytest.mark.parametrize("grouped", [False, True], ids=["plain", "in a TaskGroup"])
async def test_fail_fails_the_run_at_once_whatever_its_retries(world, grouped):
    async def refuse():
        raise Fail("the card was declined")

    @task(retries=5)
    async def job():
        if not grouped:
            await refuse()
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    run = await (await world.start(job)).enqueue(job)
    await world.advance("1h")
    with pytest.raises(RunFailedError, match="the card was declined"):
        await run.result()
    assert (await run.refresh()).attempt == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"debounce": 5}, "debounce needs a key"),
        ({"unique_for": 5}, "unique_for needs a key"),
        ({"unique": 1, "max_delay": 5}, "max_delay limits a debounce"),
        ({"unique": 1, "debounce": 5, "session": object()}, "cannot be rolled back"),
        ({"unique": 1, "debounce": 5, "delay": 1}, "cannot go with delay"),
        ({"unique": 1, "debounce": 5, "unique_for": 9}, "unique_for drops it"),
        ({"unique": 1, "debounce": 5}, "has an order_key"),
        ({"tags": dict.fromkeys("abcdefghijk", 1)}, "11 tags is over the limit of 10"),
        ({"tags": {"a": None}}, "for the tag 'a'"),
        ({"tags": {"a": "x" * 101}}, "1 to 100 characters"),
        ({"tags": ["a"]}, "expected a dict"),
    ],
)
async def test_bad_options_are_refused_and_store_nothing(world, options, words):
    registry = await world.start(job := recording(world, order_key="text"))
    with pytest.raises(ConfigurationError, match=words):
        await registry.using(**options).enqueue(job)
    assert await registry.runs() == []
