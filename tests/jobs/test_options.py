"""Options that are wrong, and options as people type them."""

from datetime import datetime, timedelta

import pytest
from fastapi import Depends

from fastapi_cron import (
    INJECTED,
    ConfigurationError,
    ScheduleError,
    ScheduleModule,
    background_cron,
    cron,
    interval,
    task,
    timeout,
)
from fastapi_cron._jobs.options import CHECKS, Rate
from tests.support import running


def decorate(decorator):
    def nightly(user: int = 0): ...

    return decorator(nightly)


@pytest.mark.parametrize(
    ("decorator", "error", "words"),
    [
        (cron("0 25 * * *"), ScheduleError, 'cron expression "0 25 * * *": hour 25 is outside 0-23'),
        (interval("soon"), ScheduleError, '"soon"'),
        (interval(0), ScheduleError, "at least 1 ms"),
        (timeout(at=datetime(2030, 1, 1)), ScheduleError, "time zone"),  # noqa: DTZ001
        (timeout(), ConfigurationError, "a duration"),
        (timeout(5, at="tomorrow at 5pm"), ConfigurationError, "not both"),
        (timeout(5, distributed=True), ConfigurationError, "use @timeout(at="),
        (cron("@daily", time_zone="UTC"), ConfigurationError, "Did you mean 'timezone'?"),
        (task(overlap="skip"), ConfigurationError, "overlap is an option of schedules"),
        (background_cron("@daily", background=False), ConfigurationError, "Use @cron"),
    ],
)
def test_refused_at_the_decorator(decorator, error, words):
    with pytest.raises(error, match=r"^nightly: ") as caught:
        decorate(decorator)
    assert words in str(caught.value)


def test_a_decorator_without_its_schedule_or_on_a_class():
    with pytest.raises(ConfigurationError, match="nightly: @cron needs its schedule"):
        decorate(cron)
    with pytest.raises(ConfigurationError, match="on a function or a method"):
        task(dict)


class Gate:
    async def should_run(self, key, lease): ...
    async def on_complete(self, key): ...


@pytest.mark.parametrize(
    ("decorator", "words"),
    [
        (cron("@daily", immediately=True), "immediately applies only to intervals"),
        (interval(5, after_finish=True, overlap="allow"), "after_finish waits for each run"),
        (interval(5, jitter=5), "jitter must be shorter than the 5 seconds between fires"),
        (cron("0 9,10 * * *", jitter="2h"), "the 1 hour between fires"),
        (interval(5, starts_at="2031-01-01 00:00", ends_at="2030-01-01 00:00"), "ends_at is before starts_at"),
        (
            interval(5, distributed=False, concurrency=1),
            "concurrency needs the store, but this job runs in every process",
        ),
        (interval(5, coordinator=Gate(), rate_limit="1/s"), "Pass coordinator=None"),
        (interval(5, coordinator=Gate(), max_executions=1), "max_executions needs the store"),
        (interval(5, exclude=Gate().on_complete), "it cannot be async"),
        (interval(5, coordinator=Gate), "expected an object with async should_run"),
        (interval(5, max_executions=0), "max_executions: expected a whole number from 1"),
        (task(concurrency_key="user"), "concurrency_key needs a limit"),
        (task(concurrency=1, concurrency_key="usr"), "Did you mean 'user'?"),
        (task(keep="10s"), "at least a minute"),
        (task(retries=-1), "retries: expected a whole number"),
        (task(retries=True), "retries: expected a whole number"),
        (task(retry_on="ValueError"), "an exception class"),
        (task(rate_limit="fast"), '"100/minute"'),
        (task(rate_limit="0/s"), "from 1"),
        (task(background="yes"), "True or False"),
        (task(queue=""), "queue: expected text"),
        (task(name="x" * 201), "over the limit of 200"),
        (task(name="a\0b"), "NUL"),
    ],
)
async def test_refused_at_startup(decorator, words):
    with pytest.raises(ConfigurationError, match=r"^nightly: ") as caught:
        async with running(decorate(decorator)):
            pass
    assert words in str(caught.value)


class Connection: ...


def generator():
    yield


def forgot_depends(db: Connection): ...
def forgot_annotated(db: Connection = INJECTED): ...
def nothing_to_call(db=Depends()): ...
def positional(user, /): ...
def unreadable(db: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (generator, "Remove its yield"),
        (forgot_depends, "Inject it with Depends"),
        (forgot_annotated, "its annotation has no Depends"),
        (nothing_to_call, "has nothing to call"),
        (positional, "positional-only"),
        (unreadable, "Import the name at run time"),
    ],
)
async def test_signatures_that_cannot_work(function, words):
    with pytest.raises(ConfigurationError, match=rf"^{function.__name__}: .*{words}"):
        async with running(task(function)):
            pass


@pytest.mark.parametrize("text", ["100/minute", " 100 / Min ", "100 per minute", "100/m", "100/60s", "100 a minute"])
def test_rate_limits_as_typed(text):
    assert CHECKS["rate_limit"](text) == Rate(100, 60_000)


@pytest.mark.parametrize("duration", [60, 60.0, timedelta(minutes=1), "1m", " Every 60 Seconds", "every minute"])
async def test_intervals_as_typed(duration):
    async with running(decorate(interval(duration, overlap=" Skip", missed="ONCE"))) as registry:
        assert (await registry.get("nightly")).schedule == "every 1 minute"


async def test_two_task_decorators_and_a_time_that_a_zone_skips_are_listed_with_the_other_faults():
    twice = task(name="twice", retries=3)(task(queue="mail")(lambda: None))
    never = cron("* 2 * 3 0L", name="never", timezone="Europe/Berlin")(lambda: None)
    with pytest.raises(ConfigurationError) as caught:
        async with running(twice, never, lease="soon"):
            pass
    assert [fault.partition(":")[0] for fault in caught.value.faults] == ["lease", "twice", "never"]
    assert "Merge their options" in caught.value.faults[1]


@pytest.mark.parametrize(
    ("decorator", "remedy"),
    [
        (interval("at 10:15 am"), "Use @cron or add_cron"),
        (interval("every weekday"), "Use @cron or add_cron"),
        (timeout("every weekday"), "Use @cron or add_cron"),
        (timeout("at 12:00 am"), "Use @timeout\\(at="),
    ],
)
def test_a_phrase_in_the_wrong_decorator_is_pointed_to_the_right_one(decorator, remedy):
    with pytest.raises(ScheduleError, match=remedy):
        decorate(decorator)


async def test_an_option_in_the_wrong_place_is_pointed_to_the_right_one():
    with pytest.raises(ConfigurationError, match=r'defaults=\{"retries": '):
        ScheduleModule(retries=3)
    with pytest.raises(ConfigurationError, match="defaults: name cannot be a default"):
        async with running(defaults={"name": "job"}):
            pass
