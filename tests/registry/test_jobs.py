"""Job handles, and schedules made at run time."""

import asyncio
from datetime import timedelta
from uuid import UUID

import pytest

from fastapi_cron import (
    ArgumentError,
    ConfigurationError,
    DuplicateJobError,
    Event,
    JobContext,
    JobNotFoundError,
    NotRunningError,
    RunFailedError,
    ScheduleError,
    ScheduleModule,
    SchedulerError,
    SchedulerRegistry,
    ScheduleSpec,
    cron,
    interval,
    task,
)
from fastapi_cron.stores import MemoryStore
from tests.support import eventually, heard, running

everywhere = pytest.mark.parametrize("distributed", [True, False], ids=["distributed", "local"])


@pytest.fixture
def remind(world):
    @task(queue="mail", retries=1, backoff=1)
    async def remind(ctx: JobContext, user: int = 0, lasts: int = 0):
        remind.calls.append((world.elapsed, ctx.job, user))
        await world.sleep(lasts)

    remind.calls = []
    return remind


def ticker(world, **options):
    async def tick():
        tick.times.append(world.elapsed)

    tick.times = []
    return interval(10, **options)(tick)


async def test_a_handle_describes_its_job(world, remind):
    @cron("0 3 * * *", timezone="Asia/Tokyo")
    async def nightly():
        await world.sleep(5)

    registry = await world.start(nightly, remind)
    job, plain = await registry.get("nightly"), await registry.get(remind)
    assert (job.name, job.kind, job.schedule, job.timezone) == ("nightly", "cron", "0 3 * * *", "Asia/Tokyo")
    assert [fire.isoformat() for fire in job.next_runs(2)] == ["2027-01-05T03:00:00+09:00", "2027-01-06T03:00:00+09:00"]
    assert (await job.status(), await job.last_run(), await job.runs_left()) == ("idle", None, None)
    await world.advance("18h1s")
    assert (await job.status(), job.next_run().day) == ("running", 6)
    await world.advance(5)
    assert (await job.status(), (await job.last_run()).scheduled_at.hour) == ("idle", 3)
    assert (plain.kind, plain.schedule, plain.next_run(), await plain.status()) == ("task", None, None, "idle")
    with pytest.raises(ConfigurationError, match="Pause its queue"):
        await plain.stop()
    with pytest.raises(JobNotFoundError, match="Did you mean 'nightly'"):
        await registry.get("Nightly")


@everywhere
async def test_stop_and_start_reach_every_node_survive_restarts_and_catch_nothing_up(world, distributed):
    tick = ticker(world, distributed=distributed)
    worker, web = await world.start(tick), await world.start(tick, intervals=False)
    events, job = heard(web, Event.JOB_STOPPED, Event.JOB_STARTED), await web.get("tick")
    await world.advance(15)
    await job.stop()
    await job.stop()
    await world.advance(25)
    await world.stop(worker)
    worker = await world.start(tick)
    await world.advance(35)
    assert (tick.times, await (await worker.get("tick")).status(), job.next_run()) == ([10], "stopped", None)
    await job.start()
    await world.advance(20)
    assert (tick.times, [event.type for event in events]) == ([10, 80, 90], ["job:stopped", "job:started"])


@everywhere
async def test_a_disabled_job_is_stopped_at_every_boot_until_the_code_changes(world, distributed):
    tick = ticker(world, disabled=True, distributed=distributed)
    node = await world.start(tick)
    await (await node.get("tick")).start()
    await world.advance(10)
    await world.stop(node)
    node = await world.start(tick)
    await world.advance(20)
    await world.stop(node)
    await world.start(enabled := ticker(world, distributed=distributed))
    await world.advance(10)
    assert (tick.times, enabled.times) == ([10], [40])


@everywhere
async def test_a_removed_declared_job_is_back_at_the_next_boot(world, distributed):
    tick = ticker(world, distributed=distributed)
    one, two = await world.start(tick), await world.start(tick)
    job = await two.get("tick")
    await one.remove("tick")
    await world.advance(25)
    assert (tick.times, await job.status(), await two.exists("tick"), await two.jobs()) == ([], "destroyed", False, [])
    with pytest.raises(JobNotFoundError):
        await job.start()
    await world.stop(one)
    await world.stop(two)
    await world.start(tick)
    await world.advance(10)
    assert len(tick.times) == 1


@everywhere
async def test_execute_returns_the_result_or_raises_and_leaves_the_schedule_alone(distributed):
    outcomes = [object(), KeyError("first"), KeyError("second")]

    @interval("1h", max_executions=1, retries=1, backoff=0, distributed=distributed)
    def job():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async with running(job) as registry:
        handle, expected = await registry.get("job"), outcomes[0]
        before = handle.next_run()
        assert await handle.execute() is expected
        await handle.stop()
        with pytest.raises(KeyError, match="second"):
            await handle.execute()
        await handle.start()
        assert (handle.next_run(), await handle.runs_left()) == (before, 1)


@everywhere
async def test_a_client_sees_a_job_that_no_node_has_registered_stop_and_start(distributed):
    async with ScheduleModule(services=[ticker(None, distributed=distributed)], store="memory://").connect() as client:
        job = await client.get("tick")
        statuses = [await job.status(), await job.stop() or await job.status(), await job.start() or await job.status()]
        assert (statuses, len(job.next_runs(2))) == (["idle", "stopped", "idle"], 2)


@everywhere
async def test_a_triggered_run_can_be_looked_up(distributed):
    async with running(interval("1h", name="job", distributed=distributed)(lambda: 7)) as registry:
        assert await (await (await registry.get("job")).trigger()).result(20) == 7


async def test_a_client_stops_and_executes_jobs_through_a_worker():
    @cron("@daily")
    def job():
        raise KeyError("elsewhere")

    module = ScheduleModule(services=[job], store=MemoryStore())
    async with module.connect() as client:
        handle = await client.get("job")
        assert handle.next_run()
        await handle.stop()
        async with module.run() as node:
            assert await (await node.get("job")).status() == "stopped"
            with pytest.raises(RunFailedError, match="KeyError: 'elsewhere'"):
                await handle.execute()
        with pytest.raises(NotRunningError):
            await client.add_interval("local", 1, job, distributed=False)


async def test_triggered_runs_and_fires_never_overlap(world):
    starts = []

    @interval(10)
    async def job():
        starts.append(world.elapsed)
        await world.sleep(12)

    handle = await (await world.start(job)).get("job")
    runs = [await handle.trigger(), await handle.trigger()]
    await world.advance(31)
    assert starts == [0, 12, 30]
    assert [(await run.refresh()).state for run in runs] == ["succeeded"] * 2


async def test_an_added_schedule_is_seen_at_once_fires_once_and_survives_restarts(world, remind):
    nodes = [await world.start(remind), await world.start(remind)]
    job = await nodes[0].add_cron("digest:42", "0 9 * * *", remind, kwargs={"user": 42}, timezone="Asia/Tokyo")
    assert (await nodes[1].get("digest:42")).next_run() == job.next_run() == world.now + timedelta(days=1)
    await world.advance("25h")
    for node in nodes:
        await world.stop(node)
    node = await world.start(remind)
    await world.advance("24h")
    assert remind.calls == [(86400, "digest:42", 42), (2 * 86400, "digest:42", 42)]
    assert [(run.queue, run.kwargs) for run in await node.runs("digest:42")] == [("mail", {"user": 42})] * 2


@everywhere
async def test_replacing_an_added_schedule(world, remind, distributed):
    def add(duration, user, **options):
        return registry.add_interval("job", duration, remind, kwargs={"user": user}, distributed=distributed, **options)

    registry = await world.start(remind)
    await add(10, 1)
    await world.advance(5)
    with pytest.raises(DuplicateJobError, match="replace=True"):
        await add(10, 2)
    await add("10s", 1, replace=True)
    await world.advance(7)
    await add(10, 2, replace=True)
    await world.advance(10)
    await add(3, 3, replace=True)
    await world.advance(3)
    assert remind.calls == [(10, "job", 1), (20, "job", 2), (25, "job", 3)]


async def test_one_of_many_concurrent_adds_gets_the_name(world, remind):
    registry = await world.start(remind)
    added = await asyncio.gather(
        *(registry.add_interval("job", n, remind) for n in range(1, 9)), return_exceptions=True
    )
    assert sum(isinstance(each, DuplicateJobError) for each in added) == 7


async def test_local_and_stored_schedules_share_one_set_of_names(world, remind):
    registry = await world.start(remind)
    for first in (True, False):
        await registry.add_interval("job", 10, remind, distributed=first)
        with pytest.raises(DuplicateJobError):
            await registry.add_interval("job", 7, remind, distributed=not first)
        await registry.add_interval("job", 7, remind, distributed=not first, replace=True)
        await world.advance(12)
        await registry.remove("job")
    assert [at for at, *_ in remind.calls] == [7, 19]


async def test_a_declared_job_cannot_take_the_name_of_an_added_one(world, remind):
    await (await world.start(remind)).add_interval("tick", 10, remind)
    with pytest.raises(ConfigurationError, match="tick: a schedule added at run time has this name"):
        await world.start(ticker(world))


async def test_remove_cancels_queued_runs_and_lets_running_ones_finish(world, remind):
    registry = await world.start(remind, concurrency=1)
    job = await registry.add_interval("job", 10, remind, kwargs={"lasts": 25}, overlap="allow")
    destroyed = heard(job, Event.JOB_DESTROYED)
    await world.advance(31)
    await registry.remove("job")
    await world.advance(100)
    assert [run.state for run in await registry.runs("job")] == ["cancelled", "cancelled", "succeeded"]
    assert (await job.status(), len(destroyed)) == ("destroyed", 1)
    await registry.remove("job", missing_ok=True)
    with pytest.raises(JobNotFoundError):
        await registry.remove("job")


@everywhere
async def test_an_added_schedule_takes_schedule_options(world, remind, distributed):
    registry = await world.start(remind)
    options = {"kwargs": {"lasts": 3}, "distributed": distributed, "max_executions": 2, "after_finish": True}
    job = await registry.add_interval("job", 10, remind, disabled=True, **options)
    await world.advance(15)
    await job.start()
    await world.advance(100)
    assert ([at for at, *_ in remind.calls], await job.runs_left()) == ([20, 33], 0)


@everywhere
@pytest.mark.parametrize(("when", "at"), [("5m", 300), (0, 0), ("today at 1am", 3600), ("2020-01-01 00:00", 0)])
async def test_an_added_timeout_runs_once_and_removes_itself(world, remind, distributed, when, at):
    registry, _ = await world.start(remind), await world.start(remind)
    job = await registry.add_timeout("once", when, remind, distributed=distributed)
    await world.advance("2h")
    assert (remind.calls, await job.status(), await registry.exists("once")) == ([(at, "once", 0)], "destroyed", False)


@everywhere
@pytest.mark.parametrize("how", ["reschedule", "add"])
async def test_a_timeout_can_chain_itself(world, distributed, how):
    times = []

    @task
    async def again(ctx: JobContext, registry: SchedulerRegistry):
        times.append(world.elapsed)
        if len(times) < 3 and how == "add":
            await registry.add_timeout("chain", 0, again, distributed=distributed)
        await world.sleep(5)
        if len(times) < 3 and how == "reschedule":
            ctx.reschedule(0)

    registry = await world.start(again)
    await registry.add_timeout("chain", 1, again, distributed=distributed)
    await world.advance(60)
    assert (times, await registry.exists("chain")) == ([1, 6, 11], False)


async def test_a_timeout_that_was_stopped_or_slept_through_is_still_owed(world, remind):
    registry = await world.start(remind)
    await registry.add_timeout("slept", 5, remind)
    await (job := await registry.add_timeout("stopped", 5, remind)).stop()
    world.jump("3d")
    await job.start()
    await world.advance()
    assert sorted(name for _, name, _ in remind.calls) == ["slept", "stopped"]


async def test_any_callable_will_do_for_this_process_only(world):
    calls = []
    registry, other = await world.start(), await world.start()
    with pytest.raises(JobNotFoundError, match="distributed=False"):
        await registry.add_interval("job", 1, lambda: None)
    await registry.add_interval("job", 1, lambda n: calls.append(n), kwargs={"n": 4}, distributed=False)
    await world.advance(2)
    assert (calls, await registry.exists("job"), await other.exists("job")) == ([4, 4], True, False)


@pytest.mark.parametrize(
    ("name", "text", "options", "error", "words"),
    [
        ("job", "0 25 * * *", {}, ScheduleError, "job: cron expression"),
        ("job", "@daily", {"timezone": "Mars/Base"}, ConfigurationError, "Mars/Base"),
        ("job", "@daily", {"user": 1}, ConfigurationError, "kwargs="),
        ("job", "@daily", {"kwargs": {"usr": 1}}, ArgumentError, "Did you mean 'user'"),
        ("job", "@daily", {"retries": 1}, ConfigurationError, "Set it on that job's decorator"),
        ("job", "@daily", {"exclude": bool}, ConfigurationError, "exclude is code"),
        ("remind", "@daily", {"replace": True}, DuplicateJobError, "declared in code"),
        ("x" * 201, "@daily", {}, ConfigurationError, "limit of 200"),
        (None, "@daily", {}, ConfigurationError, "expected text"),
    ],
)
async def test_a_bad_add_stores_nothing(world, remind, name, text, options, error, words):
    registry = await world.start(remind)
    with pytest.raises(error, match=words):
        await registry.add_cron(name, text, remind, **options)
    assert [job.name for job in await registry.jobs()] == ["remind"]


async def test_jobs_are_listed_by_name_kind_and_prefix_in_pages(sqlite_url):
    declared = [cron("@daily", name=f"m{n:04}")(lambda: None) for n in range(0, 1500, 2)]
    odd = ["%_*", "<b>\n'\"", "M", "é", "😀", "m0001 "]
    async with running(target := task(name="task")(lambda: None), *declared, store=sqlite_url) as registry:
        names = [*odd, *(f"m{n:04}" for n in range(1, 1500, 2))]
        await asyncio.gather(*(registry.add_interval(name, "1h", target) for name in names))
        listed, after = [], None
        while page := await registry.jobs(limit=400, after=after):
            listed += [job.name for job in page]
            after = listed[-1]
        assert listed == sorted([*odd, "task", *(f"m{n:04}" for n in range(1500))])
        assert [job.name for job in await registry.jobs("interval", "m000", 3)] == ["m0001", "m0001 ", "m0003"]
        assert [[job.name for job in await registry.jobs(**by)] for by in ({"prefix": "%"}, {"kind": "task"})] == [
            ["%_*"],
            ["task"],
        ]


async def test_added_schedules_fire_on_sqlite(sqlite_url):
    ran = []
    async with running(job := task(name="job")(lambda n: ran.append(n)), store=sqlite_url) as registry:
        await asyncio.gather(*(registry.add_timeout(f"t{n}", "10ms", job, kwargs={"n": n}) for n in range(600)))

        async def all_gone():
            return len(await registry.jobs()) == 1

        await eventually(all_gone)
    assert sorted(ran) == list(range(600))


async def test_schedules_come_from_settings_and_go_with_them(world):
    calls = []

    @task
    async def report(ctx: JobContext, tenant: UUID | None = None):
        calls.append((world.elapsed / 3600, tenant))

    schedules = [
        {
            "job": "report",
            "every": "every day at 3am",
            "kwargs": {"tenant": str(UUID(int=1))},
            "timezone": "Europe/Berlin",
        },
        {"job": "report", "every": "10 hours", "max_executions": 1},
        ScheduleSpec(job=report, at="tomorrow at 5pm", name="launch"),
    ]
    nodes = [await world.start(report, schedules=schedules) for _ in range(2)]
    assert (await nodes[0].get("launch")).target == "report"
    await world.advance("2d")
    for node in nodes:
        await world.stop(node)
    await world.start(report)
    await world.advance("2d")
    assert calls == [(2, UUID(int=1)), (10, None), (26, UUID(int=1)), (41, None)]


@everywhere
@pytest.mark.parametrize("fails", [True, False])
async def test_a_run_does_not_outlive_a_schedule_that_is_removed_under_it(world, distributed, fails):
    @task(retries=5)
    async def poll(ctx: JobContext, registry: SchedulerRegistry):
        await registry.remove(ctx.job)
        assert not fails

    registry = await world.start(poll)
    events, job = (
        heard(registry, Event.EXECUTION_STARTED),
        await registry.add_interval("job", 10, poll, distributed=distributed),
    )
    await world.advance("31d")
    assert (len(events), await registry.runs(), await job.status(), job.next_run()) == (1, [], "destroyed", None)


async def test_a_timeout_keeps_its_retries_for_days_and_goes_when_its_run_is_cancelled(world):
    @task(retries=9, backoff="20h")
    async def fails():
        raise ValueError

    registry = await world.start(fails)
    await registry.add_timeout("once", 0, fails)
    await world.advance("70h")
    (run,) = await registry.runs()
    assert (run.state, run.attempt, await run.cancel()) == ("queued", 4, True)
    await world.advance()
    assert not await registry.exists("once")


async def test_repeating_an_add_of_the_same_instant_does_not_run_it_twice(world, remind):
    registry, when = await world.start(remind), world.now + timedelta(seconds=5)
    for _ in range(3):
        await registry.add_timeout("once", when, remind, kwargs={"lasts": 30}, replace=True)
        await world.advance(10)
    await world.advance("1h")
    assert len(remind.calls) == 1


async def test_a_name_that_has_left_the_code_is_free_and_catches_nothing_up(world, remind):
    old, new = await world.start(ticker(world)), await world.start(remind)
    with pytest.raises(DuplicateJobError, match="another node"):
        await new.add_interval("tick", 10, remind, replace=True)
    await world.stop(old)
    await world.advance("1d")
    await new.add_interval("tick", 10, remind)
    await world.advance(10)
    assert remind.calls == [(86410, "tick", 0)]


async def test_a_job_is_named_by_its_text_function_or_handle(world):
    registry = await world.start(tick := ticker(world), task(name="z")(lambda: None))
    await world.advance(10)
    for named in ("tick", tick, await registry.get(tick)):
        assert (await registry.exists(named), len(await registry.runs(named))) == (True, 1)
        assert [job.name for job in await registry.jobs(after=named)] == ["z"]
    with pytest.raises(ConfigurationError, match="name, function or handle"):
        await registry.purge(job=7)


async def test_a_retried_fire_is_not_overlapped(world):
    @interval(10)
    async def job(ctx: JobContext):
        assert ctx.attempt == 2
        await world.sleep(15)

    registry = await world.start(job)
    await world.advance(11)
    await (await registry.runs())[0].retry()
    await world.advance(10)
    assert [run.state for run in await registry.runs()] == ["running"]


async def test_a_caller_that_gives_up_does_not_strand_a_triggered_run():
    async with running(job := task(name="job", at_most_once=True)(lambda: None)) as registry:
        caller = asyncio.create_task((await registry.get(job)).execute())
        await asyncio.sleep(0)
        caller.cancel()
        await eventually(lambda: registry.runs(state="succeeded"), 5)


@pytest.mark.parametrize(("missed", "runs"), [("once", 1), ("skip", 0), ("all", 3)])
async def test_an_added_schedule_catches_up_downtime_as_it_was_told(world, remind, missed, runs):
    registry = await world.start(remind)
    await registry.add_interval("job", 10, remind, missed=missed)
    await world.stop(registry)
    world.jump(35)
    reports = heard(await world.start(remind), Event.EXECUTION_MISSED)
    await world.advance()
    assert (remind.calls, [report.count for report in reports]) == ([(35, "job", 0)] * runs, [3])


async def test_an_added_schedule_stays_stopped_through_a_replacement_and_a_restart(world, remind):
    registry = await world.start(remind)
    await (await registry.add_interval("job", 10, remind)).stop()
    await registry.add_interval("job", 20, remind, replace=True)
    await world.stop(registry)
    job = await (await world.start(remind)).get("job")
    await world.advance(50)
    assert (await job.status(), remind.calls) == ("stopped", [])
    await job.start()
    await world.advance(10)
    assert remind.calls == [(60, "job", 0)]


async def test_a_node_reads_no_added_schedule_before_it_is_due(world, remind):
    read = []

    async def watch(operation, call):
        answer = await call()
        read.extend(name for name in ("soon", "later") if f"job/{name}" in repr(answer))
        return answer

    web = await world.start(remind, work=False)
    await web.add_interval("soon", "1h", remind)
    await web.add_interval("later", "1d", remind)
    world.line(await world.start(remind)).intercept = watch
    await world.advance("59m")
    assert read == []
    await world.advance("2m")
    assert (set(read), remind.calls) == ({"soon"}, [(3600, "soon", 0)])


async def test_a_stop_lets_the_run_in_progress_finish(world, remind):
    registry = await world.start(remind)
    job = await registry.add_interval("job", 10, remind, kwargs={"lasts": 5})
    await world.advance(11)
    await job.stop()
    await world.advance(30)
    assert [run.state for run in await registry.runs("job")] == ["succeeded"]


async def test_a_generator_cannot_be_the_target_of_a_local_schedule(world):
    async def generator():
        yield

    with pytest.raises(ConfigurationError, match="x: it is a generator"):
        await (await world.start()).add_interval("x", 10, generator, distributed=False)


async def test_the_modules_default_exclude_applies_to_added_schedules_unless_they_decline_it(world):
    @task
    async def job(): ...

    registry = await world.start(job, defaults={"exclude": lambda fire: fire.second == 10})
    added = await registry.add_interval("added", 10, job)
    await registry.add_interval("exempt", 10, job, exclude=None)
    assert [each.next_run().second for each in (added, *await registry.jobs(added=True))] == [20, 20, 10]
    await world.advance(20)
    assert [len(await registry.runs(name)) for name in ("added", "exempt")] == [1, 2]


@everywhere
async def test_trigger_lays_its_arguments_over_the_schedules_own(world, distributed):
    @task
    async def job(a: int, b: UUID | None = None):
        return f"{a} {b.int}"

    registry = await world.start(job)
    handle = await registry.add_cron("x", "@yearly", job, kwargs={"a": 1, "b": UUID(int=5)}, distributed=distributed)
    run = await handle.trigger(a=2)
    await world.advance()
    assert (run.job, await run.result()) == ("x", "2 5")
    with pytest.raises(ArgumentError, match="unknown argument 'c'"):
        await handle.trigger(c=3)


@pytest.mark.parametrize(("text", "words"), [("tomorow at 5pm", "is not a day"), ("5 minuts", "not an amount of time")])
async def test_a_typo_in_a_delay_or_an_instant_is_explained_as_either(world, text, words):
    registry = await world.start(job := task(name="job")(lambda: None))
    with pytest.raises(ScheduleError, match=f"neither a delay nor an instant.*{words}"):
        await registry.add_timeout("x", text, job)


async def test_bad_names_and_schedules_raise_the_packages_own_errors(world):
    registry = await world.start(job := task(name="job")(lambda: None))
    with pytest.raises(ConfigurationError, match="queue: expected text"):
        await registry.pause_queue("")
    with pytest.raises(SchedulerError, match="hour 25"):
        await registry.add_cron("x", "0 25 * * *", job)
    with pytest.raises(ConfigurationError, match=r"^x: .*clocks in Europe/Berlin skip"):
        await registry.add_cron("x", "* 2 * 3 0L", job, timezone="Europe/Berlin")


@pytest.mark.parametrize("options", [{"concurrency": 1}, {"retries": 1, "backoff": 0}])
async def test_a_job_can_be_executed_where_its_kind_of_schedule_is_switched_off(world, options):
    @cron("0 3 * * *", name="nightly", **options)
    async def nightly(ctx: JobContext):
        if not ctx.last_attempt:
            raise ValueError
        return "done"

    registry = await world.start(nightly, cron_jobs=False)
    run = await (await registry.get("nightly")).trigger()
    await world.advance(1)
    assert await run.result(0) == "done"
