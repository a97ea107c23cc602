"""Settings as people type them, in YAML, TOML and the environment, mean what was meant or are refused."""

import tomllib
from datetime import date, datetime, time

import pytest
import yaml

from fastapi_cron import ConfigurationError, task
from fastapi_cron._settings import read_settings
from tests.support import running


@task
async def report(at: time | None = None, since: datetime | None = None, day: date | None = None): ...


def from_yaml(text):
    return {"job": "report", "name": "mine", **yaml.safe_load(text)}


def from_toml(text):
    return {"job": "report", "name": "mine", **tomllib.loads(text)}


async def refusal(**options):
    with pytest.raises(ConfigurationError) as caught:
        async with running(report, **options):
            pass
    return str(caught.value)


async def queues_taken(**options):
    async with running(report, **options) as registry:
        (node,) = await registry.nodes()
        return sorted(node.queues)


@pytest.mark.parametrize(
    ("spec", "first_fire"),
    [
        (from_yaml('at: "17:00"'), "2027-01-04 17:00:00+01:00"),
        (from_toml("at = 17:00:00"), "2027-01-04 17:00:00+01:00"),
        (from_yaml("at: 2027-03-04"), "2027-03-04 00:00:00+01:00"),
        (from_toml("at = 2027-03-04T09:00:00Z"), "2027-03-04 10:00:00+01:00"),
        (from_yaml("cron: 0 9 * * *\nstarts_at: 2027-03-04"), "2027-03-04 09:00:00+01:00"),
        (from_yaml("every: 300\nkwargs:"), "2027-01-04 01:05:00+01:00"),
        (from_yaml("every: at 00:05"), "2027-01-05 00:05:00+01:00"),
        (from_yaml('every: PT5M\nkwargs: {at: "17:00", day: 2027-03-04}'), "2027-01-04 01:05:00+01:00"),
    ],
    ids=str,
)
async def test_a_schedule_fires_when_it_was_meant_to(world, spec, first_fire):
    registry = await world.start(report, schedules=[spec], timezone="Europe/Berlin")
    assert str((await registry.get("mine")).next_run()) == first_fire


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (from_yaml('every: "00:05:00"'), "a duration or a time of day"),
        (from_yaml("every: 00:05"), "a duration or a time of day"),
        (from_toml("every = 00:05:00"), "a duration or a time of day"),
        (from_yaml("every: 17:00"), 'Write "1020 seconds" or "every day at 17:00"'),
        (from_yaml("every: 9:30"), "9:30 without quotes"),
        (from_yaml("every: yes"), "not bool"),
        (from_yaml("at: 17:00"), "in quotes"),
        (from_yaml("at: 20270304"), "in quotes"),
        (from_yaml("at: 2027-03-04 09:00:00"), "in quotes"),
        (from_yaml("cron: 17:00"), "in quotes"),
        (from_yaml("every: 1h\nends_at: 17:00"), "in quotes"),
        (from_yaml("every: 1h\nkwargs: {at: 17:00}"), "in quotes"),
        (from_yaml("every: 1h\nkwargs: {since: 17:00}"), "in quotes"),
        (from_yaml('every: 1h\nkwargs: {since: "20270304"}'), "1970"),
    ],
    ids=str,
)
async def test_a_schedule_with_two_readings_is_refused(spec, words):
    assert words in await refusal(schedules=[spec])


async def test_a_decimal_comma_in_a_rate_is_not_dropped():
    assert "rate_limit" in await refusal(defaults={"rate_limit": "1,5/second"})


@pytest.mark.parametrize(
    "text",
    [
        "default,mail",
        " default , mail, ",
        '["default","mail"]',
        "['default', 'mail']",
        "[default, mail]",
        '"default,mail"',
        '\'["default", "mail"]\'',
        "default\nmail\n",
    ],
)
class TestQueuesAsText:
    async def test_in_the_environment(self, text, monkeypatch):
        monkeypatch.setenv("FASTAPI_CRON_QUEUES", text)
        assert await queues_taken() == ["default", "mail"]

    async def test_in_the_option(self, text):
        assert await queues_taken(queues=text) == ["default", "mail"]


async def test_a_json_list_may_name_any_queue(monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_QUEUES", '["bulk mail", "a,b"]')
    assert await queues_taken() == ["a,b", "bulk mail"]


@pytest.mark.parametrize(
    "text", ["default mail", "[default mail]", "default;mail", "*", "all", "{a,b}", "[]", ",", "- mail"]
)
async def test_queues_that_would_leave_a_worker_idle_are_refused(text, monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_QUEUES", text)
    assert (await refusal()).startswith("FASTAPI_CRON_QUEUES: ")


@pytest.mark.parametrize("text", ['"false"', "'No'", "off\r"])
async def test_quotes_and_case_do_not_matter_in_a_variable(text, monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_WORK", text)
    async with running(report) as registry:
        assert [node.work for node in await registry.nodes()] == [False]


def test_a_size_may_be_written_as_in_kubernetes():
    assert read_settings({"max_process_memory": "512Mi"}, []).max_process_memory == 512 * 2**20


async def test_a_variable_in_lower_case_is_not_passed_over(monkeypatch):
    monkeypatch.setenv("fastapi_cron_namespace", "prod")
    assert "Rename it to FASTAPI_CRON_NAMESPACE" in await refusal()


@pytest.mark.parametrize(
    ("text", "words"),
    [('"prod"', "quotes"), ("prod # live", "comment"), ("${STAGE}", "not expanded"), ("shop-$(STAGE)", "not expanded")],
)
async def test_a_namespace_that_would_split_the_fleet_is_refused(text, words, monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_NAMESPACE", text)
    assert words in await refusal()
