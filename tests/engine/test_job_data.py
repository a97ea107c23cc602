"""`ctx.data` that cannot be saved when an attempt ends."""

import pytest

from fastapi_cron import JobContext, Retry, task


def nested(levels):
    value = 0
    for _ in range(levels):
        value = [value]
    return value


async def run_keeping(world, value, error):
    """The run of a job that puts `value` in its data, and raises `error` in its first attempt."""

    @task(retries=1, backoff=0)
    async def job(ctx: JobContext):
        if not ctx.data:
            ctx.data["value"] = value
            if errors:
                raise errors.pop()

    errors = [error] if error else []
    run = await (await world.start(job)).enqueue(job)
    await world.advance(5)
    return await run.refresh()


@pytest.mark.parametrize("error", [OSError("down"), Retry(after=1)], ids=["failure", "Retry"])
@pytest.mark.parametrize(
    ("value", "words"),
    [({1}, "set"), ("x" * 70_000, "64 KiB"), (nested(300), "levels deep"), (nested(20_000), "levels deep")],
    ids=["set", "large", "deep", "very deep"],
)
async def test_a_run_fails_rather_than_being_retried_with_older_data(world, error, value, words):
    run = await run_keeping(world, value, error)
    assert run.state == "failed"
    assert words in run.error


async def test_the_jobs_own_error_is_kept(world):
    run = await run_keeping(world, {1}, OSError("down"))
    assert run.attempts[0].error == "OSError: down"


async def test_a_run_that_returns_has_succeeded_all_the_same(world):
    assert (await run_keeping(world, {1}, None)).state == "succeeded"


async def test_the_deepest_data_that_is_saved_can_be_read(world):
    assert (await run_keeping(world, nested(199), OSError())).data == {"value": nested(199)}
