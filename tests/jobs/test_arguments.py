"""Arguments and results arrive equal, or are refused."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from fastapi import Depends
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, computed_field

from fastapi_cron import ArgumentError, JobContext, JobNotFoundError, ResultError, task
from fastapi_cron._injection.plan import Plans
from fastapi_cron._jobs.arguments import Arguments
from tests.support import running


class Colour(Enum):
    RED = "red"


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    total: Decimal = Field(default=Decimal(0), alias="Total")

    @computed_field
    def double(self) -> Decimal:
        return self.total * 2


class BigOrder(Order):
    extra: int = 1


class Patch(BaseModel):
    name: str | None = None
    age: int | None = None


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    note: str = Field(default="", exclude=True)


@dataclass
class Point:
    x: float
    at: datetime | None = None


REPEATED_HOUR = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))


def echo_job(annotation):
    async def echo(value: annotation) -> annotation:
        return value

    return task(echo)


def codec(annotation):
    plan = Plans().of(echo_job(annotation))
    return Arguments(plan.plain, plan.injected, plan.returns)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, Order(Total=Decimal("1.10"))),
        (list[Order] | None, [Order()]),
        (UUID, UUID(int=7)),
        (Decimal, Decimal("0.1000000000000000000001")),
        (datetime, datetime(2027, 3, 4, 5, 6, 7, 8, tzinfo=ZoneInfo("Asia/Tokyo"))),
        (date, date(2027, 1, 2)),
        (timedelta, timedelta(days=1, microseconds=3)),
        (Colour, Colour.RED),
        (Point, Point(1.5)),
        (bytes, b"\xff\0"),
        (str, "\0 é 😀 \\ \n"),
        (int, 2**80),
        (float, math.inf),
        (tuple[int, str], (1, "a")),
        (set[int], {1, 2}),
        (dict[int, Path], {1: Path("a/b")}),
        (Any, {"a": [1, None]}),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_values_arrive_as_themselves(annotation, value, sqlite_url):
    async with running(job := echo_job(annotation), store=sqlite_url) as registry:
        run = await registry.enqueue(job, value)
        result = await run.result()
        assert (result, type(result)) == (value, type(value))
        assert (await run.refresh()).kwargs == {"value": value}


def test_values_that_python_holds_unequal_to_their_copies_still_travel():
    arguments = codec(list[Point])
    (arrived,) = arguments.decode(arguments.encode({"value": [Point(math.nan, REPEATED_HOUR)]}))["value"]
    assert math.isnan(arrived.x)
    assert arrived.at.astimezone(UTC) == REPEATED_HOUR.astimezone(UTC)


def test_a_model_remembers_which_fields_were_set():
    arguments = codec(Patch)
    assert arguments.decode(arguments.encode({"value": Patch(age=None)}))["value"].model_fields_set == {"age"}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (SecretStr, SecretStr("hunter2")),
        (Login, Login(password="hunter2")),
        (Hidden, Hidden(note="hunter2")),
        (Order, BigOrder()),
        (int, "7"),
        (int, "hunter2"),
        (int, None),
        (Annotated[int, Field(gt=0)], 0),
        (str, "\ud800"),
        (str, "x" * 1024 * 1024),
        (Any, UUID(int=7)),
        (Any, {1: "a"}),
        (Any, object()),
        (dict, {"when": datetime(2027, 1, 1, tzinfo=UTC)}),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_what_would_arrive_different_is_refused_and_nothing_is_stored(annotation, value):
    async with running(job := echo_job(annotation)) as registry:
        with pytest.raises(ArgumentError, match=r"^echo: ") as caught:
            await registry.enqueue(job, value=value)
        assert "hunter2" not in str(caught.value)
        assert await registry.runs() == []


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.uuids(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)
UNTYPED = codec(Any)


@settings(derandomize=True, deadline=None, database=None)
@given(anything)
def test_nothing_is_ever_altered(value):
    try:
        text = UNTYPED.encode({"value": value})
    except ArgumentError:
        return
    assert repr(UNTYPED.decode(text)["value"]) == repr(value)


@task
async def send(user_id: int, ctx: JobContext, db=Depends(dict), *, urgent: bool = False): ...


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((), {"userid": 1}, "unknown argument 'userid'. Did you mean 'user_id'?"),
        (("1",), {}, "'user_id' is of type str, but would arrive as int"),
        ((1,), {"delay": 5}, "registry.using(delay=...)"),
        ((), {}, "missing argument 'user_id'"),
        ((1,), {"db": {}}, "'db' is injected"),
        ((1,), {"user_id": 1}, "given twice"),
        ((1, True), {}, "takes 1 positional"),
    ],
)
async def test_wrong_calls_are_refused(args, kwargs, words):
    async with running(send) as registry:
        with pytest.raises(TypeError, match=r"^send: ") as caught:
            await registry.enqueue(send, *args, **kwargs)
        assert words in str(caught.value)
        assert await registry.runs() == []


async def test_unknown_jobs_are_refused_with_the_remedy():
    async with running(send) as registry:
        for job, words in (
            ("sned", "Did you mean 'send'"),
            (echo_job(int), "List it in"),
            (len, "Decorate it"),
            (send(1, None), "without calling it"),
        ):
            with pytest.raises(JobNotFoundError, match=words):
                await registry.enqueue(job)


async def test_one_bad_call_in_many_stores_none():
    async with running(send) as registry:
        with pytest.raises(ArgumentError, match="Item 1500: send: user_id: Input should be a valid integer"):
            await registry.enqueue_many(send, [*({"user_id": n} for n in range(1500)), {"user_id": "x"}])
        assert (await registry.runs(), await registry.enqueue_many(send, [])) == ([], [])


async def test_any_name_can_be_an_argument():
    @task
    async def flexible(job: str, model_config: int, **rest: UUID):
        return [job, model_config, rest == {"self": UUID(int=1)}]

    async with running(flexible) as registry:
        run = await registry.enqueue(flexible, job="a", model_config=2, self=UUID(int=1))
        assert await run.result() == ["a", 2, True]


@pytest.mark.parametrize("result", [object(), "x" * 2**21], ids=["opaque", "huge"])
async def test_a_result_that_cannot_be_stored_does_not_fail_its_run(result, caplog):
    async with running(job := task(name="job")(lambda: result)) as registry:
        run = await registry.enqueue(job)
        with pytest.raises(ResultError, match="succeeded, but its result was not stored"):
            await run.result()
        assert (await run.refresh()).state == "succeeded"
        assert (await run.refresh()).result_error.endswith(("pydantic model.", "pass its id."))
        assert await (await registry.get(job)).execute() is result
    assert "its result is not kept" in caplog.text


class Visitor(BaseModel):
    name: str


class Member(Visitor):
    password: str


@pytest.mark.parametrize(
    "value",
    [{"name": "Ada"}, SimpleNamespace(name="Ada"), Member(name="Ada", password="x")],
    ids=["dict", "attributes", "subclass"],
)
async def test_a_result_is_converted_to_the_return_annotation(value):
    @task
    async def job() -> list[Visitor]:
        return (value for _ in range(2))

    async with running(job) as registry:
        run = await registry.enqueue(job)
        assert (await run.result(), (await run.refresh()).result_error) == ([Visitor(name="Ada")] * 2, None)


@pytest.mark.parametrize(
    ("annotation", "value", "words"), [(Visitor, {}, "name: Field required"), (SecretStr, "x", "no secret")]
)
async def test_a_result_that_does_not_fit_the_return_annotation_is_dropped_with_the_reason(annotation, value, words):
    @task
    async def job() -> annotation:
        return value

    async with running(job) as registry:
        run = await registry.enqueue(job)
        with pytest.raises(ResultError, match=words):
            await run.result()
        assert words in (await run.refresh()).result_error
