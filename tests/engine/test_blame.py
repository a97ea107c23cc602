"""A run fails for killing its node, or for not fitting the code, only when the evidence is against that run."""

import pytest

from fastapi_cron import JobContext, Retry, interval, task


@pytest.mark.parametrize("error", [Retry(after=0), ValueError()], ids=["Retry", "a failure with retries left"])
@pytest.mark.parametrize("kind", ["task", "schedule"])
async def test_crashes_with_healthy_attempts_between_them_do_not_add_up(world, error, kind):
    async def resume():
        await world.sleep(20)
        raise error

    options = {"retries": 100, "backoff": 0}
    job = task(**options)(resume) if kind == "task" else interval("30d", **options)(resume)
    node = await world.start(job)
    run = await (await node.get(job)).trigger()
    for _ in range(6):
        await world.advance(5, every_chore=True)
        await world.crash(node)
        node = await world.start(job)
        await world.advance(40, every_chore=True)
    run = await node.get_run(run.id)
    assert run.state == "running"
    assert [each.outcome for each in run.attempts].count("lost") == 6


async def test_each_meeting_with_old_code_gets_its_own_hour_of_patience(world):
    @task(name="export")
    async def old(): ...

    @task(name="export")
    async def new(shape: str):
        raise Retry(after="3h")

    node = await world.start(new)
    run = await node.using(delay=1).enqueue(new, "csv")
    for _ in range(2):
        await world.stop(node)
        node = await world.start(old)
        await (await node.get_run(run.id)).retry()
        await world.advance("50m")
        assert (await node.get_run(run.id)).state == "queued"
        await world.stop(node)
        node = await world.start(new)
        await world.advance("2h")
    assert [each.outcome for each in (await node.get_run(run.id)).attempts] == ["deferred"] * 2


@pytest.mark.parametrize("gap", [0, 15, 60])
async def test_an_innocent_run_outlives_two_runs_that_each_kill_the_process(world, gap):
    killers = set()

    @task
    async def poison(ctx: JobContext):
        killers.add(ctx.run_id)
        await world.sleep("1h")

    @task
    async def innocent():
        await world.sleep(100)

    node = await world.start(poison, innocent)
    await node.enqueue(innocent)
    for delay in (1, 1 + gap):
        await node.using(delay=delay).enqueue(poison)
    for _ in range(300):
        await world.advance(1, every_chore=True)
        if killers:
            killers.clear()
            await world.crash(node)
            node = await world.start(poison, innocent)
    assert [run.state for run in await node.runs(innocent)] == ["succeeded"]
    assert ["kills the process" in run.error for run in await node.runs(poison)] == [True, True]
