"""Enqueued runs: their order, retries, progress and cancellation."""

import asyncio
import itertools
import threading
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from fastapi_cron import (
    ConfigurationError,
    Event,
    JobContext,
    Retry,
    RunCancelledError,
    RunFailedError,
    RunNotFoundError,
    RunStateError,
    interval,
    task,
)
from fastapi_cron.stores import MemoryStore
from tests.support import Switchboard, eventually, heard, running


@pytest.fixture
def note(world):
    """A task that notes its argument and the time."""

    @task
    async def note(text: str = "", lasts: float = 0):
        note.texts.append(text)
        note.times.append(world.elapsed)
        if lasts:
            await world.sleep(lasts)

    note.texts, note.times = [], []
    return note


async def state_of(run):
    return (await run.refresh()).state


async def test_priority_then_due_then_first_enqueued(world, note):
    other = task(name="other")(lambda text: note.texts.append(text))
    registry = await world.start(note, other, concurrency=1)
    await registry.using(delay=2).enqueue(note, "e")
    await registry.enqueue(note, "b")
    await registry.enqueue(other, "c")
    await registry.enqueue(note, "d")
    await registry.using(priority=-1).enqueue(note, "f")
    await registry.using(priority=5, delay=3).enqueue(other, "a")
    await registry.using(priority=9, delay="1h").enqueue(note, "not due")
    world.jump(5)
    await world.advance()
    assert note.texts == list("abcdef")


async def test_a_delay_longer_than_the_lease_runs_once_when_due(world, note):
    registry, _ = await world.start(note, timezone="Asia/Tokyo"), await world.start(note)
    run = await registry.using(delay="1h").enqueue(note)
    await registry.using(at="tomorrow at 9am").enqueue(note)
    await registry.using(at=world.now + timedelta(seconds=5)).enqueue(note)
    assert (run.state, run.attempt, run.due_at) == ("queued", 0, world.now + timedelta(hours=1))
    await world.advance("2d")
    assert note.times == [5, 3600, 86400]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": datetime(2030, 1, 1)}, "time zone"),  # noqa: DTZ001
        ({"at": "someday"}, "someday"),
        ({"delay": -1}, "delay"),
        ({"delay": 1, "at": "at 5pm"}, "not both"),
        ({"priority": 2**31}, "whole number"),
        ({"unique": "k" * 1001}, "1,000 characters"),
        ({"queue": "q" * 201}, "limit of 200"),
    ],
)
async def test_bad_enqueue_options(world, options, words):
    with pytest.raises(ConfigurationError, match=words):
        (await world.start()).using(**options)


async def test_a_session_is_refused_by_a_store_that_cannot_join_it(note):
    async with running(note) as registry:
        with pytest.raises(ConfigurationError, match="PostgreSQL or MySQL"):
            await registry.using(session=object()).enqueue(note)
        assert await registry.runs() == []


async def test_a_unique_key_gives_the_unfinished_run(world, note):
    other = task(name="other")(lambda: None)
    registry, key = await world.start(note, other), "any \0 text \ud800"
    first, again = await asyncio.gather(*(registry.using(unique=key).enqueue(note, text, 5) for text in "ab"))
    assert (again.id, again.kwargs["text"]) == (first.id, "a")
    assert (await registry.using(unique=key).enqueue(other)).id != first.id
    await world.advance(1)
    assert (await registry.using(unique=key).enqueue(note)).state == "running"
    await world.advance(5)
    assert (await registry.using(unique=key).enqueue(note)).id != first.id


async def test_concurrency_is_per_queue_and_does_not_hold_up_schedules(world, note):
    fires = []
    tick = interval(1, name="tick")(lambda: fires.append(world.elapsed))
    registry = await world.start(note, tick, concurrency={"default": 2, "mail": 1})
    await registry.enqueue_many(note, [{"lasts": 10}] * 3)
    await registry.using(queue="mail").enqueue_many(note, [{"lasts": 10}] * 2)
    await world.advance(2)
    assert (await registry.counts(), fires) == (
        {"queued": 2, "running": 3, "succeeded": 2, "failed": 0, "cancelled": 0},
        [1, 2],
    )


async def test_a_node_works_only_on_its_queues(world, note):
    web = await world.start(note, work=False)
    await web.enqueue(note, "default")
    await web.using(queue="mail").enqueue(note, "mail")
    await world.start(note, queues=["mail"])
    await world.advance(5)
    assert (note.texts, (await web.health()).unknown_jobs) == (["mail"], ["note"])


async def test_a_paused_queue_waits_on_every_node_and_across_restarts(world, note):
    tick = interval(10, name="tick")(lambda: note.texts.append("tick"))
    web, worker = await world.start(note, work=False), await world.start(note, tick)
    await web.pause_queue("default")
    await web.pause_queue("default")
    await web.enqueue(note, "task")
    await world.advance(15)
    await world.stop(worker)
    await world.start(note, tick)
    await world.advance(1)
    assert (note.texts, [(queue.paused, queue.counts["queued"]) for queue in await web.queues()]) == ([], [(True, 2)])
    await web.resume_queue("default")
    await world.advance()
    assert sorted(note.texts) == ["task", "tick"]


@pytest.mark.parametrize("distributed", [True, False])
@pytest.mark.parametrize(
    ("backoff", "times"),
    [
        (None, [0, 1, 3, 7]),
        ("5s", [0, 5, 10, 15]),
        (lambda n: n * 10, [0, 10, 30, 60]),
        (lambda n: 1 / 0, [0, 1, 3, 7]),
    ],
)
async def test_retries_follow_the_backoff(world, distributed, backoff, times):
    seen = []

    @interval("1h", immediately=True, retries=3, backoff=backoff, distributed=distributed)
    async def job(ctx: JobContext):
        seen.append((world.elapsed, ctx.attempt, ctx.last_attempt, ctx.data.get("n")))
        ctx.data["n"] = ctx.attempt
        raise KeyError(ctx.attempt)

    registry = await world.start(job)
    events = heard(registry, Event.EXECUTION_RETRYING, Event.EXECUTION_FAILED)
    await world.advance(100)
    assert seen == list(zip(times, [1, 2, 3, 4], [False, False, False, True], [None, 1, 2, 3], strict=True))
    assert [(event.type[10:], event.attempt) for event in events] == [
        *(("retrying", n) for n in (1, 2, 3)),
        ("failed", 4),
    ]
    run = await (await registry.get("job")).last_run()
    assert (run.state, run.attempt, run.error) == ("failed", 4, "KeyError: 4")
    assert [(each.node, each.error) for each in run.attempts] == [(run.node, f"KeyError: {n}") for n in (1, 2, 3, 4)]
    assert "raise KeyError(ctx.attempt)" in run.attempts[0].traceback


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(OSError(), 3), (ValueError(), 1), (SystemExit(3), 1), (asyncio.CancelledError(), 1)],
    ids=lambda value: type(value).__name__,
)
async def test_only_what_retry_on_names_is_retried_and_no_failure_is_silent(world, error, attempts, caplog):
    @task(retries=2, retry_on=OSError)
    async def job():
        raise error

    run = await (await world.start(job)).enqueue(job)
    await world.advance("1m")
    with pytest.raises(RunFailedError, match=type(error).__name__):
        await run.result()
    assert (await run.refresh()).attempt == attempts
    assert [record.exc_info[1] for record in caplog.records if record.levelname == "ERROR"] == [error]


async def test_an_error_whose_text_cannot_be_stored_is_escaped(world, caplog):
    @task
    async def job():
        raise ValueError("\0 \ud800")

    caplog.set_level("CRITICAL", "fastapi_cron")  # The test runner could not pass such a traceback on.
    run = await (await world.start(job)).enqueue(job)
    await world.advance()
    assert (await run.refresh()).error == "ValueError: \0 \\ud800"


async def test_retry_runs_again_without_spending_an_attempt(world):
    seen = []

    @task
    async def poll(ctx: JobContext) -> str:
        seen.append((world.elapsed, ctx.attempt))
        if len(seen) < 150:
            raise Retry(after="1m")
        return "ready"

    run = await (await world.start(poll)).enqueue(poll)
    await world.advance("3h")
    assert (await run.result(), seen) == ("ready", [(60 * n, 1) for n in range(150)])
    assert len((await run.refresh()).attempts) == 100


async def test_a_time_limit_fails_the_attempt_and_retries_apply(world):
    @task(time_limit=5, retries=1, backoff=0)
    async def job():
        await world.sleep("1h")

    run = await (await world.start(job)).enqueue(job)
    await world.advance(11)
    assert [each.error for each in (await run.refresh()).attempts] == [
        "TimeoutError: The job ran past its time limit of 5 seconds."
    ] * 2


async def test_a_thread_past_its_limit_is_told_and_keeps_its_slot():
    told, release = threading.Event(), threading.Event()

    @task(time_limit="10ms")
    def slow(ctx: JobContext):
        while not release.wait(0.005):
            if ctx.cancelled:
                told.set()

    quick = task(name="quick")(lambda: None)
    async with running(slow, quick, concurrency=1) as registry:
        first, second = await registry.enqueue(slow), await registry.enqueue(quick)
        await eventually(told.is_set)
        with pytest.raises(TimeoutError, match="has not finished"):
            await second.result(timeout="50ms")
        assert await state_of(first) == "running"
        release.set()
        await second.result()
        with pytest.raises(RunFailedError, match="time limit"):
            await first.result(timeout=5)


async def test_cancel_a_queued_run_and_retry_it(world, note):
    registry = await world.start(note)
    events, run = heard(registry, Event.EXECUTION_CANCELLED), await registry.using(delay=5, unique="k").enqueue(note)
    assert (await run.cancel(), await run.cancel()) == (True, False)
    await world.advance(10)
    with pytest.raises(RunCancelledError):
        await run.result()
    assert (note.times, [event.run_id for event in events]) == ([], [run.id])
    rival = await registry.using(unique="k").enqueue(note)
    with pytest.raises(RunStateError, match="unique key"):
        await run.retry()
    await rival.cancel()
    assert (await run.retry()).state == "queued"
    await world.advance()
    assert note.times == [10]
    with pytest.raises(RunStateError, match="has succeeded"):
        await run.retry()


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_cancel_a_running_run(world, note, elsewhere):
    worker, web = await world.start(note), await world.start(work=False)
    run = await worker.enqueue(note, lasts=3600)
    await world.advance(1)
    assert await (await (web if elsewhere else worker).get_run(run.id)).cancel()
    await world.advance(1)
    run = await run.refresh()
    assert (run.state, [each.outcome for each in run.attempts]) == ("cancelled", ["cancelled"])


async def test_a_run_that_returns_after_being_cancelled_is_cancelled(world, note):
    worker, web = await world.start(note), await world.start(work=False)
    events, run = heard(worker), await worker.enqueue(note, lasts=0.1)
    await world.advance()
    await (await web.get_run(run.id)).cancel()
    await world.advance(0.2)
    assert await state_of(run) == "cancelled"
    assert [event.type for event in events if event.run_id] == ["execution:started", "execution:cancelled"]


async def test_a_local_run_can_be_cancelled_and_retried(world):
    starts = []

    @interval("1h", immediately=True, distributed=False)
    async def job():
        starts.append(world.elapsed)
        await world.sleep(10)

    registry = await world.start(job)
    await world.advance(1)
    (run,) = await registry.runs(job)
    await run.cancel()
    await world.advance(1)
    assert await state_of(run) == "cancelled"
    await run.retry()
    await world.advance(20)
    assert (starts, await state_of(run)) == ([0, 2], "succeeded")


async def test_a_failed_run_is_retried_with_its_retries_anew(world):
    @task(retries=1, backoff=0)
    async def job(ctx: JobContext):
        assert ctx.attempt == 4

    run = await (await world.start(job)).enqueue(job)
    await world.advance()
    assert await state_of(run) == "failed"
    await run.retry()
    await world.advance()
    run = await run.refresh()
    assert (run.state, run.attempt, run.error) == ("succeeded", 4, None)


@pytest.mark.parametrize("report", ["progress", "checkpoint"])
async def test_a_tight_loop_of_reports_is_merged_and_the_last_one_is_stored(report):
    line, release, updates = Switchboard(MemoryStore()), threading.Event(), []

    async def count(operation, call):
        updates.extend([operation] * (operation == "update"))
        return await call()

    @task
    def job(ctx: JobContext):
        for step in range(1, 20_001):
            ctx.data["step"] = step
            ctx.progress(step / 400, f"step {step}") if report == "progress" else ctx.checkpoint()
        release.wait(60)

    async def latest():
        return (seen := await run.refresh()).data == {"step": 20_000} and seen

    line.intercept = count
    async with running(job, store=line) as registry:
        run = await registry.enqueue(job)
        seen = await eventually(latest)
        release.set()
    assert seen.state == "running"
    assert (seen.progress, seen.message) == ((50, "step 20000") if report == "progress" else (None, None))
    assert len(updates) < 1000


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda ctx: ctx.progress(101), "from 0 to 100"),
        (lambda ctx: ctx.progress(float("nan")), "from 0 to 100"),
        (lambda ctx: (ctx.data.update({1: 2}), ctx.checkpoint()), "would come back changed"),
        (lambda ctx: (ctx.data.update(a=object()), ctx.checkpoint()), "cannot be saved"),
        (lambda ctx: (ctx.data.update(a="x" * 70_000), ctx.checkpoint()), "64 KiB"),
        (lambda ctx: ctx.reschedule("5m"), "Raise Retry"),
    ],
)
async def test_misusing_the_context_fails_clearly(misuse, words):
    @task
    async def job(ctx: JobContext):
        misuse(ctx)

    async with running(job) as registry:
        with pytest.raises(RunFailedError, match=words):
            await (await registry.enqueue(job)).result()


async def test_runs_are_listed_newest_first_and_paged(world, note):
    registry = await world.start(note)
    ids = [run.id for run in await registry.enqueue_many(note, [{}] * 2500)][::-1]
    first = await registry.runs()
    assert [run.id for run in first + await registry.runs(note, " Queued", 5000, after=first[-1])] == ids
    assert await registry.runs("nobody") == await registry.runs("\0") == await registry.runs(state="failed") == []
    for bad in ({"state": "done"}, {"limit": 0}, {"after": "x"}):
        with pytest.raises(ConfigurationError):
            await registry.runs(**bad)
    for unknown in ("0" * 32, "\0", "x" * 10_000):
        with pytest.raises(RunNotFoundError):
            await registry.get_run(unknown)


async def test_a_jobs_priority_applies_unless_the_call_gives_one(world, note):
    urgent = task(name="urgent", priority=5)(lambda text: note.texts.append(text))
    registry = await world.start(note, urgent, concurrency=1)
    await registry.using(priority=0).enqueue(urgent, "b")
    await registry.enqueue(note, "c")
    await registry.enqueue(urgent, "a")
    await world.advance()
    assert note.texts == list("abc")


async def test_a_node_claims_only_the_ten_runs_that_it_can_start(world, note):
    registry = await world.start(note)
    await registry.enqueue_many(note, [{"lasts": 10}] * 15)
    await world.advance(1)
    assert [len(await registry.runs(state=state)) for state in ("running", "queued")] == [10, 5]
    await world.start(note)
    await world.advance(1)
    assert note.times == [0] * 10 + [1] * 5


async def test_a_thread_that_heeds_a_cancel_ends_its_run_as_cancelled():
    began, never = threading.Event(), threading.Event()

    @task(retries=3)
    def job(ctx: JobContext):
        began.set()
        while not never.wait(0.005):
            ctx.raise_if_cancelled()

    async with running(job) as registry:
        run = await registry.enqueue(job)
        await eventually(began.is_set)
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result(timeout=20)
        assert [each.outcome for each in (await run.refresh()).attempts] == ["cancelled"]


async def test_ids_made_together_cannot_be_guessed_from_each_other(world, note):
    ids = sorted(int(run.id, 16) for run in await (await world.start(note)).enqueue_many(note, [{}] * 200))
    steps = {later - earlier for earlier, later in pairwise(ids)}
    assert len(steps) == 199
    assert all(len({each >> bit & 1 for each in ids}) == 2 for bit in range(72))


async def test_a_large_claim_starts_in_order_and_lets_other_tasks_in(world):
    ran, seen = [], set()

    @task
    async def job(n: int):
        ran.append(n)

    async def bystander():
        while True:
            seen.add(len(ran))
            await asyncio.sleep(0)

    registry = await world.start(job, concurrency=1000)
    watching = asyncio.create_task(bystander())
    await registry.enqueue_many(job, [{"n": n} for n in range(1000)])
    await world.advance()
    watching.cancel()
    assert ran == list(range(1000))
    assert max(after - before for before, after in itertools.pairwise(sorted(seen))) <= 100
