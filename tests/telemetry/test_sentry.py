"""What Sentry is sent about failures. The newest Python has version 3 of the SDK, and the oldest has version 2."""

import logging
import os
import signal
from contextlib import suppress

import pytest
import sentry_sdk
from fastapi import FastAPI

from fastapi_cron import Event, Fail, Flow, Retry, RunFailedError, ScheduleModule, current_job, task
from fastapi_cron.telemetry.sentry import _app_scope, report_jobs
from fastapi_cron.testing import AsyncFakeTime
from tests.telemetry.sentry_support import sent, sentry_in_child, start_sentry

pytestmark = pytest.mark.usefixtures("sentry")
log = logging.getLogger("shop")


def reported(*services, **options):
    module = ScheduleModule(services=services, store="memory://", **options)
    for _ in ("twice", "reports once"):
        report_jobs(module)
    return module


def fake_time(*services):
    return AsyncFakeTime(FastAPI(lifespan=reported(*services)), raise_failures=False)


async def events_of(function, **options):
    job = task(name="job", **options)(function)
    async with fake_time(job) as time:
        await time.registry.enqueue(job)
        await time.advance("1h")
    return sent()


def exception_of(event):
    return event["exception"]["values"][-1]


def last_frame(event):
    return exception_of(event)["stacktrace"]["frames"][-1]


def crumbs(event):
    return [each["message"] for each in event["breadcrumbs"]["values"]]


def decline():
    card = "4242"
    sentry_sdk.set_tag("customer", "acme")
    log.warning("attempt %d", current_job().attempt)
    raise ValueError(f"declined {len(card)}")


async def async_decline():
    decline()


@pytest.mark.parametrize("function", [lambda: decline(), async_decline], ids=["def", "async def"])
async def test_only_the_last_attempt_makes_an_event_and_it_has_that_attempts_scope(function):
    (event,) = await events_of(function, retries=2, queue="billing")
    assert exception_of(event)["value"] == "declined 4"
    assert exception_of(event)["mechanism"]["handled"] is False
    assert last_frame(event)["function"] == "decline"
    assert event["transaction"] == "job"
    assert len(event["tags"].pop("fastapi_cron.run_id")) == 32
    assert {name: str(value) for name, value in event["tags"].items()} == {
        "customer": "acme",
        "fastapi_cron.job": "job",
        "fastapi_cron.queue": "billing",
        "fastapi_cron.attempt": "3",
    }
    assert [text for text in crumbs(event) if text.startswith("attempt")] == ["attempt 3"]


async def test_fail_makes_an_event_although_retries_are_left():
    def job():
        raise Fail("no such card")

    (event,) = await events_of(job, retries=5)
    assert exception_of(event)["value"] == "no such card"


async def test_a_retry_that_succeeds_and_a_cancel_make_no_event():
    @task(retries=1)
    async def flaky(ending: str):
        ctx = current_job()
        if ending == "cancelled":
            await time.sleep("1d")
        if not ctx.data:
            ctx.data["tried"] = True
            raise Retry if ending == "deferred" else ValueError

    async with fake_time(flaky) as time:
        *_, last = await time.registry.enqueue_many(flaky, [{"ending": x} for x in ("raised", "deferred", "cancelled")])
        await time.advance("1h")
        await last.cancel()
        await time.drain()
        assert [run.state for run in await time.registry.runs()] == ["cancelled", "succeeded", "succeeded"]
    assert sent() == []


async def test_a_workflow_that_waits_makes_no_event():
    async def job(flow: Flow):
        await flow.sleep("1m")
        log.error("woken")

    assert [each["logentry"]["message"] for each in await events_of(job)] == ["woken"]


async def test_runs_that_execute_together_have_separate_scopes_and_traces():
    @task
    async def job(tenant: str):
        sentry_sdk.set_user({"id": tenant})
        await time.sleep("1s")
        raise ValueError(tenant)

    async with fake_time(job) as time:
        await time.registry.enqueue_many(job, [{"tenant": "a"}, {"tenant": "b"}])
        await time.advance("1m")
    assert sorted((exception_of(each)["value"], each["user"]["id"]) for each in sent()) == [("a", "a"), ("b", "b")]
    assert len({each["contexts"]["trace"]["trace_id"] for each in sent()}) == 2


async def test_an_event_has_the_tags_that_the_app_set_at_import():
    _app_scope().set_tag("region", "eu")
    try:
        (event,) = await events_of(lambda: decline())
    finally:
        _app_scope().remove_tag("region")
    assert event["tags"]["region"] == "eu"


async def test_a_jobs_own_events_are_sent_with_its_tags():
    (event,) = await events_of(lambda: log.error("stock is low"))
    assert event["tags"]["fastapi_cron.job"] == "job"


async def test_a_jobs_own_fingerprint_is_kept():
    def job():
        sentry_sdk.get_isolation_scope().fingerprint = ["mine"]
        raise ValueError

    (event,) = await events_of(job)
    assert event["fingerprint"] == ["mine"]


async def test_the_sdks_options_apply():
    start_sentry(ignore_errors=[ValueError])
    assert await events_of(lambda: decline()) == []


async def test_the_schedulers_other_logged_errors_still_become_events():
    job = task(name="job")(lambda: None)
    async with fake_time(job) as time:
        time.registry.on(Event.EXECUTION_FINISHED, lambda _: 1 / 0)
        await time.registry.enqueue(job)
        await time.drain()
    assert [exception_of(each)["type"] for each in sent()] == ["ZeroDivisionError"]


async def test_a_run_that_fails_with_its_node_is_reported_by_the_rescuer():
    @task(at_most_once=True)
    async def pay():
        await time.sleep("1d")

    async with fake_time(pay) as time:
        run = await time.registry.enqueue(pay)
        await time.drain()
        await time.restart(crash=True)
        await time.advance("1h")
    (event,) = [each for each in sent() if "died or was cut off" in exception_of(each)["value"]]
    assert event["tags"]["fastapi_cron.run_id"] == run.id
    assert event["fingerprint"] == ["RunFailedError", "pay"]


@task(background=True, at_most_once=True)
def in_child(ending: str):
    if ending == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "logged":
        return log.error("stock is low")
    return decline()


async def events_of_child(ending, **options):
    async with reported(in_child, **options).run() as registry:
        with suppress(RunFailedError):
            await (await registry.enqueue(in_child, ending)).result(60)
    return sent()


@pytest.mark.parametrize("child_lifespan", [sentry_in_child, None])
async def test_a_childs_failure_has_the_childs_frames_and_scope(child_lifespan):
    (event,) = await events_of_child("raised", child_lifespan=child_lifespan)
    assert last_frame(event)["function"] == "decline"
    assert event["tags"]["customer"] == "acme"
    assert crumbs(event).count("attempt 1") == 1
    assert ("vars" in last_frame(event)) == bool(child_lifespan), "only a child with the app's options knows it may"


@pytest.mark.parametrize("child_lifespan", [sentry_in_child, None])
async def test_an_error_that_a_child_logs_makes_one_event(child_lifespan):
    (event,) = await events_of_child("logged", child_lifespan=child_lifespan)
    assert event["tags"]["fastapi_cron.job"] == "in_child"


async def test_a_killed_child_is_reported_by_its_parent():
    (event,) = await events_of_child("killed")
    assert "SIGKILL" in exception_of(event)["value"]
