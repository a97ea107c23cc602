from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fastapi_cron import INJECTED, JobContext, NotRunningError, RunCancelledError, current_job
from fastapi_cron.testing import job_context


def test_it_keeps_what_a_job_reports():
    ctx = job_context("nightly", scheduled_at="2027-07-01 03:00", timezone="Europe/Berlin", attempt=2, data={"row": 1})
    ctx.progress(50, "half")
    ctx.checkpoint()
    ctx.reschedule("2h")
    assert isinstance(ctx, JobContext)
    assert (ctx.job, ctx.attempt, ctx.now().hour, ctx.data) == ("nightly", 2, 3, {"row": 1})
    assert ctx.reports == [(50, "half")]
    assert ctx.rescheduled_to == datetime(2027, 7, 1, 3, tzinfo=UTC)


@pytest.mark.parametrize("use", [lambda ctx: ctx.progress(1), lambda ctx: setattr(ctx, "data", {})])
def test_a_direct_call_without_the_context_says_how_to_make_one(use):
    def export(ctx: JobContext = INJECTED):
        use(ctx)

    with pytest.raises(AttributeError, match=r"A direct call injects nothing.*job_context\(\)"):
        export()


def test_it_refuses_what_a_real_context_refuses():
    with pytest.raises(ValueError, match="0 to 100"):
        job_context().progress(101)
    with pytest.raises(ValueError, match="cannot be saved"):
        job_context(data={"when": object()}).checkpoint()


def test_it_is_the_current_job_inside_with_and_can_be_cancelled():
    with job_context() as ctx:
        assert not current_job().cancelled
        ctx.cancel()
        with pytest.raises(RunCancelledError):
            current_job().raise_if_cancelled()
    with pytest.raises(NotRunningError):
        current_job()


@pytest.mark.parametrize(
    ("moment", "zone", "expected"),
    [
        (datetime.fromisoformat("2027-01-01T12:00+02:00"), "Europe/Berlin", "2027-01-01T11:00:00+01:00"),
        (datetime.fromisoformat("2027-01-01T12:00+02:00"), None, "2027-01-01T10:00:00+00:00"),
        (datetime(2027, 1, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo")), None, "2027-01-01T12:00:00+09:00"),
    ],
)
def test_a_datetime_is_put_in_the_zone_that_is_given_or_keeps_its_own(moment, zone, expected):
    ctx = job_context(scheduled_at=moment, timezone=zone)
    ctx.reschedule("today at 5pm")
    assert (ctx.scheduled_at.isoformat(), ctx.rescheduled_to) == (expected, ctx.scheduled_at.replace(hour=17))
