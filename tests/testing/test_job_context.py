from datetime import UTC, datetime

import pytest

from fastapi_cron import JobContext, NotRunningError, RunCancelledError, current_job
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
