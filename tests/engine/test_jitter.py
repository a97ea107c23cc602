"""Jitter, which virtual time leaves out."""

import time
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from fastapi_cron import JobContext, interval
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import next_look
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.clock import HOUR, to_instant
from tests.support import eventually, running


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.text(min_size=1, max_size=20))
def test_an_hourly_job_with_jitter_runs_once_an_hour_and_never_early(name):
    rule, start = Rule("cron", "0 * * * *", jitter=120_000), to_instant(datetime(2027, 1, 4, tzinfo=UTC))
    cursor, delays = fires.begin(rule, start), []
    for hour in range(1, 49):
        now = next_look(name, rule, cursor, True)
        delay = fires.jitter(name, rule, cursor.due)
        assert fires.decide(rule, cursor, now - 1, delay, False, None).fire is None
        cursor, fire, _, notes = fires.decide(rule, cursor, now, delay, False, None)
        assert (fire, notes) == (start + hour * HOUR, ())
        delays.append(now - fire)
    assert 0 <= min(delays) < 30_000 < 90_000 < max(delays) < 120_000


async def test_jitter_delays_a_run_but_not_its_fire():
    runs = []

    @interval("100ms", jitter="90ms", grace="1m", overlap="allow")
    async def job(ctx: JobContext):
        runs.append((to_instant(ctx.scheduled_at), time.time() * 1000))

    async with running(job):
        await eventually(lambda: len(runs) >= 8)
    assert [fire - runs[0][0] for fire, _ in runs[:8]] == list(range(0, 800, 100))
    assert all(began >= fire + fires.jitter("job", Rule("interval", "", jitter=90), fire) for fire, began in runs)
