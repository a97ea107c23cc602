"""Deeply nested values cost what their size suggests, or are refused."""

import math
import tracemalloc
from contextvars import ContextVar
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from fastapi_cron import ArgumentError, task
from tests.jobs.test_arguments import Patch, codec, echo_job
from tests.support import running


def nested(depth, inner=1):
    for _ in range(depth):
        inner = [inner]
    return inner


class Chain(BaseModel):
    next: "Chain | None" = None


def chain(length):
    link = None
    for _ in range(length):
        link = Chain(next=link)
    return link


def fingerprint(annotation, value):
    arguments = codec(annotation)
    return arguments.fingerprint(arguments.encode({"value": value}), "value")


async def test_a_value_at_the_depth_limit_makes_the_round_trip():
    async with running(job := echo_job(Any)) as registry:
        assert await (await registry.enqueue(job, nested(199))).result() == nested(199)


@pytest.mark.parametrize("depth", [200, 220, 5000])
@pytest.mark.parametrize(("annotation", "build"), [(Any, nested), (list, nested), (Chain, chain)])
class TestPastTheDepthLimit:
    async def test_an_argument_is_refused(self, annotation, build, depth):
        async with running(job := echo_job(annotation)) as registry:
            with pytest.raises(ArgumentError, match="nested more than 199 levels deep"):
                await registry.enqueue(job, build(depth))

    async def test_a_result_is_refused(self, annotation, build, depth):
        with pytest.raises(ArgumentError, match="nested more than 199 levels deep"):
            codec(annotation).encode_result(build(depth))


def test_a_result_with_a_number_too_long_to_read_back_is_refused():
    with pytest.raises(ArgumentError, match="JSON"):
        codec(Any).encode_result(10**5000)


@pytest.mark.parametrize("value", [nested(220), nested(5000), "\ud800"], ids=["deep", "deeper", "surrogate"])
async def test_a_propagated_value_that_could_not_be_restored_is_refused(value):
    variable = ContextVar("variable")
    async with running(job := echo_job(int), propagate=[variable]) as registry:
        variable.set(value)
        with pytest.raises(ArgumentError, match=r"propagate: 'variable'.*198 levels"):
            await registry.enqueue(job, 1)


@pytest.mark.parametrize("value", [nested(198), math.inf], ids=["deep", "infinity"])
async def test_a_propagated_value_arrives_unchanged(value):
    variable = ContextVar("variable")
    async with running(job := task(name="job")(lambda: variable.get() == value), propagate=[variable]) as registry:
        variable.set(value)
        assert await (await registry.enqueue(job)).result() is True


@pytest.mark.parametrize("value", [nested(25), [nested(15)] * 2000], ids=["deep", "deep and wide"])
async def test_a_nested_concurrency_key_takes_little_memory(value):
    @task(concurrency=1, concurrency_key="key")
    async def job(key: list): ...

    async with running(job, work=False) as registry:
        tracemalloc.start()
        try:
            await registry.enqueue(job, value)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 20_000_000


def test_deep_values_that_differ_have_different_fingerprints():
    assert fingerprint(Any, nested(25, 1)) != fingerprint(Any, nested(25, 2))


def test_the_fingerprint_of_a_deep_value_ignores_the_order_of_dicts():
    assert fingerprint(Any, nested(25, {"a": 1, "b": 2})) == fingerprint(Any, nested(25, {"b": 2, "a": 1}))


# These are in users' stores, as concurrency groups and in the names of schedules. Release 0.1.0 produced them.
@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (str, "it's", "c689857ad7240f82d8a31a84e26e053a"),
        (Any, {"b": [1, {"c": None}], "a": "\\"}, "2a8687e127a80e4b8bf5ae4ed19c6bf2"),
        (set[int], {3, 1, 2}, "4688c2d26593216ad9b794f30fec822b"),
        (Patch, Patch(age=3), "a1d84529c0558a5cb549479e3f67771d"),
        (datetime, datetime(2027, 1, 1, tzinfo=ZoneInfo("Europe/London")), "620c3477fba61cb72727ddf98513b21b"),
        (Any, nested(19), "dce681e7387385239162cc5be58d6bad"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_fingerprints_never_change(annotation, value, stored):
    assert fingerprint(annotation, value) == stored
