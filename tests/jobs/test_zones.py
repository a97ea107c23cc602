"""A datetime keeps its time zone on the way through the store."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
import pytz
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AwareDatetime, BaseModel, ConfigDict, RootModel

from fastapi_cron import ArgumentError, task
from fastapi_cron._injection.plan import Plans
from fastapi_cron._jobs.arguments import Arguments
from tests.jobs.test_arguments import codec, echo_job
from tests.support import running

BERLIN = ZoneInfo("Europe/Berlin")
EVE = datetime(2027, 3, 27, 9, tzinfo=BERLIN)  # The clocks go forward in the night that follows.


class Meeting(BaseModel, frozen=True):
    start: AwareDatetime


class Notes(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, datetime]


@dataclass(frozen=True, slots=True)
class Slot:
    start: datetime


class Pair(NamedTuple):
    start: datetime
    number: int


@task
async def next_day(when: datetime) -> str:
    return (when + timedelta(days=1)).isoformat()


async def test_a_day_added_in_the_job_follows_daylight_saving(sqlite_url):
    async with running(next_day, store=sqlite_url) as registry:
        assert await (await registry.enqueue(next_day, EVE)).result() == "2027-03-28T09:00:00+02:00"


async def test_a_schedule_passes_its_arguments_with_their_zone(world):
    registry = await world.start(next_day, schedules=[{"job": next_day, "every": "1h", "kwargs": {"when": EVE}}])
    await registry.add_interval("added", "1h", next_day, kwargs={"when": EVE})
    await world.advance("1h")
    assert [await run.result() for run in await registry.runs()] == ["2027-03-28T09:00:00+02:00"] * 2


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, EVE),
        (datetime, datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=BERLIN)),
        (datetime, datetime(2027, 3, 28, 2, 30, tzinfo=BERLIN)),
        (datetime, datetime(2027, 1, 1, tzinfo=ZoneInfo("Europe/London"))),
        (time, time(9, tzinfo=BERLIN)),
        (list[Meeting] | None, [Meeting(start=EVE)]),
        (frozenset[Meeting], frozenset([Meeting(start=EVE)])),
        (Notes, Notes(due=EVE)),
        (RootModel[datetime], RootModel[datetime](EVE)),
        (Slot, Slot(EVE)),
        (Pair, Pair(EVE, 1)),
        (dict[datetime, tuple[datetime, ...]], {EVE: (EVE,)}),
        (defaultdict[str, list[datetime]], defaultdict(list, a=[EVE])),
        (deque[datetime], deque([EVE])),
        (list[datetime], [EVE, EVE.replace(tzinfo=ZoneInfo("Europe/Paris")), EVE]),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_zone_arrives_in_the_job_and_returns_in_its_result(annotation, value):
    async with running(job := echo_job(annotation)) as registry:
        assert repr(await (await registry.enqueue(job, value)).result()) == repr(value)


ZONES = st.sampled_from([BERLIN, ZoneInfo("Europe/Paris"), ZoneInfo("UTC"), UTC, timezone(timedelta(hours=1)), None])
NEAR_A_CLOCK_CHANGE = st.sampled_from([datetime(2027, 3, 28, 2, 30), datetime(2027, 10, 31, 2, 30)])  # noqa: DTZ001
MOMENTS = st.builds(
    lambda wall, hours, zone, fold: (wall + timedelta(hours=hours)).replace(tzinfo=zone, fold=fold),
    *(NEAR_A_CLOCK_CHANGE, st.integers(-1, 1), ZONES, st.integers(0, 1)),
)
DATETIMES = codec(list[datetime])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(MOMENTS))
def test_each_datetime_keeps_its_own_zone_among_equal_ones(moments):
    def described(moments):
        return [(each.isoformat(), getattr(each.tzinfo, "key", None)) for each in moments]

    assert described(DATETIMES.decode(DATETIMES.encode({"value": moments}))["value"]) == described(moments)


def test_a_reader_that_knows_nothing_of_zones_sees_only_the_arguments():
    assert json.loads(codec(datetime).encode({"value": EVE})) == {"value": "2027-03-27T09:00:00+01:00"}


def test_an_argument_that_looks_like_the_list_of_zones_is_left_alone():
    arguments = codec(dict)
    kwargs = {"value": {"$zones": {"1.0": ["Europe/Berlin"]}}}
    assert arguments.decode(arguments.encode(kwargs)) == kwargs


def test_a_zone_that_this_node_lacks_is_not_replaced_by_an_offset():
    arguments = codec(datetime)
    with pytest.raises(ArgumentError, match=r"Europe/Atlantis.*tzdata"):
        arguments.decode(arguments.encode({"value": EVE}).replace("Berlin", "Atlantis"))


def test_a_zone_arrives_whatever_the_order_and_the_names_of_the_arguments():
    async def job(first: int = 0, second: int = 0, **rest: datetime): ...

    plan = Plans().of(job)
    arguments = Arguments(plan.plain, plan.injected, plan.returns)
    for kwargs in ({'a "b" é': EVE}, {"when": EVE, "second": 2, "first": 1}):
        assert repr(sorted(arguments.decode(arguments.encode(kwargs)).items())) == repr(sorted(kwargs.items()))


async def arriving(moment):
    arrived = []

    @task
    async def job(when: datetime):
        arrived.append(when)

    async with running(job) as registry:
        await (await registry.enqueue(job, moment)).result(10)
    return arrived[0]


@pytest.mark.parametrize(
    "moment",
    [EVE.astimezone(pytz.timezone("Europe/Berlin")), EVE.astimezone(tz.gettz("Europe/Berlin"))],
    ids=["pytz", "dateutil"],
)
async def test_another_librarys_zone_arrives_as_the_zoneinfo_of_its_name(moment):
    assert (await arriving(moment) + timedelta(days=1)).isoformat() == "2027-03-28T09:00:00+02:00"


@pytest.mark.parametrize("zone", [pytz.FixedOffset(60), tz.tzoffset("Europe/Berlin", 3600), tz.tzstr("CET-1CEST")])
async def test_a_zone_with_no_known_name_arrives_as_its_offset(zone):
    assert (await arriving(EVE.astimezone(zone))).isoformat() == EVE.isoformat()
